"""Labels, domains or weights that are kept in a file of their own."""

from __future__ import annotations

import os
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from emfs_dask.data.readers.columns import Finder
from emfs_dask.data.readers.files import DATA_NAME, InputFile, find_files
from emfs_dask.data.readers.formats import detect, open_file, takes_key
from emfs_dask.data.readers.names import listing
from emfs_dask.data.readers.opened import Request
from emfs_dask.data.readers.options import ROLES, ReadOptions
from emfs_dask.errors import InputError
from emfs_dask.storage.location import local_path


def _outside_files(spec: str, options: ReadOptions) -> list[InputFile]:
    """The files that an option such as ``--label`` names: none, if it names a column."""
    if not re.search(r"[./]", spec):  # a bare word is a column, whatever files exist
        return []
    path = spec.partition("::")[0]
    is_path = (
        "://" in spec
        or os.path.lexists(local_path(path))
        or ("*" in path and DATA_NAME.search(path))
    )
    return find_files(spec, options.storage_options) if is_path else []


def outside_paths(options: ReadOptions) -> list[str]:
    """The labels, domains and weights that are given as files, which are then inputs too."""
    return [spec for role in ROLES for spec in options.specs(role) if _outside_files(spec, options)]


@contextmanager
def outside_columns(
    options: ReadOptions,
) -> Iterator[tuple[dict[str, dict[str, OutsideColumn]], ReadOptions]]:
    """Each role's open files by their paths, and the options that name only the other columns."""
    found: dict[str, dict[str, OutsideColumn]] = {role: {} for role in ROLES}
    with ExitStack() as stack:
        for role, columns in found.items():
            for spec in options.specs(role):
                if files := _outside_files(spec, options):
                    columns[spec] = stack.enter_context(closing(OutsideColumn(files, options)))
            if columns:
                inside = tuple(spec for spec in options.specs(role) if spec not in columns)
                options = replace(options, **{role: inside or None})  # type: ignore[arg-type]
        yield found, options


class OutsideColumn:
    """Hands out a file's values in order, as many at a time as each batch has rows."""

    def __init__(self, files: list[InputFile], options: ReadOptions) -> None:
        self.files = files
        self._options = ReadOptions(
            encoding=options.encoding,
            decimal=options.decimal,
            allow_missing_chunks=options.allow_missing_chunks,
        )
        self.size = sum(map(len, self._read()))
        self._parts = self._read()
        self._ready = pa.nulls(0)
        self._taken = 0

    def take(self, count: int) -> pa.Array:
        self._taken += count
        if self._taken > self.size:
            raise self._mismatch("more")
        while len(self._ready) < count:
            parts = [part for part in (self._ready, next(self._parts)) if len(part)]
            if len({part.type for part in parts}) > 1:  # files of different formats
                parts = [part.cast(pa.string()) for part in parts]
            self._ready = pa.concat_arrays(parts or [self._ready])
        values, self._ready = self._ready[:count], self._ready[count:]
        return values

    def check_used_up(self) -> None:
        if self._taken < self.size:
            raise self._mismatch(f"{self._taken:,}")

    def close(self) -> None:
        self._parts.close()

    def _mismatch(self, rows: str) -> InputError:
        return InputError(
            f"{self.files[0]} has {self.size:,} values, and the data has {rows} rows. "
            "If its first line is a name, give it as FILE::NAME."
        )

    def _read(self) -> Generator[pa.Array, None, None]:
        for file in self.files:
            opener = detect(file)
            name = None if takes_key(opener) else file.key
            request = Request(replace(self._options, label=name), self.files, one_column=True)
            with open_file(file, request, opener) as table:
                finder, name = Finder(table, file), table.facts.get("column", name)
                if name is None and len(finder.visible) != 1:
                    raise InputError(
                        f"{file} has the columns {listing(finder.titles)}. "
                        f"Choose one, as in {file.location}::{finder.titles[-1]}"
                    )
                column = finder.visible[0] if name is None else finder.one(name)
                if column is None:
                    raise finder.unknown(str(name), "its values")
                for piece in table.pieces([], [column]):
                    yield piece.side[column]
