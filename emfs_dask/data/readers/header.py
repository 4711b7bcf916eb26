"""Cells as people type them in text files and sheets: where the names are, and the rows begin."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain, takewhile

import numpy as np

from emfs_dask.data.cells import (
    fold,
    is_missing,
    is_number,
    is_text,
    name_key,
    parse_number,
    renamed,
    tidy,
)
from emfs_dask.data.options import ROLES
from emfs_dask.data.readers.opened import Request
from emfs_dask.errors import InputError

SAMPLE_ROWS = 200
_MOST_UNIT_ROWS = 3
_LABEL_NAMES = ("label", "labels", "class", "target")
_HEADER_SPANS = ((0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0))  # rows above and below the names


@dataclass(frozen=True)
class Row:
    """A row that starts on ``line``. ``done`` is the share of the file that has been read."""

    line: int
    cells: list[str]
    n_lines: int = 1
    done: float = 1.0

    def cell(self, place: int) -> str:
        """Without spaces around it. It is empty if the row is too short."""
        return self.cells[place].strip() if place < len(self.cells) else ""

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))

    @property
    def is_mostly_numbers(self) -> bool:
        return sum(map(is_number, self.cells[:50])) > sum(map(is_text, self.cells[:50]))

    def starts_footer(self, footer: str | None) -> bool:
        """Whether the row's first text is that of --footer, which may be a pattern."""
        if not footer or not (word := fold(next(filter(is_text, self.cells), ""))):
            return False
        return word == fold(footer) or fnmatchcase(word, fold(footer))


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
    transposed : whether the rows are the file's columns
    """

    header: list[str] | None
    width: int
    start: int = 1
    delimiter: str | None = None
    strict: bool = False
    units: Sequence[list[str]] = ()
    transposed: bool = False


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
        where = f" from line {line}, which --header names" if line else ""
        raise InputError(f"{file} has no rows{where}.")
    rows = without_footer(rows, request)
    width = usual_width(rows[1:] or rows)
    header = rows[0] if line else None
    if line is None:
        header = _find_header(rows, width, delimiter, file, request)
    if header is None:
        return Grid(None, width, start or _first_row(rows, width).line, delimiter)
    if start and start <= header.line:
        raise InputError(
            f"{file} has its columns' names on line {header.line}, so its rows cannot begin on "
            f"line {start}, as --first-row says."
        )
    names, header = _names_from_several_rows(rows, header, delimiter, request)
    below = [row.cells for row in rows if row.line > header.line]
    one_longer = all(len(cells) == len(names) + 1 and cells[-1].strip() for cells in below)
    if one_longer and are_row_names([cells[0] for cells in below], quoted=quotes_first_cells):
        names.insert(0, "")  # R writes no name above them
    units = _unit_rows(rows, header) if request.options.for_windows and not start else []
    after = next((row for row in rows if row.line > header.line), header)
    if width > 1 and not (start or units) and {"-"} <= {*map(str.strip, after.cells)} <= {"-", ""}:
        if not request.options.for_windows:
            raise InputError(
                f"{file}, row {after.line}: this has dashes alone, as a row of units may. Delete "
                f"it. Or give --first-row {after.line + 1}."
            )
        units = [after]
    last = [header, *units][-1]
    start = start or last.line + last.n_lines
    return Grid(names, len(names), start, delimiter, units=[row.cells for row in units])


def without_footer(rows: Sequence[Row], request: Request) -> Sequence[Row]:
    """For finding the header, which may fit the footer's pattern too, but follows no numbers."""
    footer = request.options.footer
    ends = (i for i in range(1, len(rows)) if rows[i].starts_footer(footer))
    return rows[: next((i for i in ends if rows[i - 1].is_mostly_numbers), None)]


def usual_width(rows: Sequence[Row]) -> int:
    """The width of the rows that hold the most numbers. Long preambles hold few."""
    weights: Counter[int] = Counter()
    for row in rows:
        weights[len(row.cells)] += 1 + 4 * sum(map(is_number, row.cells[:20]))
    return max(weights, key=lambda width: (weights[width], width))


def _names_from_several_rows(
    rows: Sequence[Row], header: Row, delimiter: str | None, request: Request
) -> tuple[list[str], Row]:
    """The names and the header's last row. It has as many rows as tell its columns apart.

    A model's own names decide, if they are known.
    """
    names, at, start = names_in(header, delimiter), rows.index(header), request.options.first_row
    below = [row for row in rows if header.line < row.line < (start or 0)]
    below = below if start else _unit_rows(rows, header)
    above = [row for row in rows[max(0, at - 2) : at] if sum(map(bool, row.cells)) > 1]
    spans = [
        [*above[len(above) - up :], header, *below[:down]]
        for up, down in _HEADER_SPANS
        if up <= len(above) and down <= len(below)
    ]
    spans = [span for span in spans if all(len(row.cells) == len(names) for row in span)]
    if len(spans) < 2:
        return names, header
    options = request.options
    expected = request.columns if isinstance(request.columns, Sequence) else ()
    filled = [any(row.cells[i].strip() for row in chain(*spans)) for i in range(len(names))]

    def parts(span: list[Row]) -> list[list[str]]:
        return _stacked([names if row is header else [*map(tidy, row.cells)] for row in span])

    def merit(span: list[Row]) -> tuple[bool, bool, bool]:
        own = [" ".join(column) for column in parts(span)]
        titles = {name_key(renamed(n or str(i + 1), options.rename)) for i, n in enumerate(own)}
        distinct = len(set(filter(None, own))) == sum(map(bool, own))
        known = distinct and bool(expected) and titles.issuperset(map(name_key, expected))
        has_gap = any(a and not b and c for a, b, c in zip(own, own[1:], filled[1:], strict=False))
        return known, known and len(span) == 1, distinct and not has_gap

    best = max(spans, key=merit)
    # A column that is set aside may go by one of its names, as the label under a merged cell does.
    aside = {*options.drop, *options.keep, *(s for role in ROLES for s in options.specs(role))}
    aside = set(map(fold, aside))
    return [next((n for n in c if fold(n) in aside), " ".join(c)) for c in parts(best)], best[-1]


def _stacked(rows: list[list[str]]) -> list[list[str]]:
    """Each column's names from the top down. A merged cell has its text in its first column."""
    columns: list[list[str]] = []
    left: list[str] = []
    for cells in zip(*rows, strict=True):
        own = ["" if i and is_missing(cell) else cell for i, cell in enumerate(cells)]
        merged = next((i for i, cell in enumerate(own) if cell), 0)
        if any(left[merged:]):
            own[:merged] = left[:merged]
        columns.append(list(dict.fromkeys(filter(None, own))))
        left = own
    return columns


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


def are_row_names(cells: Sequence[str], *, quoted: bool) -> bool:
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


def names_in(row: Row, delimiter: str | None) -> list[str]:
    names = [tidy(cell) for cell in row.cells]
    if names[0] == "#" and delimiter == " ":  # as numpy.savetxt writes it
        return names[1:]
    return [names[0].removeprefix("# "), *names[1:]]


def _find_header(
    rows: Sequence[Row], width: int, delimiter: str | None, file: object, request: Request
) -> Row | None:
    numeric = _numeric_columns(rows, width)
    first = next((i for i, row in enumerate(rows) if _is_data(row, width, numeric)), None)
    if request.one_column:  # its rows may hold no number, and its titles some
        named = (row for row in rows[:50] if len(row.cells) == width and request.options.label)
        if header := next((row for row in named if _is_asked_for(row, request)), None):
            return header
        first = first or 0
        name = request.options.first_label
        if name and is_text(name) and name not in ("first", "last") and not numeric:
            return next(
                row for row in rows if len(row.cells) == width
            )  # so that its names are listed
    above = list(rows if first is None else rows[:first])
    candidates = [row for row in above if could_be_header(row, delimiter, width)]
    asked = any(_is_asked_for(row, request) for row in candidates)
    if first is not None and not asked and _is_asked_for(rows[first], request):
        return rows[first]  # the names are numbers, such as wavelengths
    if not candidates:
        return None if first is None else _numbered_header(rows[first:], numeric, file)

    def merit(row: Row) -> tuple[bool, bool, int]:
        names = names_in(row, delimiter)
        words = len({name for name in names if is_text(name)})
        return _is_asked_for(row, request), len(names) == width, words

    best = max(candidates, key=merit)
    if _is_asked_for(best, request) or not numeric or (numeric == [0] and not best.cells[0]):
        return best
    cells = [best.cells[i] for i in numeric if i < len(best.cells)]
    numbers = [cell for cell in cells if is_number(cell)]
    are_names = is_series(numbers) or (len(numbers) >= 6 and is_ordered(numbers))
    if len(numbers) > sum(map(is_text, cells)) and not are_names:
        raise unsure(file, best)
    return best if any(map(is_text, cells)) else None


def could_be_header(row: Row, delimiter: str | None, width: int) -> bool:
    """Titles fill few of the table's columns. A header of the wrong width is reported later.

    A comment is a header only if it has a name for each column.
    """
    names = names_in(row, delimiter)
    filled = sum(not is_missing(name) for name in names)
    if len(names) == width:
        return 2 * filled > width or (filled > 0 and not names[0]) or filled > 2
    if row.cells[0].startswith("#" if delimiter == " " else "# "):
        return False
    return filled >= max(2, width - 1) or (filled > 2 and 2 * filled > width)


def _is_asked_for(row: Row, request: Request) -> bool:
    """Whether the row holds the name of a column that the user or the model knows."""
    options = request.options
    cells = set(map(name_key, row.cells))
    if isinstance(request.columns, Sequence) and cells.issuperset(map(name_key, request.columns)):
        return True
    names = options.named_columns
    names += _LABEL_NAMES if request.one_column else ()
    words = {fold(name) for name in names if name and is_text(name)} - {"first", "last"}
    return not cells.isdisjoint(words)


def _numbered_header(rows: Sequence[Row], numeric: Sequence[int], file: object) -> Row | None:
    """The first row, if it is pandas' 0, 1, 2 and so on, or clearly wavelengths or the like."""
    first, *rest = ([row.cells[i] for i in numeric if i < len(row.cells)] for row in rows[:20])
    unnamed = not rows[0].cells[0].strip()
    numbers = [cell.strip() for cell in first if cell.strip()]
    if len(numbers) < 2 or not rest:
        return None
    ordered, apart = is_ordered(numbers), lies_apart(numbers, rest)
    if apart and ordered and len(numbers) >= 8:
        return rows[0]
    if len(numbers) > 2 and is_series(rest[0]):
        return None
    if numbers == [str(i) for i in range(len(numbers))]:
        fractions = all(re.search("[.,]", "".join(cells)) for cells in rest)
        if unnamed or len(numbers) >= (3 if fractions else 8):
            return rows[0]
        if fractions or len(numbers) >= 3:
            raise unsure(file, rows[0])
    alone = is_series(numbers) or (ordered and not any(map(is_ordered, rest)))
    if (alone and len(numbers) >= 6) or (apart and len(rest) >= 10 and len(set(numbers)) > 2):
        raise unsure(file, rows[0])
    return None


def _values(cells: Sequence[str]) -> np.ndarray:
    """Near enough to compare, whichever the decimal mark."""
    numbers = (parse_number(cell.replace(",", "."), ".") for cell in cells)
    return np.array(list(numbers), dtype=float)


def is_series(cells: Sequence[str]) -> bool:
    """Whether the numbers go up or down in even steps, as pixel numbers do."""
    values = _values(cells)
    if len(values) < 2 or not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    return bool(steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.1, atol=0))


def is_ordered(cells: Sequence[str]) -> bool:
    """Whether the numbers go up or down. Wavelengths step back where two detectors overlap."""
    with np.errstate(invalid="ignore"):
        steps = np.diff(_values(cells))
    return bool(len(steps) and max(np.mean(steps > 0), np.mean(steps < 0)) >= 0.95)


def lies_apart(cells: Sequence[str], others: Sequence[Sequence[str]]) -> bool:
    """Whether nearly all of the numbers are far outside the range of all the ``others``."""
    rest = _values([cell for row in others for cell in row[:: 1 + len(row) // 200]])
    if not len(rest := rest[np.isfinite(rest)]):
        return False
    values, margin = _values(cells), 3 * np.ptp(rest)
    is_far = (values < rest.min() - margin) | (values > rest.max() + margin)
    return bool(margin and is_far.mean() >= 0.9)


def unsure(file: object, row: Row) -> InputError:
    return InputError(
        f"{file}, row {row.line}: this could be the columns' names or a row of data. "
        f"Give --header {row.line} if it holds names, or --header 0 if the file has none."
    )
