"""A column in a file of its own, such as the labels in a sample sheet.

Its values are handed out in order, which takes no memory, for as long as the ids that both files
have agree. From the first that does not, they are looked up by id.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emfs_dask.data.cells import is_text, listing, quoted
from emfs_dask.data.options import ROLES, ReadOptions, without_advice_for_data
from emfs_dask.data.readers.columns import Finder, Roles, words_of
from emfs_dask.data.readers.files import DATA_NAME, InputFile, find_files
from emfs_dask.data.readers.formats import detect, open_file, takes_key
from emfs_dask.data.readers.labels import distinct_values, id_text
from emfs_dask.data.readers.opened import Column, OpenFile, Request, holds_dates
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.storage.location import local_path

_FIRST_ROWS = 2000
_MOST_COLUMNS = 100
"""Ids are looked for in so many rows and columns of either file."""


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
    """Gives each batch of the data its values.

    Attributes
    ----------
    name : the column's own, if it has one
    size : the number of its values
    """

    def __init__(self, files: list[InputFile], options: ReadOptions) -> None:
        self.files, self._id, self.name = files, options.id, ""
        self._options = ReadOptions(
            encoding=options.encoding,
            decimal=options.decimal,
            allow_missing_chunks=options.allow_missing_chunks,
        )
        self._turning = options.unless_given("layout", "If samples are columns, give --layout.")
        self._others: list[str] = []
        self.size = sum(len(part[0]) for part in self._read([]))
        self._keys: dict[str, str] | None = None  # from the data's columns to this file's
        self._is_sure = True
        self._parts = self._read([])
        self._ready: list[pa.Array] = []
        self._by_id: tuple[pd.Index, pa.Array] | None = None
        self._taken = self._unknown = 0

    def ids_in(self, table: OpenFile, file: InputFile, roles: Roles) -> list[Column]:
        """The columns of the data that `take` needs. Its first file decides."""
        finder = Finder(table, file)
        if self._keys is None:
            self._keys = self._choose_ids(finder, roles) if self._others else {}
            self._parts = self._read([*self._keys.values()])
            if self._id and not self._keys:
                raise InputError(f"{self.files[0]} has no column with the values of {self._id!r}.")
            if self._others and not self._keys:
                current_progress().note(
                    f"{self.files[0]} shares no id with {file}, so their rows are matched in order."
                )
        found = [finder.one(title) for title in self._keys]
        if None in found:
            raise InputError(f"{file} lacks {listing(self._keys)}, to join {self.files[0]} on.")
        return [column for column in found if column is not None]

    def take(self, count: int, ids: list[pa.Array], file: object) -> pa.Array:
        self._taken += count
        if self._by_id is None and self._taken <= self.size:
            values, *own = self._next(count)
            if own == ids or (as_ids(own) == as_ids(ids)).all():
                return values
        if not ids:
            raise self._mismatch("more")
        wanted = as_ids(ids)
        index, values = self._by_id = self._by_id or self._index()
        places = index.get_indexer(wanted)
        if (places < 0).any() and not self._unknown:
            current_progress().note(
                f"warning: {self.files[0]} has no row for some samples of {file}, such as "
                f"{quoted(wanted[places.argmin()].replace(chr(0), ', '))}."
            )
        self._unknown += int((places < 0).sum())
        return values.take(pa.array(places, mask=places < 0))

    def check_used_up(self) -> None:
        if self._unknown == self._taken:
            raise InputError(f"{self.files[0]} has none of the data's {listing(self._keys or ())}.")
        if self._by_id is None and self._taken < self.size:
            if not self._keys:
                raise self._mismatch(f"{self._taken:,}")
            self._index()  # a sheet may list more samples, if the ids tell them apart

    def close(self) -> None:
        self._parts.close()

    def _choose_ids(self, finder: Finder, roles: Roles) -> dict[str, str]:
        """Columns of the same name in both files, or else two that have the same values."""
        with closing(self._read(self._others)) as parts:
            top = next((part[1:] for part in parts if len(part[0])), [])
        theirs = {
            title: as_ids([cells[:_FIRST_ROWS]])
            for title, cells in zip(self._others, top, strict=False)
            if not pa.types.is_nested(cells.type)
        }
        distinct = [title for title, ids in theirs.items() if _are_distinct(ids)]
        features = set(roles.features)
        columns: list[Column] = [*range(finder.table.width), *finder.table.vectors]
        columns += finder.file.constants
        if self._id:
            columns = finder.many([self._id], "--id", required=True)
        by_words = {_letters(title): title for title in theirs if not title.isdecimal()}
        shared = {}
        for column in columns:
            title = by_words.get(_letters(roles.title(column)))
            # A shared measurement may be rounded in one file. An id that became a feature is whole.
            is_id = title in distinct and not re.search(r"\d[.,]\d", " ".join(theirs[title]))
            if title and (is_id or column not in features):
                shared[roles.title(column)] = title
        if keys := {own: title for own, title in shared.items() if title in distinct}:
            return keys
        if self._id and shared:
            return shared
        mine = _first_ids(finder, [column for column in columns if column not in features])
        for title in distinct:
            found = {column: np.zeros(len(ids), dtype=bool) for column, ids in mine.items()}
            for _, cells in self._read([title]) if mine else ():
                ids = as_ids([cells])
                for column, is_there in found.items():
                    is_there |= pd.Index(mine[column]).isin(ids)
            for column, is_there in found.items():
                # Numbers may be in both files by chance, as those of their rows are.
                is_sure = bool(self._id) or any(map(is_text, mine[column][is_there][:9]))
                if is_there.any() if is_sure else is_there.all() and _are_distinct(mine[column]):
                    self._is_sure = is_sure
                    return {roles.title(column): title}
        own = next((ids for c, ids in mine.items() if _are_names(roles.title(c), ids)), None)
        other = next(
            (theirs[title] for title in distinct if _are_names(title, theirs[title])), None
        )
        if own is not None and other is not None and not shared:
            raise InputError(
                f"{self.files[0]} has ids such as {quoted(other[0])}, and {finder.file} has "
                f"others, such as {quoted(own[0])}. Spell them alike, or give a file of one column "
                f"to match the rows in order.{self._turning}"
            )
        return shared

    def _next(self, count: int) -> list[pa.Array]:
        while not self._ready or len(self._ready[0]) < count:
            more = next(self._parts)
            self._ready = (
                [*map(_joined, zip(self._ready, more, strict=True))] if self._ready else more
            )
        taken = [column[:count] for column in self._ready]
        self._ready = [column[count:] for column in self._ready]
        return taken

    def _index(self) -> tuple[pd.Index, pa.Array]:
        """All ids and their values. An id may recur if its value does."""
        assert self._keys
        if not self._is_sure:
            ((own, title),) = self._keys.items()
            raise InputError(
                f"The column {quoted(title)} of {self.files[0]} has the numbers of the data's "
                f"column {quoted(own)}, but not in the same rows. Give --id {shlex.quote(own)} to "
                "join on them. If the rows are in the same order, delete that column."
            )
        values, *columns = map(_joined, zip(*self._read([*self._keys.values()]), strict=True))
        codes = distinct_values(values, str(self.files[0]))[0]
        rows = pd.DataFrame({"id": as_ids(columns), "value": codes}).drop_duplicates()
        rows = rows[rows["id"] != ""]
        if len(twice := rows["id"][rows["id"].duplicated()]):
            raise InputError(
                f"{self.files[0]} is not in the order of the data, and has different values for "
                f"{quoted(twice.iloc[0].replace(chr(0), ', '))} of {listing(self._keys.values())}. "
                "Give each sample an id of its own in both files."
            )
        return pd.Index(rows["id"]), values.take(rows.index.to_numpy())

    def _mismatch(self, rows: str) -> InputError:
        advice = f"It shares no id with the data.{self._turning}"
        if not self._others:
            advice = "" if self.name else "If its first line is a name, give it as FILE::NAME."
        return InputError(
            f"{self.files[0]} has {self.size:,} values, and the data has {rows} rows. {advice}"
        )

    def _read(self, others: Sequence[str]) -> Generator[list[pa.Array], None, None]:
        """Parts of the column, each with those of some other columns."""
        for file in self.files:
            opener = detect(file)
            name = None if takes_key(opener) else file.key
            request = Request(replace(self._options, label=name), self.files, one_column=True)
            with without_advice_for_data("it"), open_file(file, request, opener) as table:
                finder, name = Finder(table, file), table.facts.get("column", name)
                if name is None and len(finder.visible) != 1:
                    raise InputError(
                        f"{file} has the columns {listing(finder.titles)}. "
                        f"Choose one, as in {file.location}::{finder.titles[-1]}"
                    )
                columns: list[Any] = [finder.visible[0] if name is None else finder.one(name)]
                columns += map(finder.one, others)
                if None in columns:
                    raise finder.unknown(str([name, *others][columns.index(None)]), "its values")
                if isinstance(columns[0], int) and file is self.files[0]:
                    self.name = table.names[columns[0]] if table.names else ""
                    elements = {i for own in table.lists.values() for i in own} | {columns[0]}
                    titles = [t for i, t in enumerate(finder.titles) if i not in elements]
                    once = pd.Index(titles).drop_duplicates(keep=False)
                    self._others = list(once[:_MOST_COLUMNS]) if table.may_hold_ids else []
                for piece in table.pieces([], list(dict.fromkeys(columns))):
                    yield [piece.side[column] for column in columns]


def _first_ids(finder: Finder, columns: Sequence[Column]) -> Mapping[Column, np.ndarray]:
    """The first values of those of the data's columns that can hold ids."""
    table, constants = finder.table, finder.file.constants
    found: dict[Column, pa.Array] = {}
    inside: list[Column] = [c for c in columns if isinstance(c, int)]
    beside = [] if table.facts.get("transposed") else [[c] for c in columns if c in table.vectors]
    for some in (own for own in [inside[:_MOST_COLUMNS], *beside[:_MOST_COLUMNS]] if own):
        # A file of arrays may have vectors of other lengths.
        with suppress(InputError), closing(table.pieces([], some)) as pieces:
            found |= next((piece.side for piece in pieces if len(piece.rows)), {})
    found |= {c: pa.array([constants[c]]) for c in constants if c in columns}
    plain = {
        c: cells[:_FIRST_ROWS] for c, cells in found.items() if not pa.types.is_nested(cells.type)
    }
    return {column: as_ids([cells]) for column, cells in plain.items()}


def as_ids(columns: Sequence[pa.Array]) -> np.ndarray:
    """Each row's `id_text`, of one or several columns."""
    coded = (distinct_values(column, "A column of ids") for column in columns)
    parts = [np.array([*map(id_text, values)], dtype=object)[codes] for codes, values in coded]
    return np.array(list(map("\0".join, zip(*parts, strict=True))), dtype=object)


def _are_distinct(ids: np.ndarray) -> bool:
    filled = ids[ids != ""]
    return 2 * len(filled) > len(ids) and len(set(filled)) >= 0.9 * len(filled)


def _are_names(title: str, ids: np.ndarray) -> bool:
    """Whether a column tells samples apart. Other numbers and dates may all differ too."""
    if len(ids) < 2 or not _are_distinct(ids) or holds_dates(ids):
        return False
    return is_text(ids[0]) or bool(re.fullmatch(r"(.+ )?id|sample", words_of(title)))


def _letters(title: str) -> str:
    """What ``SampleID`` and ``sample_id`` have in common."""
    return words_of(title).replace(" ", "")


def _joined(parts: Sequence[pa.Array]) -> pa.Array:
    parts = [part for part in parts if len(part)] or parts[:1]
    if len({part.type for part in parts}) > 1:  # files of different formats
        parts = [part.cast(pa.string()) for part in parts]
    return pa.concat_arrays(parts)
