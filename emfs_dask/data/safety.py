"""An output never takes the place of an input."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fsspec.utils import glob_translate

from emfs_dask.data.readers.files import NOT_DATA, PathLike, split_key
from emfs_dask.errors import InputError, StoreError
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
    if _is_among(_resolved(store), _resolved(split_key(path, storage_options)[0])):
        raise InputError(
            f"{store} would lie among the input, {Location.parse(path)}, and be read as a part of "
            "it. Write it elsewhere, or name the input's files with a glob such as '*.csv'."
        )


def _is_among(name: str, wanted: str) -> bool:
    """Whether reading the folder or glob ``wanted`` would come upon ``name``."""
    pattern = re.compile(glob_translate(wanted)) if glob.has_magic(wanted) else None
    while name:
        if pattern and pattern.match(name):
            return True
        name, _, last = name.rpartition("/")
        if NOT_DATA.search(last):
            return False
        if name == wanted:
            return True
    return False


def _overlap(first: Location, second: Location) -> bool:
    one, other = _resolved(first), _resolved(second)
    with suppress(OSError):  # a hard link, or another letter case
        if Path(one).samefile(other):
            return True
    if "://" in one and "://" in other and "::" not in first.url + second.url:
        # fsspec knows which URLs are one place, such as Azure's with and without the account.
        with suppress(StoreError):
            (filesystem, path), (others, other_path) = first.filesystem(), second.filesystem()
            if filesystem is others and _is_nested(path, other_path):
                return True
    return _is_nested(one, other)


def _is_nested(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


def _resolved(location: Location) -> str:
    """One spelling for each place, with forward slashes. A chained URL goes by its end."""
    if not location.is_local:
        location = Location.parse(re.sub(r"^([a-z]+(://[^:[]*)?::)+", "", location.url))
    return Path(location.url).resolve().as_posix() if location.is_local else str(location)
