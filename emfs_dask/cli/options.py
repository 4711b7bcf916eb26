"""The arguments and options that several commands share.

A group of options is one dataclass, which a command takes through `with_groups`.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from inspect import Parameter
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin, get_type_hints

import typer

from emfs_dask.cli.output import say
from emfs_dask.cluster.options import ClusterOptions
from emfs_dask.data.options import ReadOptions, WindowSettings
from emfs_dask.data.options_file import read_options
from emfs_dask.errors import InputError
from emfs_dask.flags import Flag

if TYPE_CHECKING:
    from distributed import Client

    from emfs_dask.workflows.answering import AnswerFiles
    from emfs_dask.workflows.targets import Naming


def with_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """Show typer each dataclass parameter of ``command`` as one option for each of its fields.

    Those are annotated with a `Flag`, or as typer's parameters are. The command gets the dataclass.
    """
    hints = get_type_hints(command, include_extras=True)
    groups: dict[str, list[Parameter]] = {}
    parameters = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(hint := hints[name], type) and dataclasses.is_dataclass(hint):
            groups[name] = _reading_parameters() if hint is ReadOptions else _parameters(hint)
            parameters += groups[name]
        else:
            parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY, annotation=hint))

    @functools.wraps(command)
    def expanded(**values: Any) -> Any:
        filed = (values.get("options_file") or "").split()
        for name, own in groups.items():
            build = read_options_from if hints[name] is ReadOptions else hints[name]
            values[name] = build(**{field.name: values.pop(field.name) for field in own})
        if isinstance(values.get("options"), ReadOptions):
            _refuse_idle_options(values, filed)
        return command(**values)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def _refuse_idle_options(values: Mapping[str, Any], filed: list[str]) -> None:
    """Those of a file of options are exempt, since it may serve several inputs."""
    from emfs_dask.data.readers.formats import refuse_idle_options
    from emfs_dask.data.readers.outside import outside_paths

    inputs = [values.get(name) for name in ("data", "source", "target")]
    beside = getattr(values.get("answering"), "answers", None) or values.get("answers") or []
    if getattr(values.get("cutting"), "time", None):  # any format may hold times as text
        filed = [*filed, "decimal"]
    has_model = values.get("run") or values.get("like")
    if has_model or values.get("cutting") not in (None, WindowSettings()):
        filed = [*filed, "rename"]  # it may name a sensor, and cutting checks that
    paths = [path for path in inputs if isinstance(path, str)]
    beside = [*beside, *outside_paths(values["options"])]
    refuse_idle_options(values["options"], paths, beside, exempt=filed)


@functools.cache
def _parameters(group: type) -> list[Parameter]:
    parameters = []
    for name, hint in get_type_hints(group, include_extras=True).items():
        if get_origin(hint) is not Annotated:
            continue
        kind, mark = get_args(hint)
        default = getattr(group, name, Parameter.empty)
        if isinstance(mark, Flag) and kind is bool:
            hint = Annotated[bool, typer.Option(f"--{name.replace('_', '-')}", help=mark.help)]
        elif isinstance(mark, Flag):
            hint, default = Annotated[_as_typed(kind) | None, option(*mark)], None
        parameters.append(_parameter(name, hint, default))
    return parameters


def _parameter(name: str, hint: Any, default: Any = None) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint)


def _as_typed(kind: Any) -> Any:
    """Of the types that a field takes in Python, the one that a command line gives."""
    choices = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    if any(get_origin(choice) in (tuple, Sequence, Mapping) for choice in choices):
        return list[str]
    return choices[0]


def option(metavar: str | None, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


RunOption = Annotated[
    str, typer.Option("--output", "-o", metavar="RUN", help="The run's folder or URL.")
]


@contextmanager
def connect_if_asked(cluster: ClusterOptions) -> Iterator[Client | None]:
    """None if no option was given: the command then works in its own threads."""
    if cluster == ClusterOptions():
        yield None
        return
    from emfs_dask.cluster.connect import connect

    with connect(cluster) as client:
        yield client


@dataclass(frozen=True)
class Storing:
    no_store: Annotated[
        bool, typer.Option("--no-store", help="Compute the map as it is needed; write none.")
    ] = False
    max_store: Annotated[
        str, typer.Option(metavar="SIZE", help="A larger map is computed as it is needed.")
    ] = "50GB"

    @property
    def limit(self) -> int | str:
        return 0 if self.no_store else self.max_store


def _by_flag(command: Any) -> dict[str, Any]:
    return {
        flag[2:]: parameter
        for parameter in command.params
        for flag in parameter.opts
        if flag.startswith("--") and flag != "--options"
    }


def _load(context: typer.Context, path: str | None) -> str | None:
    """Return the options that it sets. It may serve other commands, whose are only named."""
    if path is None:
        return None
    own = _by_flag(context.command)
    commands = getattr(context.find_root().command, "commands", {}).values()
    given = read_options(path, {*own, *(flag for other in commands for flag in _by_flag(other))})
    if unused := [name for name in given if name not in own]:
        say(f"emfs {context.info_name} does not use these options of {path}: {', '.join(unused)}")
    defaults = {}
    for name in given.keys() & own.keys():
        values = [given[name]] if isinstance(given[name], str) else given[name]
        if len(values) > 1 and not own[name].multiple:
            raise InputError(f"{path}: {name} takes one value, not a list.")
        defaults[own[name].name] = values if own[name].multiple else values[0]
    context.default_map = defaults
    return " ".join(defaults)


OptionsFile = Annotated[
    str | None,
    typer.Option(
        "--options",
        metavar="FILE.yaml",
        help="Take options from this file, as in 'time-unit: ms'. Those given here win.",
        callback=_load,
        is_eager=True,
    ),
]


StorageOption = Annotated[
    list[str] | None,
    typer.Option(
        "--storage-option",
        metavar="KEY=VALUE",
        help="A setting for URLs such as s3://, for instance anon=true. May be repeated.",
    ),
]


def _reading_parameters() -> list[Parameter]:
    return [
        *_parameters(ReadOptions),
        _parameter("storage_option", StorageOption),
        _parameter("options_file", OptionsFile),
    ]


def read_options_from(
    storage_option: Sequence[str] | None = None,
    options_file: str | None = None,
    **others: Any,
) -> ReadOptions:
    """The file of options has had its effect already, as the others' defaults."""
    if others.get("missing") == "pass":  # only for code that fills gaps itself
        raise InputError("--missing must be one of 'error', 'drop', 'mean', 'zero'.")
    return ReadOptions(storage_options=parse_storage_options(storage_option), **others)


def parse_storage_options(pairs: Sequence[str] | None) -> dict[str, Any]:
    """``a.b=1`` is ``{"a": {"b": 1}}``. A value is JSON if it can be, but a credential is text."""
    from emfs_dask.storage.location import SECRET_OPTION

    options: dict[str, Any] = {}
    for pair in pairs or ():
        key, found, text = pair.partition("=")
        *parents, name = key.strip().split(".")
        place = options
        for parent in parents:
            place = place.setdefault(parent, {}) if isinstance(place, dict) else place
        if not (found and name and isinstance(place, dict)):
            # The pair is not quoted, because it may be a credential.
            raise InputError("--storage-option takes KEY=VALUE, such as anon=true.")
        value: Any = {"True": True, "False": False}.get(text, text)
        if not SECRET_OPTION.search(name) or text.startswith("{") or text in ("true", "false"):
            with suppress(ValueError):
                value = json.loads(text)
        place[name] = value
    return options


RunArgument = Annotated[str, typer.Argument(help="A run's folder, or a saved model.")]
RowsArgument = Annotated[
    str | None,
    typer.Argument(help="Rows or raw recordings. Default: those that the run last adapted to."),
]
KnownTargetOption = Annotated[
    str | None, option("NAME", "Take all rows as this target of the model, whatever their domain.")
]
TargetDomainOption = Annotated[
    str | None, option("COLUMN", "Names each row's target, if not the source's --domain column.")
]
StandardsOption = Annotated[
    tuple[str, str] | None,
    option("FILE FILE", "The same samples on the source's instrument and on the target's."),
]
ReplaceOption = Annotated[
    bool,
    typer.Option(
        "--replace", help="Go on even if the run that is written loses targets or answers."
    ),
]
WithSourceOption = Annotated[
    bool,
    typer.Option(
        "--with-source",
        help="Put the sampled source rows in model.zarr, so that it can adapt without its run.",
    ),
]


@dataclass(frozen=True)
class Pooling:
    pool: Annotated[
        bool, typer.Option("--pool", help="Adapt to all the target's domains as one.")
    ] = False
    target_name: Annotated[
        str | None,
        option("NAME", "Pool the rows under this name. Default: their domain, or the file's name."),
    ] = None

    def naming(self) -> Naming:
        from emfs_dask.workflows.targets import Naming

        return Naming(self.target_name, self.pool)


@dataclass(frozen=True)
class Answering:
    answers: Annotated[
        list[str] | None, option("FILE", "A filled-in file from `emfs ask`. May be repeated.")
    ] = None
    new_class: Annotated[
        list[str] | None,
        option("NAME", "A class in the answers that the model lacks. May be repeated."),
    ] = None

    def files(self, *, use_labels: bool = False) -> AnswerFiles:
        from emfs_dask.workflows.answering import AnswerFiles

        return AnswerFiles(tuple(self.answers or ()), tuple(self.new_class or ()), use_labels)
