"""Taking an input that has other columns than the source: fewer, on another grid, or bridged."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from emfs_dask.errors import InputError
from emfs_dask.model.categories import category_places
from emfs_dask.model.schema import Schema

MATCHINGS = ("same", "shared", "interpolate")
"""The settings of ``columns``."""
OTHER_COLUMNS = (
    'A fit or adapt_to can use the columns that a target has (columns="shared"), resample those '
    'that are named by numbers (columns="interpolate"), or bridge wholly other ones (standards). '
    "`emfs fit` and `emfs adapt` have --columns and --standards."
)
_MOST_LISTED = 8
_WIDEST_STEP = 4  # in steps beside it. A wider one is a band that was left out.


@dataclass(frozen=True)
class Layout:
    """The input's columns are read in this order: those that the ``source`` has, and then others.

    Attributes
    ----------
    matched : the positions of the former in the source
    others : the names of the latter, or their number if they are matched by position
    convert, converted : what makes source columns of the others, and those columns' positions
    """

    source: Schema
    matched: Sequence[int]
    others: Sequence[str] | int = ()
    convert: Callable[[np.ndarray], np.ndarray] | None = None
    converted: Sequence[int] = ()

    @cached_property
    def absent(self) -> list[int]:
        return sorted({*range(self.source.n_columns)} - {*self.matched, *self.converted})

    @cached_property
    def schema(self) -> Schema:
        """Of the columns to read."""
        if isinstance(self.others, int):
            return Schema(self.others)
        source, places = self.source, list(enumerate(self.matched))
        names = [*(str(source.titles[column]) for column in self.matched), *self.others]
        categories = {
            new: source.categories[old] for new, old in places if old in source.categories
        }
        dates = {new: source.dates[old] for new, old in places if old in source.dates}
        return Schema(len(names), names, categories, dates=dates)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The source's columns, of which the absent ones are empty."""
        out, n_matched = np.full((len(x), self.source.n_columns), np.nan), len(self.matched)
        for column in self.source.categories.keys() & self.absent:
            values = self.source.categories[column]
            out[:, column] = category_places([], values, len(values))[-1]
        out[:, list(self.matched)] = x[:, :n_matched]
        if self.convert:
            out[:, list(self.converted)] = self.convert(x[:, n_matched:].astype(float))
        return out


def find_layout(given: Sequence[str] | int, schema: Schema, name: str) -> Layout | None:
    """For an input with these names, or so many columns. None if it is to be read as the source."""
    if schema.bridge and (layout := _bridged(given, schema, name)):
        require_columns(layout.absent, schema, name)
        return layout
    if isinstance(given, int):
        return None
    has, wanted = set(given), [*map(str, schema.titles)]
    is_named = schema.names or (schema.numbered and all(map(str.isdecimal, has)))
    if not is_named or has.issuperset(wanted):
        return None
    layout = Layout(schema, [column for column, title in enumerate(wanted) if title in has])
    if schema.columns == "interpolate":
        layout = _interpolated(given, schema, name) or layout
    require_columns(layout.absent, schema, name)
    return layout


def require_columns(absent: Sequence[int], schema: Schema, name: str) -> None:
    """Refuse an input without these columns, unless the model for its rows does without them."""
    is_blank = len(absent) == schema.n_columns
    if needed := absent if is_blank else sorted({*absent} - {*schema.optional}):
        advice = OTHER_COLUMNS
        if schema.columns == "shared" and not is_blank:
            advice = (
                "The model for these rows uses them. Name the rows' target, or add them as one "
                "with adapt_to (emfs adapt on the command line)."
            )
        elif schema.columns == "interpolate":
            advice = "Only columns whose names are plain numbers, such as 900, are interpolated."
        shown = listed(schema.titles[column] for column in needed)
        raise InputError(f"{name} lacks {len(needed)} of the source's columns: {shown}. {advice}")


def listed(titles: Iterable[object]) -> str:
    """The first few."""
    shown = [*map(repr, islice(titles, _MOST_LISTED + 1))]
    return ", ".join(shown[:_MOST_LISTED]) + " and more" * (len(shown) > _MOST_LISTED)


def _bridged(given: Sequence[str] | int, schema: Schema, name: str) -> Layout | None:
    bridge, names = schema.bridge, schema.names or []
    assert bridge is not None
    has = set() if isinstance(given, int) else set(given)
    if names and has.issuperset(names[column] for column in bridge.columns):
        return None
    convert = partial(_whole_rows, bridge) if schema.missing in ("error", "drop") else bridge
    if has and bridge.names:
        beside = [
            c for c in sorted([*schema.categories, *schema.dates]) if names and names[c] in has
        ]
        if lacked := [title for title in bridge.names if title not in has]:
            raise InputError(
                f"{name} lacks {len(lacked):,} of the columns that its standards have: "
                f"{listed(lacked)}."
            )
        return Layout(schema, beside, bridge.names, convert, bridge.columns)
    width = given if isinstance(given, int) else len(given)
    return (
        Layout(schema, [], width, convert, bridge.columns) if width == len(bridge.centre) else None
    )


def _whole_rows(convert: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(x).all(axis=1, keepdims=True), convert(x), np.nan)


# Interpolation


def grid_of(names: Sequence[object]) -> dict[int, float]:
    """The names that are numbers, such as wavelengths, by their positions."""
    found = {}
    for place, name in enumerate(names):
        try:
            number = float(str(name).replace(",", ".").replace("_", " "))
        except ValueError:
            continue
        if math.isfinite(number):
            found[place] = number
    return found


def _interpolated(given: Sequence[str], schema: Schema, name: str) -> Layout | None:
    """Linearly. A channel stands for half a step on each side, so the last one reaches that far."""
    wanted, numeric, has = schema.names or [], set(schema.numeric.tolist()), set(given)
    ours = {column: at for column, at in grid_of(wanted).items() if column in numeric}
    theirs = sorted((at, given[place]) for place, at in grid_of(given).items())
    if len(theirs) < 2 or has.issuperset(wanted[column] for column in ours):
        return None
    grid, points = np.array([at for at, _ in theirs]), np.array(list(ours.values()))
    steps = np.diff(grid)
    if not steps.all():
        raise InputError(f"{name} has two columns at {grid[steps.argmin()]:g}. Drop one.")
    left = (np.searchsorted(grid, points, side="right") - 1).clip(0, len(steps) - 1)
    weights = (points - grid[left]) / steps[left]
    is_beyond = np.abs(weights - 0.5) > 1 + 1e-6
    beside = np.maximum(np.r_[0, steps[:-1]], np.r_[steps[1:], 0])
    around = np.median(sliding_window_view(np.pad(steps, 2, mode="reflect"), 5), axis=1)
    beside = np.minimum(beside, around)  # one channel may be left between two missing bands
    is_hole = (steps > _WIDEST_STEP * beside) & (beside > 0)
    is_hidden = is_hole[left] & (weights > 0) & (weights < 1)
    if is_beyond.any() or is_hidden.any():
        lost = [wanted[c] for c, out in zip(ours, is_beyond | is_hidden, strict=True) if out]
        low = grid[left[is_hidden.argmax()]]
        hole = (
            f", with nothing between {low:g} and {grid[grid > low][0]:g}" if is_hidden.any() else ""
        )
        raise InputError(
            f"The columns of {name} run from {grid[0]:g} to {grid[-1]:g}{hole}, so it would take "
            f"extrapolation to give {len(lost):,} of the source's: {', '.join(lost[:10])}"
            f"{' and more' * (len(lost) > 10)}. Fit without those."
        )
    right = np.where(weights > 0, left + 1, left)  # so that a gap spreads no further than it must
    convert = partial(_between, np.where(weights < 1, left, right), right, weights.clip(0, 1))
    matched = [c for c, title in enumerate(wanted) if c not in ours and title in has]
    return Layout(schema, matched, [title for _, title in theirs], convert, list(ours))


def _between(left: np.ndarray, right: np.ndarray, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return x[:, left] + weights * (x[:, right] - x[:, left])
