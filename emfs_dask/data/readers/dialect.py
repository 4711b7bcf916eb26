"""Cut text into cells with Arrow's CSV parser, and work out which delimiter it has."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from emfs_dask.data.readers.cells import is_text
from emfs_dask.data.readers.grid import Row
from emfs_dask.data.readers.header import SAMPLE_ROWS, usual_width
from emfs_dask.data.readers.table import check_width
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
    """The rows that are not empty, whatever their widths. Arrow parses each width in turn."""
    text = unpadded(text, delimiter)
    widths: dict[int, int] = {}
    texts: dict[int, list[str]] = defaultdict(list)

    def set_aside(row: Any) -> str:
        widths[row.number] = row.actual_columns
        texts[row.actual_columns].append(row.text + "\n")
        return "skip"

    singles = parse(text, delimiter, 1, {0: pa.string()}, set_aside)
    check_width(max(texts, default=0), file)
    groups = {1: _cells(singles)}
    for width, rows in texts.items():
        types = dict.fromkeys(range(width), pa.string())
        groups[width] = _cells(parse("".join(rows), delimiter, width, types))
    lines, start, edge = text.split("\n"), 0, re.escape(delimiter)
    for number in range(1, len(singles) + len(widths) + 1):
        cells = next(groups[widths.get(number, 1)])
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


def _cells(table: pa.Table) -> Iterator[list[str]]:
    """The rows, made a few at a time, since Python's strings take much more room than Arrow's."""
    cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])
    places = np.arange(len(cells)).reshape(table.num_columns, -1).T
    for part in np.array_split(places, 1 + len(cells) // 2**14):
        yield from np.asarray(cells.take(part.ravel())).reshape(part.shape).tolist()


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
