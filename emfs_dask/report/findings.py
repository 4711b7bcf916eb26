"""What a fit found, in a size that does not grow with the rows."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emfs_dask.errors import InputError, StoreError
from emfs_dask.storage.location import Location
from emfs_dask.storage.run import Run

Section = dict[str, Any]
"""JSON values and small arrays. The user's text is only ever a value, never a key."""

MEASURES = {
    "marginal_distance": "Marginal distance",
    "conditional_distance": "Conditional distance",
    "changed_labels": "Pseudo-labels that changed",
    "n_active": "Features in use",
    "objective": "Objective",
}
"""What is kept of each round, with its title."""
_BINS = 30
MOST_SHIFT = 100.0
_LEAST_GUESSED_SIDE = 8
_ROW_AND_COLUMN = re.compile(
    r"(?:(?:pixel|pix|px|p)[_ .-]?(\d{1,4})[_ .,x-](\d{1,4})|r(\d{1,4})_?c(\d{1,4})"
    r"|(\d{1,4})x(\d{1,4}))",
    re.IGNORECASE,
)
_NUMBERED_PIXEL = re.compile(r"(?:pixel|pix|px)[_ .-]?(\d{1,9})", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Findings:
    """All that the plots and the page show. Get one from `examine` or `load_findings`.

    A section is None or empty where the fit has nothing for it. Classes and sources are numbered
    by their place in ``classes`` and ``sources``. ``storage/README.md`` specifies the sections.
    Of a regression with several outputs, `of_output` gives the findings to plot for one.
    """

    about: Section
    classes: list[Section]
    sources: list[Section]
    points: Section
    rounds: list[Section] = field(default_factory=list)
    features: Section | None = None
    columns: Section | None = None
    confidence: Section | None = None
    changes: Section | None = None
    score: Section | None = None
    outputs: Section | None = None
    verdict: Section | None = None
    importance: Section | None = None
    timeline: Section | None = None
    correction: Section | None = None
    by_output: list[Section] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Findings of a fitted {self.about['estimator']}>"

    @property
    def class_names(self) -> list[str]:
        return [entry["name"] for entry in self.classes]

    @property
    def is_regression(self) -> bool:
        return not self.classes

    @property
    def has_target(self) -> bool:
        return bool(self.about["target_rows"])

    @property
    def has_landmarks(self) -> bool:
        return "landmarks" in self.sources[0]

    def of_output(self, output: int | str) -> Findings:
        """With the predictions and errors of one output, by its name or its place from 0."""
        names = [own["name"] for own in self.by_output]
        if output not in (*names, *range(len(names))):
            raise InputError(f"There is no output {output!r} among the several outputs {names}.")
        own = dict(self.by_output[names.index(output) if isinstance(output, str) else output])
        return replace(self, about=self.about | {"output": own.pop("name")}, by_output=[], **own)

    @property
    def each_output(self) -> list[Findings]:
        """The findings of each of several outputs, or else only these."""
        return [*map(self.of_output, range(len(self.by_output)))] or [self]

    def need(self, section: str) -> Any:
        """The section, or an error that says what a fit needs in order to have it."""
        if self.by_output and section in self.by_output[0]:
            raise InputError("This plot shows one output. Give it findings.of_output(name).")
        if not (content := getattr(self, section)):
            raise InputError(f"There is nothing to plot: that needs {_NEEDS[section]}.")
        return content


_NEEDS = {
    "classes": "a classifier",
    "outputs": "a regressor",
    "rounds": "an EMFS fit",
    "features": "an EMFS fit that selected features",
    "columns": "a target",
    "importance": "a new fit, on at least 10 rows",
    "confidence": "a classifier with a target",
    "changes": "a fit that adapted to a target, by the default algorithm",
    "score": "a target with labels",
    "timeline": "a command's run on recordings, with a target",
}


def load_findings(
    run: str | os.PathLike[str] | Location, *, storage_options: Mapping[str, Any] | None = None
) -> Findings:
    """The findings that a command kept in the run's folder or URL. The inputs are not needed."""
    location = Location.parse(run, storage_options)
    try:
        return Findings(**Run(location).read_summary())
    except TypeError as error:
        raise StoreError(f"The summary in {location} is damaged ({error}).") from error


# Figures that follow from the sections


def histogram_edges(values: np.ndarray) -> np.ndarray:
    """They span the middle 99%, so that one far value does not squeeze the rest into one bin."""
    low, high = np.quantile(values, [0.005, 0.995])
    margin = max((high - low) / _BINS, 1e-12 * abs(high)) if high > low else 0.5
    return np.linspace(low - margin, high + margin, _BINS + 1)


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
    varying[columns.get("absent", [])] = False
    return float((gaps[varying] / variances[varying]).mean()) if varying.any() else 0.0


def by_side(columns: Section) -> dict[str, np.ndarray]:
    """The (2, columns) means and deviations of the "source", the "target" and any "corrected"."""
    source, target = np.stack([columns["means"], columns["deviations"]], axis=1)
    corrected = {"corrected": columns["corrected"]} if "corrected" in columns else {}
    return {"source": source, "target": target} | corrected


def most_shifted(columns: Section, most: int) -> list[Section]:
    """A record for each column that the target has, from the one that shifted most."""
    (shifts, units), sides = column_shifts(columns), by_side(columns)
    order = np.argsort(-shifts, kind="stable")
    left = np.hypot(*(sides.get("corrected", sides["target"]) - sides["source"])) / units
    return [
        {"name": columns["names"][i] if columns["names"] else f"x{i}"}
        | {"shift": float(shifts[i]), "shift_after": float(left[i]), "unit": float(units[i])}
        | {f"{side}_mean": float(own[0, i]) for side, own in sides.items()}
        | {f"{side}_deviation": float(own[1, i]) for side, own in sides.items()}
        for i in order[~np.isin(order, columns.get("absent", []))][:most]
    ]


def ranked_columns(importance: Section | None, most: int) -> list[Section]:
    """A record for each input column. First come those that both matter and have shifted."""
    if importance is None:
        return []
    shares, shifts = importance["shares"], importance["shifts"]
    exposures = shares if shifts is None else shares * shifts
    return [
        {
            "name": importance["names"][i],
            "importance": float(shares[i]),
            "shift": None if shifts is None else float(shifts[i]),
            "exposure": None if shifts is None else float(exposures[i]),
        }
        for i in np.argsort(-exposures, kind="stable")[:most]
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
