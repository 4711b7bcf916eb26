"""Cut text into cells with Arrow's CSV parser, and work out which delimiter it has."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.csv

from emfs_dask.data.readers.cells import is_text
from emfs_dask.data.readers.grid import Row
from emfs_dask.data.readers.header import SAMPLE_ROWS, usual_width
from emfs_dask.data.readers.opened import check_width
from emfs_dask.errors import InputError

_DELIMITERS = "\t;|, "  # in order of preference, the rarest in ordinary text first
_SAMPLE_CHARACTERS = 2**17
_QUOTED = r'"(?:[^"]++|"")*+"'


class UnclosedQuoteError(InputError):
    """A fault of the file, or a sign that the delimiter being tried is the wrong one."""


def parse(
    text: str,
    delimiter: str,
    width: int,
    types: dict[int, pa.DataType],
    on_misfit: Callable[[Any], str] | None = None,
    **conversion: Any,
) -> pa.Table:
    """The columns in ``types``. A row of another width is an error, or goes to ``on_misfit``."""
    data, names = text.encode(), {str(i): kind for i, kind in types.items()}
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(width))), block_size=len(data) + 1, use_threads=False
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=on_misfit
        ),
        pyarrow.csv.ConvertOptions(column_types=names, include_columns=list(names), **conversion),
    )


def unpadded(text: str, delimiter: str) -> str:
    """Text without the spaces that align its columns, or that stand before a quoted cell."""
    if delimiter != " ":
        padded = rf"(^|{re.escape(delimiter)}) *({_QUOTED})"
        has_padding = '"' in text and ' "' in text
        return re.sub(padded, r"\1\2", text, flags=re.MULTILINE) if has_padding else text
    if not re.search(r"^ |\t| [ \n]|\n ", text):
        return text
    return "\n".join(
        " ".join(re.findall(rf"{_QUOTED}\S*|\S+", line) if '"' in line else line.split())
        for line in text.split("\n")
    )


def split_rows(text: str, delimiter: str, first_line: int, file: object) -> Iterator[Row]:
    """The rows that are not empty, whatever their widths."""
    text = unpadded(text, delimiter)
    lines, start, edge = text.split("\n"), 0, re.escape(delimiter)
    for cells in _ragged_rows(text, delimiter, file):
        content = "".join(cells)
        end = start + 1 + content.count("\n")
        if "\n" in content:  # a stray quote must not swallow the rows below it
            closed = rf"(^|{edge}){_QUOTED}(?= *({edge}|\Z))"
            if "\n" in re.sub(closed, "", "\n".join(lines[start:end])):
                raise UnclosedQuoteError(
                    f"{file}, row {first_line + start}: a quotation mark opens a cell and is "
                    f"never closed, or the cell is longer than {2**17:,} characters."
                )
        if content.strip():
            yield Row(first_line + start, cells, end - start)
        start = end


def first_rows(text: str, delimiter: str, first_line: int, file: object) -> list[Row]:
    """A sample of at least 20 lines, up to any unclosed quote."""
    lines = text.split("\n", 2 * SAMPLE_ROWS)[:-1]
    head = "\n".join(lines[: max(20, text.count("\n", 0, _SAMPLE_CHARACTERS))]) + "\n"
    rows: list[Row] = []
    with suppress(UnclosedQuoteError):
        rows.extend(split_rows(head, delimiter, first_line, file))
    return rows[:SAMPLE_ROWS]


def sniff(
    text: str, given: str | None, first_line: int, file: object, *, one_column: bool
) -> tuple[str, list[Row]]:
    """The delimiter, and the first rows. In a file of labels, spaces are part of the cells."""
    candidates = given or [d for d in _DELIMITERS if d in text and not (one_column and d == " ")]
    samples = {one: first_rows(text, one, first_line, file) for one in candidates}
    scores = {one: _score(rows) for one, rows in samples.items()}
    best = given or (max(scores, key=scores.__getitem__) if any(scores.values()) else "\t")
    return best, samples.get(best) or first_rows(text, best, first_line, file)


def _ragged_rows(text: str, delimiter: str, file: object) -> Iterator[list[str]]:
    """Arrow wants rows of one width, so it is asked twice for a table of one column.

    The first time, it reports each wider row with its width. The second time, the delimiters of
    those rows are line ends, so each cell is a row. Decoded text has no \\r of its own.
    """
    wide: dict[int, Any] = {}

    def set_aside(row: Any) -> str:
        wide[row.number] = row
        return "skip"

    singles = parse(text, delimiter, 1, {0: pa.string()}, set_aside)["0"].to_pylist()
    check_width(max((row.actual_columns for row in wide.values()), default=0), file)
    stacked = "".join(f"{row.text}\r" for row in wide.values()).replace(delimiter, "\r")
    column = parse(f"{stacked}end\n", delimiter, 1, {0: pa.string()})["0"]
    parts = (column[i : i + 2**14].to_numpy() for i in range(0, len(column), 2**14))
    cells = (cell.replace("\r", delimiter) for part in parts for cell in part)
    narrow = iter(singles)
    for number in range(1, len(singles) + len(wide) + 1):
        yield [*islice(cells, wide[number].actual_columns)] if number in wide else [next(narrow)]


def _score(rows: Sequence[Row]) -> float:
    """High if the delimiter cuts most lines into equally many cells, and those are numbers."""
    width = usual_width(rows) if rows else 0
    if width < 2:
        return 0.0
    usual = [row for row in rows if len(row.cells) == width]
    cells = [cell for row in usual[-30:] for cell in row.cells[:50] if cell.strip()]
    numbers = sum(not is_text(cell) for cell in cells) / max(1, len(cells))
    reach = usual[-1].line  # a wrong delimiter soon meets a quote that seems unclosed
    return reach * len(usual) / len(rows) * (numbers + 0.01)
