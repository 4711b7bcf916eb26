"""Guess what each column of a file holds, from its name and its first values."""

from __future__ import annotations

import re
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfs_dask.data.readers import ReadOptions
from emfs_dask.data.readers.cells import decimal_evidence, is_missing, parse_number
from emfs_dask.data.readers.formats import detect, open_file
from emfs_dask.data.readers.opened import Request
from emfs_dask.data.readers.suspects import numeric_preamble, suspicion, words_of
from emfs_dask.data.windows.layouts import Layout

_MOST_CELLS = 100_000
_MOST_ROWS = 2000
_NAMES = {
    "label": r"(.+ )?(label|activity|class|gt|target|gesture|exercise)( .+)?",
    "domain": r"(subject|user|person|participant|patient|domain)( (id|no|name))?",
    "trial": r"(trial|repetition|rep)( (id|no))?",
    "recording": r"(session|recording|take|device)( (id|no|name))?",
    "sensor": r"(sensor|channel|signal|variable|metric)( (id|name|type))?",
}
_TIME_NAME = re.compile(r"(.+ )?(time|timestamp|t|ts|epoch|seconds|elapsed|millis)( .+)?")
_UNIT_NAMES = {"ms": "ms|millis.*", "us": "us|µs|micros.*", "ns": "ns|nanos.*", "s": "s|sec.*"}


@dataclass
class Column:
    """A column's first ``cells``, and their ``numbers`` unless it holds text.

    ``role`` is the option that names it, without dashes, or "signal" if none does.
    """

    title: str
    cells: pd.Series
    numbers: np.ndarray | None
    unit: str | None = None
    role: str = "signal"
    reason: str | None = None


@dataclass(frozen=True)
class Preamble:
    """Numbers above the readings: the line below them, and the rate if they seem to give it."""

    first_row: int
    rate: float | None


def sample_columns(layout: Layout, options: ReadOptions) -> tuple[list[Column], Preamble | None]:
    """The file's columns, without any numeric preamble."""
    file, finder = layout.file, layout.finder
    with (
        open_file(file, Request(options, [file]), detect(file)) as table,
        closing(table.pieces([], [*finder.visible])) as pieces,
    ):
        piece = next((piece for piece in pieces if len(piece.rows)), None)
    if piece is None:
        return [], None
    n_rows = min(_MOST_ROWS, max(20, _MOST_CELLS // len(finder.visible)))
    columns = []
    for i in finder.visible:
        values = piece.side[i][:n_rows].to_pylist()
        cells = pd.Series(["" if value is None else str(value).strip() for value in values])
        mark = options.decimal or decimal_evidence(cells)[0] or "."
        numbers = [parse_number(cell, mark) for cell in cells]
        is_text = 2 * numbers.count(None) > sum(not is_missing(cell) for cell in cells)
        unit = next((row[i] for row in layout.table.units[::-1] if i < len(row)), None)
        parsed = None if is_text else np.array(numbers, dtype=float)
        columns.append(Column(finder.titles[i], cells, parsed, unit))
    numeric = [column.numbers for column in columns if column.numbers is not None]
    if not (numeric and (n_top := numeric_preamble(np.column_stack(numeric)))):
        return columns, None
    for column in columns:
        column.cells = column.cells[n_top:]
        column.numbers = None if column.numbers is None else column.numbers[n_top:]
    return columns, Preamble(int(piece.rows[n_top]), float(numeric[0][1]) if n_top > 1 else None)


def guess_time(columns: list[Column]) -> list[Column]:
    """The column of times, or those of dates and of times of day, or none."""
    for column in columns:
        if column.numbers is None and _mostly(column, r".*\d:\d\d"):
            dates = [c for c in columns if c.numbers is None and _mostly(c, r"(\d+[./-]){2}\d+$")]
            return [*dates[:1], column] if _mostly(column, r"\d+:\d\d") else [column]
        if column.numbers is not None and _is_clock(column, column is columns[0]):
            return [column]
    return []


def guess_time_unit(column: Column) -> str:
    """By its name, or else the unit that makes the times recent or the rate a usual one."""
    if column.numbers is None:
        return "s"
    for unit, names in _UNIT_NAMES.items():
        if re.search(rf"\b({names})$", column.unit or words_of(column.title)):
            return unit
    steps = np.diff(column.numbers)
    start, step = np.nanmin(column.numbers), np.median(steps[steps > 0]) if (steps > 0).any() else 0
    if 2e4 < start < 8e4 and step < 1e-4:
        return "days"
    for unit, each_second in {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}.items():
        if 1e9 < start / each_second < 2.2e9 and step / each_second > 1e-5:
            return unit
    return "s" if step <= 1 else "ms" if step < 1e3 else "us" if step < 1e6 else "ns"


def guess_roles(columns: list[Column], taken: set[str], *, readings: bool) -> None:
    """Give a role to each column that is no measurement. The roles ``taken`` are filled."""
    roles = _NAMES if readings else {role: _NAMES[role] for role in ("label", "domain")}
    free = [column for column in columns if column.role == "signal"]
    for role, names in roles.items():
        fitting = (c for c in free if c.role == "signal" and re.fullmatch(names, words_of(c.title)))
        if role not in taken and (column := next(fitting, None)):
            column.role, column.reason = role, "by its name"
            taken.add(role)
    if not readings and "label" not in taken and free and free[-1].title.lower() == "y":
        free[-1].role, free[-1].reason = "label", "by its name"
        taken.add("label")
    for column in (column for column in free[::-1] if column.role == "signal"):  # labels come last
        if column.numbers is not None:
            is_first = column is columns[0]
            if reason := suspicion(column.title, column.numbers, is_first, readings=readings):
                column.role, column.reason = "drop", reason
            elif readings and is_first and "domain" not in taken and _is_code(column):
                column.role, column.reason = "domain", "seldom changes"
        elif 2 * column.cells.nunique() > len(column.cells):
            column.role, column.reason = "drop", "holds text that seldom recurs"
        else:
            role = "drop" if readings else "categorical"
            alternates = (column.cells != column.cells.shift()).mean() > 0.9
            wanted = "sensor" if readings and alternates else "label"
            column.role, column.reason = role if wanted in taken else wanted, "holds text"
            taken.add(wanted)


def _is_code(column: Column) -> bool:
    """Whether the column holds whole numbers that stay for fifty rows or more, as ids do."""
    n_runs = (column.cells != column.cells.shift()).sum()
    return _mostly(column, r"\d+$") and 50 * n_runs <= len(column.cells)


def _mostly(column: Column, pattern: str) -> bool:
    return bool(column.cells.str.match(pattern).mean() > 0.5)


def _is_clock(column: Column, is_first: bool) -> bool:
    assert column.numbers is not None
    steps = np.diff(column.numbers)
    if not (steps > 0).any() or np.mean(steps < 0) > 0.1:
        return False
    reason = suspicion(column.title, column.numbers, is_first, readings=True)
    named = _TIME_NAME.fullmatch(words_of(column.title))
    return bool(named) or reason in ("runs like a clock", "rises in even steps")
