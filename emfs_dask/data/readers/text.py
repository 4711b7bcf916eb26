"""CSV, TSV and space-separated text.

Arrow parses each block of lines. A block that it cannot take as it stands goes through Python's
``csv`` module, which is slower, accepts what people type, and knows the line of every fault.
"""

from __future__ import annotations

import csv
import re
import shlex
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from emfs_dask.data.readers.cells import decimal_evidence, is_number, is_text, parse_number
from emfs_dask.data.readers.decoding import Block, open_blocks
from emfs_dask.data.readers.dialect import Dialect, Row, sniff, split_rows, squeeze
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.options import ReadOptions
from emfs_dask.data.readers.table import (
    Column,
    FileRows,
    OpenFile,
    Request,
    advice_for_text,
    as_floats,
    check_width,
    quoted,
    tidy,
)
from emfs_dask.errors import InputError

_INDEX_NAME = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
_USUAL_MISSING = ["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None", "?", "#N/A"]
_TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt", re.IGNORECASE)


@contextmanager
def open_text(file: InputFile, request: Request) -> Iterator[OpenFile]:
    with open_blocks(file, request.options.encoding) as blocks:
        start = "".join(block.text for block in islice(blocks, 2))
    dialect = sniff(start, file, request)
    check_width(dialect.width, file)
    body = "".join(start.split("\n", dialect.start - 1)[dialect.start - 1 :])
    yield OpenFile(
        dialect.header,
        dialect.width,
        partial(_pieces, file, request, dialect),
        index=_index_columns(dialect, body),
        may_hold_ids=True,
        facts={"delimiter": dialect.delimiter},
    )


def _index_columns(dialect: Dialect, body: str) -> frozenset[int]:
    """pandas' unnamed index, and the blank columns that stray delimiters leave."""
    names = dialect.header or [""] * dialect.width
    unnamed = {i for i, name in enumerate(names) if _INDEX_NAME.fullmatch(name)}
    leading = next((i for i in range(dialect.width) if i not in unnamed), 0)
    blank = unnamed if dialect.header else unnamed & {0, dialect.width - 1}
    try:
        for row in split_rows(body, dialect.delimiter):
            blank = {i for i in blank if i >= len(row.cells) or not row.cells[i].strip()}
            if not blank:
                break
    except csv.Error:
        pass  # reading the rows reports it
    return frozenset(blank.union(range(leading)))


def _pieces(
    file: InputFile, request: Request, dialect: Dialect, features: list[int], side: list[Column]
) -> Generator[FileRows, None, None]:
    parser = _Parser(file, dialect, features, [int(i) for i in side], request.options)
    with open_blocks(file, request.options.encoding) as blocks:
        for block in blocks:
            if (skip := dialect.start - block.line) > 0:
                text = "".join(block.text.split("\n", skip)[skip:])
                block = Block(text, dialect.start, block.done)
            if block.text.strip():
                yield parser.parse(block)


class _Parser:
    def __init__(
        self,
        file: InputFile,
        dialect: Dialect,
        features: list[int],
        side: list[int],
        options: ReadOptions,
    ) -> None:
        self._file = file
        self._dialect = dialect
        self._features = features
        self._side = side
        self._options = options
        self._decimal = options.decimal
        self._booleans: set[int] = set()

    def parse(self, block: Block) -> FileRows:
        if self._decimal is None:
            self._decimal = self._find_decimal(block)
        self._refuse_totals(block)
        return self._parse_quickly(block) or self._parse_carefully(block)

    def _find_decimal(self, block: Block) -> str | None:
        delimiter = self._dialect.delimiter
        if "." not in block.text and ('"' if delimiter == "," else ",") not in block.text:
            return None
        rows = islice(self._rows(block), 2000)
        mark, ambiguous = decimal_evidence(row.cells[i] for row in rows for i in self._features)
        if mark is None and ambiguous and ("," in ambiguous or delimiter == ";"):
            separator = "," if "," in ambiguous else "."
            raise InputError(
                f"{self._file}: {ambiguous} could be a decimal fraction or a number of thousands, "
                f"and no other cell settles it. Give --decimal '{separator}' for a fraction, "
                f"or --decimal '{'.,'.replace(separator, '')}' for thousands."
            )
        return mark

    def _refuse_totals(self, block: Block) -> None:
        """A spreadsheet's last row of sums would pass for a sample of a class named Total."""
        delimiter = self._dialect.delimiter
        text = block.text.rstrip(f'\n "{delimiter}')
        before, _, last = text.rpartition("\n")
        word = last.partition(delimiter)[0].strip('" ')
        if block.done == 1 and _TOTAL.fullmatch(word) and word not in before:
            line = block.line + text.count("\n")
            raise InputError(f"{self._file}, row {line}: this is a row of totals. Delete it.")

    def _parse_quickly(self, block: Block) -> FileRows | None:
        text, delimiter = block.text, self._dialect.delimiter
        if delimiter == " " and (text[0] == " " or re.search(r"\t| [ \n]|\n ", text)):
            text = squeeze(text)
        if text[0] == "#" or "\n#" in text or (delimiter != " " and f'{delimiter} "' in text):
            return None
        if not set(self._side).isdisjoint(self._features):
            return None
        types = {
            str(i): pa.bool_() if i in self._booleans else pa.float64() for i in self._features
        }
        types |= {str(i): pa.string() for i in self._side}
        data = (text + delimiter * (self._dialect.width - 1) + "\n").encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=[str(i) for i in range(self._dialect.width)],
                    block_size=len(data) + 1,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=_USUAL_MISSING,
                    decimal_point=self._decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None
        n_lines = text.count("\n")
        if len(table) != n_lines + 1:  # an open quote swallows the empty row that was added
            return None
        x = np.empty((len(self._features), n_lines))
        for place in range(len(x)):
            x[place] = table.column(place).cast(pa.float64()).to_numpy()[:n_lines]
        filled = np.ones(n_lines, dtype=bool)
        if (suspects := np.flatnonzero(np.isnan(x).all(axis=0))).size:
            lines = text.split("\n")
            filled[suspects] = [bool(lines[i].strip(f'\t "{delimiter}')) for i in suspects]
        side: dict[Column, pa.Array] = {
            i: table[str(i)].combine_chunks()[:n_lines].filter(filled) for i in self._side
        }
        rows = block.line + np.flatnonzero(filled)
        return FileRows(as_floats(x.T)[filled], side, rows, block.done, decimal=self._decimal)

    def _parse_carefully(self, block: Block) -> FileRows:
        rows = list(self._rows(block))
        x = np.empty((len(rows), len(self._features)))
        for place, row in enumerate(rows):
            values = [parse_number(row.cells[i], self._decimal) for i in self._features]
            if None in values:
                raise self._not_a_number(row, self._features[values.index(None)], rows)
            x[place] = values
        side: dict[Column, pa.Array] = {
            i: pa.array([row.cells[i] for row in rows], pa.string()) for i in self._side
        }
        self._booleans = {  # so that Arrow can take the next block
            i
            for row in rows[:20]
            for i in self._features
            if row.cells[i].lower() in ("true", "false")
        }
        lines = np.array([row.line for row in rows], dtype=np.int64)
        return FileRows(as_floats(x), side, lines, block.done, decimal=self._decimal)

    def _rows(self, block: Block) -> Iterator[Row]:
        """The rows of data, all of the table's width."""
        width, header = self._dialect.width, self._dialect.header
        named = max((i + 1 for i, name in enumerate(header or []) if name), default=width)
        lines = block.text.split("\n")
        line = block.line
        try:
            for row in split_rows(block.text, self._dialect.delimiter, block.line):
                line, cells = row.line, row.cells
                if row.last_line > line:  # a stray quote must not swallow the rows below it
                    own = lines[line - block.line : row.last_line - block.line + 1]
                    delimiter = self._dialect.delimiter
                    list(csv.reader(own, delimiter=delimiter, skipinitialspace=True, strict=True))
                if self._is_comment(cells):
                    continue
                if header and tidy(cells[-1]) == header[-1] and list(map(tidy, cells)) == header:
                    continue  # files joined end to end repeat their header
                if len(cells) < named or any(cell.strip() for cell in cells[width:]):
                    raise self._wrong_width(row)
                cells += [""] * (width - len(cells))
                yield row
                line = row.last_line + 1
        except csv.Error:
            raise InputError(
                f"{self._file}, row {line}: a quotation mark opens a cell and is never closed, "
                "or the cell is longer than 131,072 characters."
            ) from None

    def _is_comment(self, cells: list[str]) -> bool:
        """A row that starts with a label such as #1, or with Excel's #N/A, is no comment."""
        if not cells[0].startswith("#"):
            return False
        if len(cells) != self._dialect.width:
            return True
        if self._dialect.delimiter == " ":  # a comment may have as many words as a row has cells
            return cells[0] == "#" and any(is_text(cells[i]) for i in self._features)
        return cells[0][:2] == "# " and 0 in self._features

    def _wrong_width(self, row: Row) -> InputError:
        other = "the header" if self._dialect.header else "the other rows"
        return InputError(
            f"{self._file}, row {row.line}: {len(row.cells):,} cell(s) starting with "
            f"{quoted(row.cells[0])}, against {self._dialect.width:,} in {other}. Mend or delete "
            f"the row. If {self._dialect.delimiter!r} does not separate the cells, or the names "
            "are on another line, give --delimiter or --header."
        )

    def _not_a_number(self, row: Row, column: int, rows: list[Row]) -> InputError:
        name = (self._dialect.header or [""] * self._dialect.width)[column] or str(column + 1)
        cell, flag = row.cells[column].strip(), shlex.quote(name)
        if is_number(cell):
            advice = (
                f"The decimal mark was taken to be '{self._decimal or '.'}'. "
                "Use one mark throughout, or name it with --decimal."
            )
        elif 2 * sum(is_text(other.cells[column]) for other in rows) <= len(rows):
            advice = f"Mend or empty the cell, delete the row, or give --drop {flag}."
        else:
            advice = advice_for_text(name, self._options)
        return InputError(
            f"{self._file}, row {row.line}, column {quoted(name)}: "
            f"{quoted(cell)} is not a number. {advice}"
        )
