"""An output never takes the place of an input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from emfs_dask.data.readers.files import PathLike, would_find
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location


def refuse_overwriting(output: Location, inputs: Iterable[Location]) -> None:
    """Raise if ``output`` is one of the inputs under any name, or is in one, or holds one."""
    for source in inputs:
        if _overlap(output, source):
            raise InputError(
                f"Writing {output} would overwrite the input {source}. Choose another output."
            )


def refuse_storing_among(
    output: PathLike, path: PathLike, storage_options: Mapping[str, Any]
) -> None:
    """Raise if the store would become a part of the folder or glob that it is made from."""
    store = Location.parse(output, storage_options)
    if would_find(path, store, storage_options):
        raise InputError(
            f"{store} would lie among the input, {Location.parse(path)}, and be read as a part of "
            "it. Write it elsewhere, or name the input's files with a glob such as '*.csv'."
        )


def _overlap(first: Location, second: Location) -> bool:
    if first.is_local and second.is_local:
        with suppress(OSError):
            if Path(first.url).samefile(second.url):
                return True
    one, other = (f"{Path(p.url).resolve() if p.is_local else p}/" for p in (first, second))
    return one.startswith(other) or other.startswith(one)
