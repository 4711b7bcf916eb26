"""``--options FILE``, which gives a command's options their defaults from a YAML file."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from emfs_dask.cli.output import say
from emfs_dask.data.options_file import read_options
from emfs_dask.errors import InputError


def _by_flag(command: Any) -> dict[str, Any]:
    return {
        flag[2:]: parameter
        for parameter in command.params
        for flag in parameter.opts
        if flag.startswith("--") and flag != "--options"
    }


def _load(context: typer.Context, path: str | None) -> str | None:
    """One file may serve several commands, so the options of the others are only named."""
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
    return path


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
