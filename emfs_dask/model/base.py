"""What every explicit map can do with one block of rows.

A block is first *lifted* to the map's working form, with rows along the last axis, so that one
feature of all rows is contiguous. Everything else is computed from the lifted block, in its dtype.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

ROW_STEP = 2000
"""Rows mapped at a time. It bounds scratch memory, and the length of any float32 sum."""
_FEATURE_STEP = 256


def steps(start: int, stop: int, step: int) -> Iterator[slice]:
    for first in range(start, stop, step):
        yield slice(first, min(first + step, stop))


class ExplicitMap(ABC):
    """A map whose inner products equal or approximate a kernel."""

    n_features: int
    lifted_width: int

    @abstractmethod
    def lift(self, x: np.ndarray) -> np.ndarray:
        """(rows, inputs) to (lifted_width, rows)."""

    @abstractmethod
    def pick(self, lifted: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """The features with these int64 indices, as (features, rows)."""

    @abstractmethod
    def names(self, indices: np.ndarray, input_names: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Numbers and arrays from which `model.catalog.restore_map` rebuilds the map."""

    def pruned(self, indices: np.ndarray) -> tuple[ExplicitMap, np.ndarray]:
        """The least of the map that gives these features, and their indices in it."""
        return self, indices

    def score_factors(self, features: slice | np.ndarray) -> np.ndarray | float:
        """What selection multiplies these features' squared scores by."""
        return 1.0

    @property
    def unselectable(self) -> np.ndarray:
        """The indices of the features that only repeat others."""
        return np.zeros(0, dtype=np.int64)

    def tile(self, lifted: np.ndarray, features: slice) -> np.ndarray:
        """A range of features, as (features, rows)."""
        return self.pick(lifted, np.arange(features.start, features.stop, dtype=np.int64))

    def transform(self, x: np.ndarray, indices: np.ndarray | None = None) -> np.ndarray:
        """All features, or the given ones, as (rows, features)."""
        lifted = self.lift(x)
        if indices is None:
            return self.tile(lifted, slice(0, self.n_features)).T
        return self.pick(lifted, indices).T

    def combine(self, lifted: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(rows, outputs): these features times their (features, outputs) weights."""
        out = np.empty((lifted.shape[1], weights.shape[1]), dtype=lifted.dtype)
        weights = weights.astype(lifted.dtype)
        for rows in steps(0, len(out), ROW_STEP):
            out[rows] = self.pick(lifted[:, rows], indices).T @ weights
        return out

    def totals(self, lifted: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """These features' sums over the rows, as float64."""
        pieces = steps(0, lifted.shape[1], ROW_STEP)
        return np.sum([self.pick(lifted[:, r], indices).sum(axis=1) for r in pieces], 0, float)

    def sums(
        self, lifted: np.ndarray, features: slice, weights: np.ndarray, bounds: np.ndarray
    ) -> np.ndarray:
        """Weighted sums and group sums of a range of features, without keeping the features.

        Parameters
        ----------
        weights : (channels, leading rows). Later rows have no weight.
        bounds : (groups + 1,). Group ``g`` is the rows ``bounds[g]:bounds[g + 1]``, and the groups
            cover all rows. ``[0]`` asks for no group sums.

        Returns
        -------
        (channels + groups, features) float64
        """
        return sum_tiles(self.tile, lifted, features, weights, bounds)


def sum_tiles(
    tile_of: Callable[[np.ndarray, slice], np.ndarray],
    lifted: np.ndarray,
    features: slice,
    weights: np.ndarray,
    bounds: np.ndarray,
) -> np.ndarray:
    """`ExplicitMap.sums`, by forming the features a small tile at a time."""
    n_channels, n_weighted = weights.shape
    out = np.zeros((n_channels + len(bounds) - 1, features.stop - features.start))
    for rows in steps(0, max(n_weighted, int(bounds[-1])), ROW_STEP):
        part = np.ascontiguousarray(lifted[:, rows])
        part_weights = weights[:, rows]
        edges = np.clip(bounds, rows.start, rows.stop) - rows.start
        present = np.flatnonzero(np.diff(edges))
        for some in steps(features.start, features.stop, _FEATURE_STEP):
            tile = tile_of(part, some)
            place = slice(some.start - features.start, some.stop - features.start)
            out[:n_channels, place] += part_weights @ tile[:, : part_weights.shape[1]].T
            if len(present):
                totals = np.add.reduceat(tile, edges[present], axis=1)
                out[n_channels + present, place] += totals.T
    return out
