"""Work out a text file's delimiter, and where its header and its rows begin."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from emfs_dask.data.readers.cells import is_missing, is_number, is_text, parse_number
from emfs_dask.data.readers.table import Request, fold, tidy
from emfs_dask.errors import InputError

_DELIMITERS = "\t;|, "  # in order of preference, the rarest in ordinary text first
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 20_000
_LABEL_NAMES = ("label", "labels", "class", "target")


@dataclass(frozen=True)
class Row:
    line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    """``header`` is None in a file without one. The rows begin at line ``start``."""

    delimiter: str
    width: int
    header: list[str] | None
    start: int


def squeeze(text: str) -> str:
    """Text whose columns were aligned with spaces or tabs, with one space between cells."""
    lines = text.split("\n")
    return "\n".join(
        line.strip().replace("\t", " ") if '"' in line else " ".join(line.split()) for line in lines
    )


def split_rows(text: str, delimiter: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that are not empty."""
    lines = (squeeze(text) if delimiter == " " else text).split("\n")
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    line = first_line
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield Row(line, first_line + reader.line_num - 1, cells)
        line = first_line + reader.line_num


def sniff(text: str, file: object, request: Request) -> Dialect:
    """The dialect of a file that begins with ``text``."""
    options = request.options
    declared = re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE)  # Excel's own hint
    skip = max(1 if declared else 0, (options.header or 1) - 1)
    text = "".join(text.split("\n", skip)[skip:])
    delimiter = options.delimiter or (declared and declared[1])
    if not delimiter:
        candidates = _DELIMITERS.strip(" ") if request.one_column else _DELIMITERS
        scores = {one: _score(_sample(text, one, skip)) for one in candidates if one in text}
        delimiter = max(scores, key=scores.__getitem__) if any(scores.values()) else "\t"
    rows = _sample(text, delimiter, skip)
    if not rows:
        after = f" from line {options.header}, which --header names" if options.header else ""
        raise InputError(f"{file} has no rows{after}.")
    width = _usual_width(rows[1:] or rows)
    if options.header == 0:
        return Dialect(delimiter, width, None, _first_row(rows, width).line)
    header = rows[0] if options.header else _find_header(rows, width, delimiter, file, request)
    if header is None:
        return Dialect(delimiter, width, None, _first_row(rows, width).line)
    names = _names(header, delimiter)
    below = [row for row in rows if row.line > header.line]
    one_longer = all(len(row.cells) == len(names) + 1 and row.cells[-1].strip() for row in below)
    if one_longer and _are_row_names([row.cells[0] for row in below], quoted='\n"' in text):
        names.insert(0, "")  # R writes no name above them
    return Dialect(delimiter, len(names), names, header.last_line + 1)


def _are_row_names(cells: Sequence[str], *, quoted: bool) -> bool:
    """Other extra numbers are more likely the halves of a number with a decimal comma."""
    counting = [str(i) for i in range(len(cells) + 1)]
    plausible = quoted or all(map(is_text, cells)) or cells in (counting[1:], counting[:-1])
    return plausible and len(set(cells)) == len(cells) > 1


def _sample(text: str, delimiter: str, skipped: int) -> list[Row]:
    head = "\n".join(text.split("\n", 10 * _SAMPLE_ROWS)[: 10 * _SAMPLE_ROWS])
    rows: list[Row] = []
    cells = 0
    try:
        for row in islice(split_rows(head, delimiter, skipped + 1), _SAMPLE_ROWS):
            rows.append(row)
            cells += len(row.cells)
            if cells > _SAMPLE_CELLS and len(rows) >= 20:
                break
    except csv.Error:
        pass  # the wrong delimiter, or a fault that reading the rows will report with its place
    return rows


def _usual_width(rows: Sequence[Row]) -> int:
    """The width of the rows that hold the most numbers. Long preambles hold few."""
    weights: Counter[int] = Counter()
    for row in rows:
        weights[len(row.cells)] += 1 + 4 * sum(map(is_number, row.cells[:20]))
    return max(weights, key=lambda width: (weights[width], width))


def _score(rows: Sequence[Row]) -> float:
    """High if the delimiter cuts most lines into equally many cells, and those are numbers."""
    width = _usual_width(rows) if rows else 0
    if width < 2:
        return 0.0
    usual = [row for row in rows if len(row.cells) == width]
    cells = [cell for row in usual[-30:] for cell in row.cells[:50] if cell.strip()]
    numbers = sum(not is_text(cell) for cell in cells) / max(1, len(cells))
    return len(usual) / len(rows) * (numbers + 0.01)


def _numeric_columns(rows: Sequence[Row], width: int) -> list[int]:
    usual = [row.cells for row in rows if len(row.cells) == width]
    late = usual[len(usual) // 2 :][-20:]
    return [i for i in range(width) if 2 * sum(is_text(cells[i]) for cells in late) < len(late)]


def _is_data(row: Row, width: int, numeric: Sequence[int]) -> bool:
    if len(row.cells) != width:
        return False
    cells = [row.cells[i] for i in numeric]
    return any(map(is_number, cells)) and not any(map(is_text, cells))


def _first_row(rows: Sequence[Row], width: int) -> Row:
    """The first row below the titles, in a file with no header."""
    numeric = _numeric_columns(rows, width)
    for row in rows:
        cells = [row.cells[i] for i in numeric if i < len(row.cells)]
        is_title = row.cells[0].startswith("#") or (
            2 * sum(map(is_number, row.cells)) <= len(numeric)
            and (any(map(is_text, cells)) or (len(row.cells) < width and is_text(row.cells[0])))
        )
        if not is_title:
            return row
    return rows[0]


def _names(row: Row, delimiter: str) -> list[str]:
    names = [tidy(cell) for cell in row.cells]
    if names[0] == "#" and delimiter == " ":  # as numpy.savetxt writes it
        return names[1:]
    return [names[0].removeprefix("# "), *names[1:]]


def _find_header(
    rows: Sequence[Row], width: int, delimiter: str, file: object, request: Request
) -> Row | None:
    numeric = _numeric_columns(rows, width)
    first = next((i for i, row in enumerate(rows) if _is_data(row, width, numeric)), None)
    if first is None and request.one_column:
        first = 0
    above = list(rows if first is None else rows[:first])
    candidates = [row for row in above if _could_be_header(row, delimiter, width)]
    asked = any(_is_asked_for(row, request) for row in candidates)
    if first is not None and not asked and _is_asked_for(rows[first], request):
        return rows[first]  # the names are numbers, such as wavelengths
    if not candidates:
        return None if first is None else _numbered_header(rows[first:], numeric, file)

    def merit(row: Row) -> tuple[bool, bool, int]:
        names = _names(row, delimiter)
        words = len({name for name in names if is_text(name)})
        return _is_asked_for(row, request), len(names) == width, words

    best = max(candidates, key=merit)
    if _is_asked_for(best, request) or not numeric or (numeric == [0] and not best.cells[0]):
        return best
    cells = [best.cells[i] for i in numeric if i < len(best.cells)]
    numbers = [cell for cell in cells if is_number(cell)]
    if len(numbers) > sum(map(is_text, cells)) and not _is_series(numbers):
        raise _unsure(file, best)
    return best if any(map(is_text, cells)) else None


def _could_be_header(row: Row, delimiter: str, width: int) -> bool:
    """Titles fill few of the table's columns. A header of the wrong width is reported later.

    A comment is a header only if it has a name for each column.
    """
    names = _names(row, delimiter)
    filled = sum(not is_missing(name) for name in names)
    if len(names) == width:
        return 2 * filled > width or (filled > 0 and not names[0]) or filled > 2
    if row.cells[0].startswith("#" if delimiter == " " else "# "):
        return False
    return filled >= max(2, width - 1) or (filled > 2 and 2 * filled > width)


def _is_asked_for(row: Row, request: Request) -> bool:
    """Whether the row holds the name of a column that the user or the model knows."""
    options = request.options
    cells = {fold(cell) for cell in row.cells}
    if isinstance(request.columns, Sequence) and cells.issuperset(map(fold, request.columns)):
        return True
    names = options.named_columns
    names += _LABEL_NAMES if request.one_column else ()
    words = {fold(name) for name in names if name and is_text(name)} - {"first", "last"}
    return not cells.isdisjoint(words)


def _numbered_header(rows: Sequence[Row], numeric: Sequence[int], file: object) -> Row | None:
    """The first row, if it is pandas' 0, 1, 2 and so on. Other series might be data or names."""
    first, *rest = ([row.cells[i] for i in numeric if i < len(row.cells)] for row in rows[:20])
    unnamed = not rows[0].cells[0].strip()
    numbers = [cell.strip() for cell in first if cell.strip()]
    if len(numbers) < 2 or not rest or any(map(_is_series, rest[:1] if len(numbers) > 2 else [])):
        return None
    if numbers == [str(i) for i in range(len(numbers))]:
        fractions = all(re.search("[.,]", "".join(cells)) for cells in rest)
        if unnamed or len(numbers) >= (3 if fractions else 8):
            return rows[0]
        if fractions or len(numbers) >= 3:
            raise _unsure(file, rows[0])
    if len(numbers) >= 6 and _is_series(numbers):
        raise _unsure(file, rows[0])
    return None


def _is_series(cells: Sequence[str]) -> bool:
    """Whether the numbers go up or down in even steps, as wavelengths and pixel numbers do."""
    values = np.array([parse_number(cell.replace(",", "."), ".") for cell in cells], dtype=float)
    if len(values) < 2 or not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    return bool(steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.1, atol=0))


def _unsure(file: object, row: Row) -> InputError:
    return InputError(
        f"{file}, row {row.line}: this could be the columns' names or a row of data. "
        f"Give --header {row.line} if it holds names, or --header 0 if the file has none."
    )
