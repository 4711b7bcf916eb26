"""Rows of cells as people type them, in text files, sheets and the like, turned into numbers."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from emfs_dask.data.readers.cells import (
    decimal_evidence,
    is_missing,
    is_number,
    is_text,
    parse_number,
)
from emfs_dask.data.readers.names import quoted, tidy
from emfs_dask.data.readers.opened import (
    Column,
    FileRows,
    OpenFile,
    Request,
    advice_for_text,
    batch_rows,
    check_width,
)
from emfs_dask.errors import InputError

_INDEX_NAME = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|average|avg|mean|median|summe|gesamt|mittelwert|moyenne):?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Row:
    """A row that starts on ``line``. ``done`` is the share of the file that has been read."""

    line: int
    cells: list[str]
    n_lines: int = 1
    done: float = 1.0


@dataclass(frozen=True)
class Grid:
    """A table of cells.

    Attributes
    ----------
    header : the columns' names, or None if there are none
    start : the line on which the rows begin
    delimiter : that of a text file
    strict : whether the format says what a row is, so that none is a comment, header or total
    units : the rows of units between the header and ``start``
    """

    header: list[str] | None
    width: int
    start: int = 1
    delimiter: str | None = None
    strict: bool = False
    units: Sequence[list[str]] = ()


class Converter:
    """One pass over a grid. ``reread`` gives all rows from the grid's start, each time anew."""

    def __init__(
        self,
        file: object,
        request: Request,
        grid: Grid,
        reread: Callable[[], Iterable[Row]],
        features: list[int],
        side: list[Column],
    ) -> None:
        self.file, self.options, self.grid, self.reread = file, request.options, grid, reread
        self.features, self.side = features, [int(i) for i in side]
        self.decimal = "." if grid.strict else request.options.decimal

    def pieces(self) -> Generator[FileRows, None, None]:
        rows = self.data_rows(self.reread())
        size = batch_rows(8 * self.grid.width)  # a string takes the room of about eight numbers
        part = list(islice(rows, size))
        while part:
            if not (following := list(islice(rows, size))):
                self.refuse_summary(part[-1])
            yield self.convert(part, part[-1].done)
            part = following

    def data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows without comments and repeated headers, all of the grid's width."""
        width, header = self.grid.width, self.grid.header or []
        named = max((i + 1 for i, name in enumerate(header) if name), default=width)
        may_repeat = width > 1 and any(map(is_text, header))  # in files joined end to end
        for row in rows:
            cells = row.cells
            repeats = may_repeat and tidy(cells[-1]) == header[-1] and [*map(tidy, cells)] == header
            if not self.grid.strict and (repeats or self._is_comment(cells)):
                continue
            if len(cells) < named or any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"{self.file}, row {row.line}: {len(cells):,} cell(s) starting with "
                    f"{quoted(cells[0])}, against {width:,} in the "
                    f"{'header' if header else 'other rows'}. Mend or delete the row. If "
                    f"{self.grid.delimiter!r} does not separate the cells, or the names are on "
                    "another line, give --delimiter or --header."
                )
            cells += [""] * (width - len(cells))
            yield row

    def look_for_decimal(self, rows: Iterable[Row]) -> str | None:
        """Take the decimal mark from these rows, or else return a cell that reads two ways."""
        cells = (row.cells[i] for row in rows for i in self.features)
        self.decimal, ambiguous = decimal_evidence(cells, self.grid.delimiter)
        return ambiguous

    def convert(self, rows: Sequence[Row], done: float) -> FileRows:
        if self.decimal is None and (ambiguous := self.look_for_decimal(rows)):
            fraction, thousands = ",." if "," in ambiguous else ".,"
            raise InputError(
                f"{self.file}: {ambiguous} could be a decimal fraction or a number of thousands, "
                f"and no other cell settles it. Give --decimal '{fraction}' for a fraction, "
                f"or --decimal '{thousands}' for thousands."
            )
        x = np.empty((len(rows), len(self.features)))
        for place, row in enumerate(rows):
            values = [parse_number(row.cells[i], self.decimal) for i in self.features]
            if None in values:
                raise self._not_a_number(row, self.features[values.index(None)], rows)
            x[place] = values
        side: dict[Column, pa.Array] = {
            i: pa.array([row.cells[i] for row in rows], pa.string()) for i in self.side
        }
        lines = np.array([row.line for row in rows], dtype=np.int64)
        return FileRows(x, side, lines, done, decimal=self.decimal)

    def refuse_summary(self, last: Row) -> None:
        """A last row of totals would pass for a sample. A real class has other rows too."""
        filled = [i for i, cell in enumerate(last.cells) if cell.strip()]
        words = [i for i in filled if is_text(last.cells[i])]
        if self.grid.strict or not words or (len(words) > 1 and words[0] != filled[0]):
            return
        column, word = words[0], last.cells[words[0]].strip()
        if not _SUMMARY.fullmatch(word):
            return
        above = (row for row in self.reread() if row.line < last.line and column < len(row.cells))
        is_class = (row.cells[column].strip() == word for row in above)
        if not next(is_class, True) and not any(is_class):  # an only row sums up nothing
            raise InputError(
                f"{self.file}, row {last.line}: this is a row of totals or averages "
                f"({quoted(word)}). Delete it, or move it up if it is a sample."
            )

    def _is_comment(self, cells: list[str]) -> bool:
        """A row that starts with an id such as #1, or with Excel's #N/A, is no comment."""
        first = cells[0].lstrip()
        if not first.startswith("#") or is_missing(first):
            return False
        if len(cells) != self.grid.width:
            has_numbers = any(map(is_number, [first[1:], *cells[1:]]))
            is_sentence = first == "#" or (first[1] == " " and not is_number(first[1:]))
            return is_sentence or 0 in self.features or not has_numbers
        if self.grid.delimiter == " ":  # a comment may have as many words as a row has cells
            return first == "#" and any(is_text(cells[i]) for i in self.features)
        return first.startswith("# ") and 0 in self.features

    def _not_a_number(self, row: Row, column: int, rows: Sequence[Row]) -> InputError:
        name = (self.grid.header and self.grid.header[column]) or str(column + 1)
        cell = row.cells[column].strip()
        if is_number(cell):
            advice = (
                f"The decimal mark was taken to be '{self.decimal or '.'}'. "
                "Use one mark throughout, or name it with --decimal."
            )
        elif row.line == self.grid.start and not any(map(is_number, row.cells)) and len(rows) > 1:
            advice = f"If this is a row of units, give --first-row {rows[1].line}."
        elif is_number(cell.strip("()%$€£- ")):
            advice = "Save the column as plain numbers, with any minus sign in front."
        elif 2 * sum(is_text(other.cells[column]) for other in rows) <= len(rows):
            advice = f"Mend or empty the cell, delete the row, or give --drop {shlex.quote(name)}."
        else:
            advice = advice_for_text(name, self.options)
        return InputError(
            f"{self.file}, row {row.line}, column {quoted(name)}: "
            f"{quoted(cell)} is not a number. {advice}"
        )


def open_grid(
    file: object,
    request: Request,
    grid: Grid,
    reread: Callable[[], Iterable[Row]],
    pieces: Callable[[Converter], Generator[FileRows, None, None]] = Converter.pieces,
) -> OpenFile:
    """The grid as an open file. pandas' unnamed index and unnamed blank columns are left out."""
    check_width(grid.width, file)
    names = grid.header or [""] * grid.width
    unnamed = {i for i, name in enumerate(names) if _INDEX_NAME.fullmatch(name)}
    leading = next((i for i in range(grid.width) if i not in unnamed), 0)
    blank = unnamed if grid.header else unnamed & {0, grid.width - 1}
    for row in islice(reread() if blank else (), batch_rows(4 * grid.width)):
        is_comment = row.cells[0].startswith("# ")
        blank = {i for i in blank if is_comment or not "".join(row.cells[i : i + 1]).strip()}
        if not blank:
            break
    return OpenFile(
        grid.header,
        grid.width,
        lambda features, side: pieces(Converter(file, request, grid, reread, features, side)),
        index=frozenset(blank.union(range(leading))),
        may_hold_ids=True,
        units=grid.units,
        facts={"delimiter": grid.delimiter} if grid.delimiter else {},
    )
