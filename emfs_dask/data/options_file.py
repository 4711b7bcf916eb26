"""The commands' options away from the command line: in a YAML file, and as Python's keywords."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from emfs_dask.decoding import decode
from emfs_dask.errors import InputError
from emfs_dask.storage.location import local_path

Value = str | list[str]

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_PARSERS: dict[type, Callable[[str], Any]] = {
    float: float,
    int: int,
    bool: lambda text: _TRUTH[text.lower()],
}
_FOR_COMMANDS_ONLY = ("output", "json", "workers", "memory-limit")
_FLAG = re.compile(r"(?<![\w'-])--([a-z][a-z-]+)")
_SWITCHES = {"target": "by_label=False"} | {
    name: f"{name.replace('-', '_')}=True"
    for name in ("allow-missing-chunks", "join", "intervals-from-start", "markers")
}


def read_keywords(path: str | os.PathLike[str], *groups: Any) -> list[dict[str, Any]]:
    """The file's options as keywords for each of the dataclasses ``groups``."""
    types = [get_type_hints(group) for group in groups]
    flags = [name.replace("_", "-") for own in types for name in own]
    given = read_options(path, [*flags, *_FOR_COMMANDS_ONLY])
    keywords: list[dict[str, Any]] = [{} for _ in groups]
    for own, found in zip(types, keywords, strict=True):
        for name, hint in own.items():
            if (value := given.get(flag := name.replace("_", "-"))) is None:
                continue
            values = [value] if isinstance(value, str) else value
            kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
            if {Sequence, tuple, Mapping}.intersection(map(get_origin, kinds)):
                found[name] = values
                continue
            try:
                (text,) = values
                found[name] = _PARSERS.get(kinds[0], str)(text)
            except (KeyError, ValueError):
                raise InputError(f"{path}: {value!r} is no value for {flag}.") from None
    return keywords


def read_options(path: str | os.PathLike[str], known: Collection[str]) -> dict[str, Value]:
    """The file's options by their flags' names, such as ``time-unit``, as they would be typed.

    A mapping becomes a list of ``NAME=VALUE``. All values stay text, because YAML's own types
    would make ``no`` a truth value and ``007`` the number 7.
    """
    import yaml

    try:
        root = yaml.compose(decode(local_path(path).read_bytes()), yaml.BaseLoader)
    except OSError as error:
        raise InputError(f"Cannot read the options in {path}: {error.strerror}.") from None
    except yaml.reader.ReaderError:
        raise InputError(f"{path} is not text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(
            f"{path}, line {error.problem_mark.line + 1 if error.problem_mark else 1}: this is "
            f"not valid YAML ({error.problem}). Indent with spaces, and put quotes around a value "
            "that starts with {, *, % or @."
        ) from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must have a line such as 'length: 5' for each option.")

    def fault(node: Any, problem: str) -> InputError:
        return InputError(f"{path}, line {node.start_mark.line + 1}: {problem}")

    def text(node: Any) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise fault(node, "a plain value is needed here. If it is one, put quotes around it.")
        if node.style not in ("'", '"') and node.value.lower() in ("", "null", "~"):
            raise fault(
                node,
                "YAML takes this for no value. Delete it, or put quotes around text such as "
                "'null', '|' or '#'.",
            )
        return str(node.value)

    def texts(node: Any) -> list[str]:
        if isinstance(node, yaml.MappingNode):
            return [f"{text(name)}={text(value)}" for name, value in node.value]
        return [text(node)]

    options: dict[str, Value] = {}
    for key, node in root.value:
        name = text(key).strip().lower().lstrip("-").replace("_", "-")
        if name not in known:
            close = "".join(
                f" Did you mean {one}?" for one in difflib.get_close_matches(name, known, 1)
            )
            raise fault(key, f"there is no option {text(key)!r}.{close}")
        if name in options:
            raise fault(key, f"{name} is given twice. Several values are a list: [a, b].")
        if isinstance(node, yaml.SequenceNode):
            options[name] = [one for item in node.value for one in texts(item)]
        else:
            options[name] = texts(node) if isinstance(node, yaml.MappingNode) else text(node)
    return {name: value for name, value in options.items() if value}


@contextmanager
def explaining_flags() -> Iterator[None]:
    """Add a note, which tracebacks print, to an error that names flags. It is a decorator too."""
    try:
        yield
    except InputError as error:
        pairs = [
            f"{_SWITCHES.get(name, name.replace('-', '_') + '=')} for --{name}"
            for name in dict.fromkeys(_FLAG.findall(str(error)))
        ]
        if pairs:
            error.add_note(f"In Python, write {', '.join(pairs)}.")
        raise
