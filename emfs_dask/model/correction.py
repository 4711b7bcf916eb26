"""Batch correction: the map that takes one domain's columns to the source's units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Correction:
    """A rising, piecewise linear map of each of some encoded columns. No class enters into it.

    Attributes
    ----------
    columns : their positions. All others stay as they are.
    knots : (2, knots, columns): rising values in the domain, and what each becomes. Beyond them the
        map goes on with the slope between the first and the last.
    never_negative : those of the ``columns`` that it does not take below 0
    held_back : why a shift was left in the rows
    """

    columns: Sequence[int] = ()
    knots: np.ndarray = field(default_factory=lambda: np.zeros((2, 2, 0)))
    never_negative: Sequence[int] = ()
    held_back: str | None = None

    @classmethod
    def linear(cls, columns: np.ndarray, ends: np.ndarray, moved: np.ndarray) -> Correction:
        """From two encoded rows and what they become, for the columns of a mask."""
        knots = np.array([ends, moved], dtype=float)[:, :, columns]
        return cls(np.flatnonzero(columns).tolist(), knots)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Of (rows, encoded columns), of which the numeric ones suffice. A gap stays."""
        out, floored = x.copy(order="F"), set(self.never_negative)
        for column, (given, moved) in zip(self.columns, self.knots.transpose(2, 0, 1), strict=True):
            values, span = x[:, column], given[-1] - given[0]
            beyond = values - values.clip(given[0], given[-1])
            slope = (moved[-1] - moved[0]) / span if span and moved[-1] != moved[0] else 1
            out[:, column] = np.interp(values, given, moved) + slope * beyond
            if column in floored:
                np.maximum(out[:, column], 0, out=out[:, column], where=np.isfinite(values))
        return out

    def state(self) -> dict[str, Any]:
        return vars(self) if self.columns else {"held_back": self.held_back}
