"""Find where the header and the rows begin in a text file or a sheet, below any titles."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from emfs_dask.data.readers.cells import is_missing, is_number, is_text, parse_number
from emfs_dask.data.readers.grid import Grid, Row
from emfs_dask.data.readers.names import fold, tidy
from emfs_dask.data.readers.opened import Request
from emfs_dask.errors import InputError

SAMPLE_ROWS = 200
_MOST_UNIT_ROWS = 3
_LABEL_NAMES = ("label", "labels", "class", "target")


def find_grid(
    rows: Sequence[Row],
    file: object,
    request: Request,
    delimiter: str | None = None,
    *,
    quotes_first_cells: bool = False,
) -> Grid:
    """The grid whose first ``rows`` these are, from the line that --header names."""
    line, start = request.options.header, request.options.first_row
    if not rows:
        after = f" from line {line}, which --header names" if line else ""
        raise InputError(f"{file} has no rows{after}.")
    width = usual_width(rows[1:] or rows)
    header = rows[0] if line else None
    if line is None:
        header = _find_header(rows, width, delimiter, file, request)
    if header is None:
        return Grid(None, width, start or _first_row(rows, width).line, delimiter)
    if start and start <= header.line:
        raise InputError(
            f"{file} has its columns' names on line {header.line}, so --first-row must be later."
        )
    names = _names(header, delimiter)
    below = [row.cells for row in rows if row.line > header.line]
    one_longer = all(len(cells) == len(names) + 1 and cells[-1].strip() for cells in below)
    if one_longer and _are_row_names([cells[0] for cells in below], quoted=quotes_first_cells):
        names.insert(0, "")  # R writes no name above them
    units = _unit_rows(rows, header) if request.options.for_windows and not start else []
    last = [header, *units][-1]
    start = start or last.line + last.n_lines
    return Grid(names, len(names), start, delimiter, units=[row.cells for row in units])


def _unit_rows(rows: Sequence[Row], header: Row) -> list[Row]:
    """The rows just below the header that have words, and no number, above columns of numbers."""
    below = [row for row in rows if row.line > header.line]
    numeric = _numeric_columns(below, len(header.cells))

    def is_units(row: Row) -> bool:
        cells = [row.cells[i] for i in numeric if i < len(row.cells)]
        is_comment = row.cells[0].startswith("#")
        has_time = any(re.search(r"\d:\d\d", cell) for cell in row.cells)
        is_reading = has_time or any(map(is_number, row.cells))
        return any(map(is_text, cells)) and not (is_reading or is_comment)

    return list(takewhile(is_units, below[:_MOST_UNIT_ROWS]))


def usual_width(rows: Sequence[Row]) -> int:
    """The width of the rows that hold the most numbers. Long preambles hold few."""
    weights: Counter[int] = Counter()
    for row in rows:
        weights[len(row.cells)] += 1 + 4 * sum(map(is_number, row.cells[:20]))
    return max(weights, key=lambda width: (weights[width], width))


def _are_row_names(cells: Sequence[str], *, quoted: bool) -> bool:
    """Other extra numbers are more likely the halves of a number with a decimal comma."""
    counting = [str(i) for i in range(len(cells) + 1)]
    plausible = quoted or all(map(is_text, cells)) or cells in (counting[1:], counting[:-1])
    return plausible and len(set(cells)) == len(cells) > 1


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
    """The first row below the titles, in a file with no header. It may still be a comment."""
    numeric = _numeric_columns(rows, width)
    for row in rows:
        cells = [row.cells[i] for i in numeric if i < len(row.cells)]
        few_numbers = 2 * sum(map(is_number, row.cells)) <= len(numeric)
        has_words = any(map(is_text, cells)) or (len(row.cells) < width and is_text(row.cells[0]))
        if not (few_numbers and has_words):
            return row
    return rows[0]


def _names(row: Row, delimiter: str | None) -> list[str]:
    names = [tidy(cell) for cell in row.cells]
    if names[0] == "#" and delimiter == " ":  # as numpy.savetxt writes it
        return names[1:]
    return [names[0].removeprefix("# "), *names[1:]]


def _find_header(
    rows: Sequence[Row], width: int, delimiter: str | None, file: object, request: Request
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


def _could_be_header(row: Row, delimiter: str | None, width: int) -> bool:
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
