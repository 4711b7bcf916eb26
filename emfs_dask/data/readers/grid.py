"""From the cells that people type in text files and sheets to rows of numbers."""

from __future__ import annotations

import re
import shlex
from bisect import bisect
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, takewhile

import numpy as np
import pyarrow as pa

from emfs_dask.data.cells import (
    ambiguous_number,
    decimal_evidence,
    is_missing,
    is_number,
    is_text,
    parse_number,
    quoted,
    tidy,
)
from emfs_dask.data.readers.header import Grid, Row
from emfs_dask.data.readers.opened import (
    Column,
    FileRows,
    OpenFile,
    Request,
    advice_for_text,
    batch_rows,
    check_width,
    holds_dates,
)
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError

_INDEX_NAME = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|average|avg|mean|median|summe|gesamt|mittelwert|moyenne|"
    r"minimum|maximum|variance|st(an)?d(ard)?\.? ?dev\w*\.?)( ?\(.*\))?:?",
    re.IGNORECASE,
)
_STATISTIC = re.compile(r"%? ?(r?sd|std|sem?|cv|var|min|max|n|count|range)\b.{0,6}|", re.IGNORECASE)
SPREADS = ("sd", "std", "sem")
FOOTER_ROWS = 12
"""The most rows of numbers that a table is taken to have below its samples."""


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
        self.words = {code for _, code in self.options.codes if is_text(code)}
        self._blank: list[int] = []

    def pieces(self) -> Generator[FileRows, None, None]:
        rows = self.data_rows(self.reread())
        size = batch_rows(8 * self.grid.width)  # a string takes the room of about eight numbers
        tail, part = list[Row](), list(islice(rows, size))
        while part:
            if not (following := list(islice(rows, size))):
                self.refuse_summary((tail + part)[-FOOTER_ROWS:])
            yield self.with_blanks(self.convert(part, part[-1].done))
            tail, part = (tail + part)[-FOOTER_ROWS:], following

    def data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows without blank ones, comments and repeated headers, all of the grid's width."""
        width, header = self.grid.width, self.grid.header or []
        named = max((i + 1 for i, name in enumerate(header) if name), default=width)
        may_repeat = width > 1 and any(map(is_text, header))  # in files joined end to end
        for row in rows:
            cells = row.cells
            if not self.grid.strict and row.is_blank:
                self._blank.append(row.line)
                continue
            repeats = may_repeat and tidy(cells[-1]) == header[-1] and [*map(tidy, cells)] == header
            if not self.grid.strict and (repeats or self._is_comment(cells)):
                continue
            if len(cells) < named or any(cell.strip() for cell in cells[width:]):
                advice = self.options.unless_given
                raise InputError(
                    f"{self.file}, row {row.line}: {len(cells):,} cell(s) starting with "
                    f"{quoted(cells[0])}, against {width:,} in the "
                    f"{'header' if header else 'other rows'}. Mend or delete the row."
                    + self._advise_footer(row)
                    + advice("header", "If the names are on another line, give --header.")
                    + advice(
                        "delimiter",
                        f"If {self.grid.delimiter!r} does not part the cells, give --delimiter.",
                    )
                )
            cells += [""] * (width - len(cells))
            yield row

    def with_blanks(self, piece: FileRows) -> FileRows:
        """The piece with the blank rows above its last. Those that end a file are only padding."""
        self._blank += piece.blank
        above = bisect(self._blank, piece.rows[-1]) if len(piece.rows) else 0
        blank, self._blank = self._blank[:above], self._blank[above:]
        return replace(piece, blank=blank)

    def look_for_decimal(self, rows: Iterable[Row]) -> str | None:
        """Take the decimal mark from these rows, or else return a cell that reads two ways."""
        cells = (row.cells[i] for row in rows for i in self.features)
        self.decimal, ambiguous = decimal_evidence(cells, self.grid.delimiter)
        return ambiguous

    def convert(self, rows: Sequence[Row], done: float) -> FileRows:
        if self.decimal is None and (ambiguous := self.look_for_decimal(rows)):
            raise ambiguous_number(self.file, ambiguous)
        side: dict[Column, pa.Array] = {
            i: pa.array([row.cells[i] for row in rows], pa.string()) for i in self.side
        }
        lines = np.array([row.line for row in rows], dtype=np.int64)
        return FileRows(self._numbers(rows), side, lines, done, decimal=self.decimal)

    def _numbers(self, rows: Sequence[Row]) -> np.ndarray:
        x = np.empty((len(rows), len(self.features)))
        if self.decimal != ",":
            with suppress(pa.ArrowInvalid):  # the quick way takes only plain numbers
                cells = pa.array([row.cells[i] for row in rows for i in self.features], pa.string())
                return cells.cast(pa.float64()).to_numpy().reshape(x.shape).copy()
        for place, row in enumerate(rows):
            values = [parse_number(row.cells[i], self.decimal) for i in self.features]
            if None in values and self.words:
                pairs = zip(self.features, values, strict=True)
                values = [np.nan if row.cells[i].strip() in self.words else v for i, v in pairs]
            if None in values:
                raise self._not_a_number(row, self.features[values.index(None)], rows)
            x[place] = values
        return x

    def refuse_summary(self, tail: Sequence[Row]) -> None:
        """Last rows of totals would pass for samples. A real class recurs, as the others do."""
        for place, row in enumerate(() if self.grid.strict or self.grid.transposed else tail):
            filled = [i for i, cell in enumerate(row.cells) if cell.strip()]
            words = [i for i in filled if is_text(row.cells[i])]
            if not words or (len(words) > 1 and words[0] != filled[0]):
                continue
            column, word = words[0], row.cells[words[0]].strip()
            is_long = row.line > 2 * FOOTER_ROWS  # so that a word which never recurs tells
            is_spread = is_long and row is tail[-1] and word.lower() in SPREADS
            if not (is_spread or SUMMARY.fullmatch(word)):
                continue
            titles = [one.cell(column) for one in tail[place:]]
            are_known = all(SUMMARY.fullmatch(t) or _STATISTIC.fullmatch(t) for t in titles)
            if word in titles[1:] or not (are_known or is_long):
                continue
            above = takewhile(lambda one: one.line < row.line, self.reread())  # noqa: B023
            cells = filter(None, (one.cell(column) for one in above))
            top = list(islice(cells, 50))
            others = [cell for cell in top if cell not in titles]
            are_ids = len({*others}) == len(others) > 8  # then a word that recurs is a subtotal's
            if top and (are_ids or {*titles}.isdisjoint(chain(top, cells))):
                raise InputError(
                    f"{self.file}, row {row.line}: this is a row of totals or averages "
                    f"({quoted(word)}). Delete it, or rename it if it is a sample."
                    + self._advise_footer(row, word)
                )

    def _advise_footer(self, row: Row, word: str | None = None) -> str:
        if self.grid.strict or not (word or is_text(row.cells[0])):
            return ""
        word = shlex.quote(word or tidy(row.cells[0]))
        if self.grid.transposed:
            return f" If it is no sample, give --drop {word}."
        if row.line == self.grid.start or self.options.footer != self.options.recipe.get("footer"):
            return ""
        return f" If the table ends above it, give --footer {word}."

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
        def title(i: int) -> str:
            return (self.grid.header and self.grid.header[i]) or str(i + 1)

        def holds_text(i: int) -> bool:
            return 2 * sum(is_text(other.cells[i]) for other in rows) > len(rows)

        name, cell = title(column), row.cells[column].strip()
        if is_number(cell):
            advice = (
                f"The decimal mark was taken to be '{self.decimal or '.'}'. "
                "Use one mark throughout."
            ) + self.options.unless_given("decimal", "To name it, give --decimal.")
        elif self.grid.transposed and not any(is_number(row.cells[i]) for i in self.features[:9]):
            advice = self._advise_footer(row).strip() or "The features' names must come first."
        elif row.line == self.grid.start and not any(map(is_number, row.cells)) and len(rows) > 1:
            advice = f"If this is a row of units, give --first-row {rows[1].line}."
            if self.options.first_row:
                advice = f"The rows seem to begin below line {row.line}, which --first-row names."
        elif is_number(cell.strip("()%$€£- ")) or is_number(cell.rpartition(" ")[0]):
            advice = "Save the column as plain numbers, with no unit and any minus sign in front."
        elif re.match(r"\d\d?[/-]\d\d?[/-]\d{2,4}\b", cell) and not self.options.for_windows:
            advice = (
                "A date is a feature if it shows which number is the day, as 2024-12-31 and "
                f"31.12.2024 do. {advice_for_text([name], self.options)}"
            )
        elif not holds_text(column):
            advice = (
                f"Mend or empty the cell, or give --drop {shlex.quote(name)}. If it means no "
                f"value, give --missing-code {shlex.quote(cell)}."
            ) + (self._advise_footer(row) if column == 0 and row in rows[-FOOTER_ROWS:] else "")
        else:
            texts = [title(i) for i in self.features if is_text(row.cells[i]) and holds_text(i)]
            advice = advice_for_text(texts, self.options)
        return InputError(
            f"{self.file}, row {row.line}, column {quoted(name)}: "
            f"{quoted(cell)} is not a number. {advice}"
        )


def above_footer(rows: Iterator[Row], request: Request, file: object) -> Iterator[Row]:
    """The rows up to the one that --footer names."""
    for row in rows:
        if row.starts_footer(request.options.footer):
            name_footer(row, rows, request, file)
            return
        yield row


def name_footer(first: Row, rest: Iterable[Row], request: Request, file: object) -> None:
    """Count the lines in a note, which one of an input's files gets for all."""
    n_rows = n_data = 0
    for row in rest:
        n_rows += not row.is_blank
        if (n_data := n_data + row.is_mostly_numbers) >= FOOTER_ROWS:
            raise InputError(
                f"{file}, row {first.line}: this line fits --footer, but many rows of numbers "
                "follow it. Move them to a file of their own, or delete the line."
            )
    if request.memo.setdefault("footer", file) is file:
        current_progress().note(
            f"{file}: skipped a footer of {n_rows + 1:,} line(s), from line {first.line}."
            + " Those of the later files are skipped too." * (file is not request.files[-1])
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
    unseen = set(range(grid.width)) if request.finds_dates else set()
    dates = set[int]()
    # Rows are read until each column has shown a value, or for as long as a batch.
    for row in islice(reread() if blank or unseen else (), batch_rows(4 * grid.width)):
        if not row.cells[0].startswith("# "):
            blank = {i for i in blank if not row.cell(i)}
            shown = {
                i for i in unseen if len(row.cells) == grid.width and not is_missing(row.cell(i))
            }
            dates.update(i for i in shown if holds_dates([row.cell(i)]))
            if not ((unseen := unseen - shown) or blank):
                break
    return OpenFile(
        grid.header,
        grid.width,
        lambda features, side: pieces(Converter(file, request, grid, reread, features, side)),
        index=frozenset(blank.union(range(leading))),
        dates=frozenset(dates),
        may_hold_ids=True,
        units=grid.units,
        facts={"delimiter": grid.delimiter} if grid.delimiter else {},
    )
