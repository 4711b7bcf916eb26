"""Which of an input's files hold readings, and the columns that each one has."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from emfs_dask.data.readers import ReadOptions
from emfs_dask.data.readers.columns import Finder
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.formats import detect, open_file
from emfs_dask.data.readers.names import fold
from emfs_dask.data.readers.opened import OpenFile, Request
from emfs_dask.data.readers.outside import outside_columns
from emfs_dask.data.readers.patterns import name_skipped
from emfs_dask.errors import InputError


@dataclass(frozen=True)
class Layout:
    """A file, and what its first lines show. None of its rows can be read through ``table``."""

    file: InputFile
    table: OpenFile

    @property
    def finder(self) -> Finder:
        return Finder(self.table, self.file)

    @property
    def titles(self) -> list[str]:
        finder = self.finder
        return [finder.titles[i] for i in finder.visible]

    def find(self, *specs: str | None) -> list[str]:
        """The titles of those of the columns that the file has."""
        finder = self.finder
        found = finder.many([spec for spec in specs if spec], "--drop", required=False)
        return [one if isinstance(one, str) else finder.titles[one] for one in found]

    def old_names(self, titles: Sequence[str]) -> list[str]:
        """What the file itself calls columns that may have been renamed."""
        old = dict(zip(map(fold, self.table.names or ()), self.table.old_names or (), strict=False))
        return [old.get(fold(title), title) for title in titles]


def read_layout(file: InputFile, options: ReadOptions, n_rows: int | None = None) -> Layout:
    """``n_rows`` are those that a file of labels implies, which may tell an array's layout."""
    request = Request(options, [file], options.expected_columns(None), n_rows)
    with open_file(file, request, detect(file)) as table:
        return Layout(file, replace(table, pieces=None))  # type: ignore[arg-type]


def read_layouts(
    files: Sequence[InputFile], options: ReadOptions, *, skip_empty: bool
) -> list[Layout]:
    full = [file for file in files if not (skip_empty and _is_empty(file))] or files
    with outside_columns(options) as (outside, inside):
        n_rows = next((column.size for own in outside.values() for column in own.values()), None)
        layouts = [read_layout(file, inside, n_rows) for file in full]
    layouts = [one for one in layouts if not (skip_empty and one.table.is_empty)] or layouts
    name_skipped(files, [layout.file for layout in layouts])
    return layouts


def without_notes(layouts: list[Layout], time: str | None, *, joined: bool) -> list[Layout]:
    """Skip, and name, the tables that apps put beside the readings, such as the device's model.

    They have a header without the time column. Unless files are ``joined``, it must also lack all
    other columns, so that a recording with a misspelt header is an error.
    """
    timed = [layout for layout in layouts if layout.find(time)]
    if not timed:
        return layouts
    known = set() if joined else set(map(fold, timed[0].titles))
    kept = [
        layout
        for layout in layouts
        if layout.find(time) or not layout.table.names or known & set(map(fold, layout.titles))
    ]
    name_skipped([layout.file for layout in layouts], [layout.file for layout in kept])
    return kept


def with_dialect_if_needed(
    options: ReadOptions, file: InputFile, dialect: Mapping[str, object], time: str | None
) -> ReadOptions:
    """Add the ``dialect`` of an earlier input if ``file`` cannot be read without it.

    A decimal mark, say, would silently misread the files of a device that writes the other. Lines
    above ``first_row`` may pass for readings, so that option always applies.
    """
    unset = {name: value for name, value in dialect.items() if getattr(options, name) is None}
    if not unset:
        return options
    with suppress(InputError):
        request = Request(options, [file], options.expected_columns(None))
        with open_file(file, request, detect(file)) as table:
            finder = Finder(table, file)
            finder.many([time] if time else [], "--time", required=True)
            features = finder.many(options.recipe.get("features", ()), "--use", required=True)
            next(table.pieces([i for i in features if isinstance(i, int)], []), None)
        unset = {"first_row": unset["first_row"]} if "first_row" in unset else {}
    return replace(options, **unset)  # type: ignore[arg-type]


def matches(spec: str, names: Iterable[str]) -> bool:
    """Whether one of ``names`` is ``spec``, or fits it as a list with commas or a pattern."""
    parts = {fold(spec), *map(fold, spec.split(","))}
    return any(
        name == part or fnmatchcase(name, part) for name in map(fold, names) for part in parts
    )


def _is_empty(file: InputFile) -> bool:
    if file.is_zarr or file.size > 8:
        return False
    with file.errors(), file.open() as (stream, _):
        return not stream.read().strip(b"\xef\xbb\xbf \r\n")
