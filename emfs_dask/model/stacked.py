"""Several maps side by side, which is the map of the sum of their kernels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emfs_dask.model.base import ExplicitMap


class StackedMap(ExplicitMap):
    def __init__(self, maps: Mapping[str, ExplicitMap]) -> None:
        self.maps = dict(maps)
        self.n_features = sum(part.n_features for part in maps.values())
        self.lifted_width = sum(part.lifted_width for part in maps.values())

    def state(self) -> dict[str, Any]:
        parts = [{"name": name, "map": part.state()} for name, part in self.maps.items()]
        return {"kind": "stacked", "parts": parts}

    def lift(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([part.lift(x) for part in self.maps.values()])

    def names(self, indices: np.ndarray, input_names: Sequence[str]) -> list[str]:
        names = np.empty(len(indices), dtype=object)
        for kernel, part, first, _ in self._parts():
            own = (indices >= first) & (indices < first + part.n_features)
            names[own] = [f"{kernel}:{n}" for n in part.names(indices[own] - first, input_names)]
        return list(names)

    def pick(self, lifted: np.ndarray, indices: np.ndarray) -> np.ndarray:
        out = np.empty((len(indices), lifted.shape[1]), dtype=lifted.dtype)
        for _, part, first, inputs in self._parts():
            own = (indices >= first) & (indices < first + part.n_features)
            out[own] = part.pick(lifted[inputs], indices[own] - first)
        return out

    def sums(
        self, lifted: np.ndarray, features: slice, weights: np.ndarray, bounds: np.ndarray
    ) -> np.ndarray:
        pieces = []
        for _, part, first, inputs in self._parts():
            own = slice(max(0, features.start - first), min(part.n_features, features.stop - first))
            if own.start < own.stop:
                pieces.append(part.sums(lifted[inputs], own, weights, bounds))
        return np.concatenate(pieces, axis=1)

    def _parts(self) -> Iterator[tuple[str, ExplicitMap, int, slice]]:
        """Each map with its name, its first feature and its rows of the lifted block."""
        feature = row = 0
        for name, part in self.maps.items():
            yield name, part, feature, slice(row, row + part.lifted_width)
            feature += part.n_features
            row += part.lifted_width
