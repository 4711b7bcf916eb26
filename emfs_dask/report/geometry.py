"""Where the domains lie: their rows in a plane, and each column's shift."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from emfs_dask.errors import InputError
from emfs_dask.report.findings import Section

_BINS = 30
MOST_SHIFT = 100.0
_LEAST_GUESSED_SIDE = 8
_ROW_AND_COLUMN = re.compile(
    r"(?:(?:pixel|pix|px|p)[_ .-]?(\d{1,4})[_ .,x-](\d{1,4})|r(\d{1,4})_?c(\d{1,4})"
    r"|(\d{1,4})x(\d{1,4}))",
    re.IGNORECASE,
)
_NUMBERED_PIXEL = re.compile(r"(?:pixel|pix|px)[_ .-]?(\d{1,9})", re.IGNORECASE)


def project(values: np.ndarray, *, standardize: bool) -> Section:
    """The rows on their first two principal axes, and each axis's share of the variance."""
    from sklearn.utils.extmath import randomized_svd  # the plots need no scikit-learn

    dtype = np.float64 if standardize else values.dtype  # columns may be too large to square
    centred = values - values.mean(axis=0, dtype=np.float64).astype(dtype)
    if standardize:
        deviations = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
        centred /= np.where(deviations > 0, deviations, 1)
    plane, shares = np.zeros((len(values), 2), dtype=np.float32), np.zeros(2)
    if total := np.vdot(centred, centred):
        left, lengths, _ = randomized_svd(centred, min(2, *centred.shape), random_state=0)
        plane[:, : len(lengths)] = left * lengths * math.sqrt(len(values) / total)
        shares[: len(lengths)] = lengths**2 / total
    return {"xy": plane, "variance": shares.tolist()}


def histogram_edges(values: np.ndarray) -> np.ndarray:
    """They span the middle 99%, so that one far value does not squeeze the rest into one bin."""
    low, high = np.quantile(values, [0.005, 0.995])
    margin = max((high - low) / _BINS, 1e-12 * abs(high)) if high > low else 0.5
    return np.linspace(low - margin, high + margin, _BINS + 1)


def describe_columns(
    source: np.ndarray, target: np.ndarray, names: list[str] | None, weights: Any = 1.0
) -> Section:
    """``weights`` are those of the source's rows."""
    from emfs_dask.engine.census import Moments  # the plots need no engine

    sides = [
        Moments.of(source, np.broadcast_to(weights, len(source))),
        Moments.of(target, np.ones(len(target))),
    ]
    return {
        "names": names,
        "means": np.array([side.mean for side in sides]),
        "deviations": np.array([side.deviation for side in sides]),
    }


def column_shifts(columns: Section) -> tuple[np.ndarray, np.ndarray]:
    """Each column's shift, and its unit: the column's standard deviation within a domain.

    The shift is the Wasserstein distance between the two domains' normal curves, so a change of
    spread counts like a change of mean. It stops at `MOST_SHIFT`, for columns that are constant.
    """
    means, deviations = columns["means"], columns["deviations"]
    distance = np.hypot(means[1] - means[0], deviations[1] - deviations[0])
    unit = np.maximum(np.sqrt(np.square(deviations).mean(axis=0)), distance / MOST_SHIFT)
    unit = np.where(unit > 0, unit, 1.0)
    return distance / unit, unit


def marginal_distance(columns: Section) -> float:
    """The distance that ``history_`` records, on the standardised input columns."""
    gaps = np.square(columns["means"][1] - columns["means"][0])
    variances = np.square(columns["deviations"]).mean(axis=0) + gaps / 4
    varying = variances > 0
    return float((gaps[varying] / variances[varying]).mean()) if varying.any() else 0.0


def most_shifted(columns: Section, most: int) -> list[Section]:
    """A record for each column, from the one that shifted most."""
    shifts, units = column_shifts(columns)
    return [
        {
            "name": columns["names"][i] if columns["names"] else f"x{i}",
            "shift": float(shifts[i]),
            "unit": float(units[i]),
            "source_mean": float(columns["means"][0, i]),
            "source_deviation": float(columns["deviations"][0, i]),
            "target_mean": float(columns["means"][1, i]),
            "target_deviation": float(columns["deviations"][1, i]),
        }
        for i in np.argsort(-shifts, kind="stable")[:most]
    ]


def pixel_grid(columns: Section, shape: tuple[int, int] | None = None) -> np.ndarray | None:
    """(height, width) column numbers, or None if the columns do not seem to form an image.

    Of a sparse table only the kept columns are described. The other pixels have the number -1.
    """
    count, names = columns.get("n_inputs", columns["means"].shape[1]), columns["names"]
    if shape is not None:
        if min(shape) < 1 or math.prod(shape) != count:
            raise InputError(
                f"An image of {shape[0]}x{shape[1]} has {math.prod(shape):,} pixels, but the data "
                f"have {count:,} columns."
            )
        kept, numbers = columns.get("kept", np.arange(count)), np.full(count, -1)
        numbers[kept] = np.arange(len(kept))
        return numbers.reshape(shape)
    side = math.isqrt(count)
    if names is None:
        is_square = side**2 == count and side >= _LEAST_GUESSED_SIDE
        return np.arange(count).reshape(side, side) if is_square else None
    if (found := _numbers_in(names, _NUMBERED_PIXEL)) is not None:
        is_square = side**2 == count == len(names) and side > 1
        return np.argsort(found[:, 0]).reshape(side, side) if is_square else None
    if (places := _numbers_in(names, _ROW_AND_COLUMN)) is None:
        return None
    places -= places.min(axis=0)
    height, width = places.max(axis=0) + 1
    if min(height, width) < 2 or not height * width == count == len(np.unique(places, axis=0)):
        return None
    return np.lexsort(places.T[::-1]).reshape(height, width)


def _numbers_in(names: Sequence[str], pattern: re.Pattern[str]) -> np.ndarray | None:
    matches = [match for name in names if (match := pattern.fullmatch(name))]
    if len(matches) < len(names):
        return None
    return np.array([[int(group) for group in match.groups() if group] for match in matches])
