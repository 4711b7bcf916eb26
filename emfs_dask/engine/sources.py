"""The protocol of a feature source, and the source that computes the map as it goes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from emfs_dask.model.base import ExplicitMap, sum_tiles
from emfs_dask.model.rules import RuleMap
from emfs_dask.solvers.rule_sums import NodeSums


class Signals(NamedTuple):
    """What a scoring pass knows about the rows of one block."""

    first_row: int
    lifted: np.ndarray
    """(width, rows)"""
    labelled: np.ndarray
    weights: np.ndarray
    """(labelled rows, channels), such as residuals."""
    group: np.ndarray
    """(rows,), numbered so that the target's groups come last."""
    n_groups: int
    """0 asks for no group sums."""


class FeatureSource(Protocol):
    def arrange(self, signals: Signals) -> Any:
        """Whatever `sums` needs of a block, for any range of features."""

    def sums(self, arranged: Any, features: slice) -> np.ndarray:
        """Each feature's weighted sums and then its group sums: (channels + groups, features)."""


@dataclass(frozen=True)
class StreamedSource:
    map: ExplicitMap

    def arrange(self, signals: Signals) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sort the rows by group, so that a group is a range and the source rows come first."""
        order = np.argsort(signals.group, kind="stable")
        weights = signals.weights[np.argsort(signals.group[signals.labelled], kind="stable")]
        bounds = np.searchsorted(signals.group[order], np.arange(signals.n_groups + 1))
        return signals.lifted.take(order, axis=1), np.ascontiguousarray(weights.T), bounds

    def sums(self, arranged: tuple[np.ndarray, ...], features: slice) -> np.ndarray:
        lifted, weights, bounds = arranged
        return self.map.sums(lifted, features, weights, bounds)


@dataclass(frozen=True)
class ListedSource(StreamedSource):
    """Some of a map's features, numbered by their places in the list."""

    indices: np.ndarray

    def sums(self, arranged: tuple[np.ndarray, ...], features: slice) -> np.ndarray:
        lifted, weights, bounds = arranged
        return sum_tiles(self._tile, lifted, features, weights, bounds)

    def _tile(self, lifted: np.ndarray, places: slice) -> np.ndarray:
        return self.map.pick(lifted, self.indices[places])


@dataclass(frozen=True)
class RuleSource(StreamedSource):
    """A forest's nodes, summed through its leaves."""

    map: RuleMap
    _by_band: dict[tuple[int, int], NodeSums] = field(default_factory=dict)

    def sums(self, arranged: tuple[np.ndarray, ...], features: slice) -> np.ndarray:
        return self.nodes(features)(*arranged)

    def nodes(self, features: slice) -> NodeSums:
        band = features.start, features.stop
        if band not in self._by_band:
            self._by_band[band] = NodeSums(self.map, features)
        return self._by_band[band]


def streamed(feature_map: ExplicitMap) -> StreamedSource:
    if isinstance(feature_map, RuleMap):
        return RuleSource(feature_map)
    return StreamedSource(feature_map)
