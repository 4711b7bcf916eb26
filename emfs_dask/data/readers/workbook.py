"""Workbooks of Excel and LibreOffice. A sheet is read like a text file with the same cells."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from tempfile import TemporaryFile
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from emfs_dask.data.cells import (
    ambiguous_number,
    decimal_evidence,
    fold,
    is_number,
    listing,
    quoted,
)
from emfs_dask.data.context import on_skipped
from emfs_dask.data.options import ReadOptions
from emfs_dask.data.readers.files import SHEET_COLUMN, InputFile, stem
from emfs_dask.data.readers.grid import Converter, above_footer, open_grid
from emfs_dask.data.readers.header import SAMPLE_ROWS, Row, find_grid
from emfs_dask.data.readers.opened import FileRows, OpenFile, Request
from emfs_dask.data.readers.transposed import is_transposed, open_transposed
from emfs_dask.errors import InputError

_UNNAMED = re.compile(r"(Sheet|Tabelle|Feuil(le)?|Hoja|Foglio|Planilha|Blad) ?1?")
_ODS_ERROR = re.compile(rb' office:string-value=""| calcext:value-type="error"')


def open_workbook(file: InputFile, request: Request) -> OpenFile:
    book, options = _load(file), request.options
    key, column = file.key or options.key, None
    if request.one_column and key and fold(key) not in map(fold, book.sheet_names):
        key, column = None, key  # as in --label meta.xlsx::activity
        request = replace(request, options=replace(options, label=column))
    sheet = _choose_sheets(book, file, key, column, several=takes_several(key, options))[1]
    values = _values(sheet, file, request)

    def typed(start: int, decimal: str | None) -> Iterator[Row]:
        for line, own in islice(enumerate(values(), 1), start - 1, None):
            cells = [_as_typed(value, decimal or ".") for value in own]
            yield Row(line, cells, done=line / (sheet.total_height + 1))

    def rows(start: int, decimal: str | None = None) -> Iterator[Row]:
        return above_footer(typed(start, decimal), request, file)

    def mark_in(start: int, columns: Iterable[int], *, sure: bool = True) -> str | None:
        """Only cells of text can show a decimal mark. The numbers are then written with it."""
        below = islice(values(), start - 1, None)
        cells = (own[i] for own in below for i in columns if isinstance(own[i], str))
        mark, unclear = decimal_evidence(cells)
        if unclear and sure:
            raise ambiguous_number(file, unclear)
        return mark

    def pieces(converter: Converter) -> Generator[FileRows, None, None]:
        converter.decimal = (
            converter.decimal
            or mark_in(grid.start, converter.features)
            or mark_in(grid.start, converter.side, sure=False)
        )
        converter.reread = partial(rows, grid.start, converter.decimal)
        yield from converter.pieces()

    filled = (row for row in typed(options.header or 1, None) if not row.is_blank)
    top = list(islice(filled, SAMPLE_ROWS))
    if is_transposed(top, request):
        mark = options.decimal or mark_in(1, range(len(top[0].cells))) or "."
        top = [row for row in islice(typed(top[0].line, mark), SAMPLE_ROWS) if not row.is_blank]
        request = replace(request, options=replace(options, decimal=mark))
        return open_transposed(file, request, top, partial(rows, decimal=mark))
    grid = find_grid(top, file, request)
    table = open_grid(file, request, grid, partial(rows, grid.start), pieces)
    return table if column is None else replace(table, facts={"column": column})


def each_sheet(file: InputFile, options: ReadOptions) -> list[InputFile]:
    """The workbook's sheets as files of their own."""
    names = _choose_sheets(_load(file), file, file.key or options.key, None, several=True)[0]
    # Two sites that each send a Sheet1 are not one domain.
    title = stem(file.path) if len(names) == 1 and _UNNAMED.fullmatch(names[0]) else None
    size, sheets = max(1, file.size // len(names)), []
    for name in names:
        constants = {**file.constants, SHEET_COLUMN: title or name}
        sheets.append(replace(file, key=name, size=size, constants=constants))
    return sheets


def takes_several(key: str | None, options: ReadOptions) -> bool:
    """No sheet has the characters of a pattern in its name."""
    return SHEET_COLUMN in options.named_columns or bool(re.search(r"[*?[]", key or ""))


def _load(file: InputFile) -> CalamineWorkbook:
    with file.errors(), file.seekable() as stream:
        try:
            return CalamineWorkbook.from_filelike(stream)
        except CalamineError as error:
            raise InputError(f"{file} is no workbook, or is locked or damaged: {error}") from None


def _choose_sheets(
    book: CalamineWorkbook, file: InputFile, key: str | None, column: str | None, *, several: bool
) -> tuple[list[str], CalamineSheet]:
    """The names of the sheets with data that fit ``key``, and the first. Notes are skipped.

    The sheet of a file of labels is one that has their ``column``.
    """
    names = [name for name in book.sheet_names if fnmatchcase(fold(name), fold(key or "*"))]
    if not names:
        raise InputError(
            f"{file} has no sheet {quoted(str(key))}. It has {listing(book.sheet_names)}."
        )
    filled, with_numbers, with_column = [], [], []
    for name in names:  # one at a time, since each is loaded whole
        if (sheet := _sheet(book, name)).height:
            filled.append(name)
            if any(is_number(str(value)) for row in sheet.iter_rows() for value in row):
                with_numbers.append(name)
            top = (fold(str(value)) for row in islice(sheet.iter_rows(), 20) for value in row)
            if column and fold(column) in top:
                with_column.append(name)
    if not (tables := with_column or with_numbers or filled):
        raise InputError(f"{file} is empty.")
    if len(tables) > 1 and not several:
        raise InputError(
            f"{file} has data on the sheets {listing(tables)}. Choose one with --key, or as in "
            f"{file.location}::{tables[0]}. To read them all, give --key '*', or --domain "
            f"{SHEET_COLUMN} if each is a site or a batch."
        )
    if not with_column and (notes := [name for name in filled if name not in tables]):
        on_skipped.get()([str(replace(file, key=name)) for name in notes])
    return tables, sheet if tables[0] == names[-1] else _sheet(book, tables[0])


def _sheet(book: CalamineWorkbook, name: str) -> CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _values(
    sheet: CalamineSheet, file: InputFile, request: Request
) -> Callable[[], Iterator[list[Any]]]:
    """The rows of values, with what calamine leaves out where that matters.

    It gives an error as an empty cell, and rounds times to milliseconds. In a copy of the workbook
    that has no styles and marks no errors, times are plain numbers and errors are text.
    """
    top = (value for row in islice(sheet.iter_rows(), SAMPLE_ROWS) for value in row)
    has_fractions = request.options.for_windows and any(map(_microseconds, top))
    if not (has_fractions or request.shows_errors):
        return sheet.iter_rows
    with file.seekable() as stream, TemporaryFile() as copy:
        if not zipfile.is_zipfile(stream):
            return sheet.iter_rows
        with zipfile.ZipFile(stream) as book, zipfile.ZipFile(copy, "w") as bare:
            for name in set(book.namelist()) - {"xl/styles.xml"}:
                content = book.read(name)
                if name.endswith(".xml"):
                    content = content.replace(b' t="e"', b' t="str"')
                    content = _ODS_ERROR.sub(b"", content)
                bare.writestr(name, content)
        copy.seek(0)
        plain = _sheet(CalamineWorkbook.from_filelike(copy), sheet.name)

    def restored(value: Any, raw: Any) -> Any:
        if isinstance(raw, float) and isinstance(value, datetime | time | timedelta):
            # A day's number in 15 digits is good to ten microseconds.
            lost = (round(raw % 1 * 864e8, -1) - _microseconds(value) + 5e5) % 1e6 - 5e5
            moment: Any = (
                datetime.combine(date(2000, 1, 2), value) if isinstance(value, time) else value
            )
            moment += timedelta(microseconds=lost)
            return moment.time() if isinstance(value, time) else moment
        return raw if request.shows_errors and value == "" else value

    return lambda: (
        list(map(restored, *both))
        for both in zip(sheet.iter_rows(), plain.iter_rows(), strict=True)
    )


def _microseconds(value: object) -> int:
    return getattr(value, "microsecond", 0) or getattr(value, "microseconds", 0)


def _as_typed(value: object, decimal: str) -> str:
    """A sheet stores the label 3 as the number 3.0. No digit of a number is lost."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    return str(value).upper() if isinstance(value, bool) else str(value)
