"""Errors about input name the commands' flags. This tells Python callers what to write instead."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from emfs_dask.errors import InputError

_FLAG = re.compile(r"(?<![\w'-])--([a-z][a-z-]+)")
_SWITCHES = {
    "target": "by_label=False",
    "allow-missing-chunks": "allow_missing_chunks=True",
    "join": "join=True",
    "intervals-from-start": "intervals_from_start=True",
}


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
