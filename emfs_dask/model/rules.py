"""The nodes of decision trees as an explicit map: a feature is 1 if a row reaches its node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from emfs_dask.model.base import ROW_STEP, ExplicitMap, steps

_COMPARED_AT_ONCE = 64

Wording = Callable[[int, float, bool], str]
"""From a column, a threshold and whether a value must lie above it, to that condition's name."""


class RuleMap(ExplicitMap):
    """Node i holds the rows of ``parents[i]`` that meet one more condition.

    The condition is ``x[columns[i]] > thresholds[i]`` if ``above[i]``, and else its opposite. A
    parent comes before its children, and a tree's nodes are consecutive. A root has the parent -1.

    Attributes
    ----------
    factors : (nodes,), by which selection multiplies a node's squared scores; None once pruned
    """

    def __init__(
        self,
        n_inputs: int,
        parents: np.ndarray,
        columns: np.ndarray,
        thresholds: np.ndarray,
        above: np.ndarray,
        factors: np.ndarray | None = None,
    ) -> None:
        self.lifted_width, self.n_features = n_inputs, len(parents)
        self.parents, self.columns = np.asarray(parents, np.int32), np.asarray(columns, np.int32)
        self.thresholds, self.above = np.asarray(thresholds, np.float32), above.astype(bool)
        self.factors = factors

    def state(self) -> dict[str, Any]:
        return {
            "kind": "rules",
            "n_inputs": self.lifted_width,
            "parents": self.parents,
            "columns": self.columns,
            "thresholds": self.thresholds,
            "above": self.above.astype(np.int8),
        }

    def pruned(self, indices: np.ndarray) -> tuple[RuleMap, np.ndarray]:
        kept = self._with_ancestors(indices)
        parents = np.where(self.parents[kept] < 0, -1, np.searchsorted(kept, self.parents[kept]))
        conditions = self.columns[kept], self.thresholds[kept], self.above[kept]
        return RuleMap(self.lifted_width, parents, *conditions), np.searchsorted(kept, indices)

    def names(self, indices: np.ndarray, input_names: Sequence[str]) -> list[str]:
        def wording(column: int, threshold: float, above: bool) -> str:
            return f"{input_names[column]}{'>' if above else '<='}{threshold:.4g}"

        return self.worded(indices, wording)

    def worded(self, indices: np.ndarray, wording: Wording) -> list[str]:
        """Each rule's conditions from the root down, less those that a later one implies."""
        names = []
        for node in indices.tolist():
            tightest: dict[tuple[int, bool], float] = {}
            while self.parents[node] >= 0:
                side = int(self.columns[node]), bool(self.above[node])
                tightest.setdefault(side, float(self.thresholds[node]))
                node = self.parents[node]
            conditions = [wording(c, value, above) for (c, above), value in tightest.items()]
            names.append(" & ".join(reversed(conditions)) or "1")
        return names

    def score_factors(self, features: slice | np.ndarray) -> np.ndarray | float:
        return 1.0 if self.factors is None else self.factors[features]

    @property
    def unselectable(self) -> np.ndarray:
        return super().unselectable if self.factors is None else np.flatnonzero(self.factors == 0)

    def lift(self, x: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(x.T)

    def pick(self, lifted: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Each node that is needed is compared once, and joined with its parent in packed bits."""
        needed, places = self.pruned(indices)
        n_rows = lifted.shape[1]
        bits = np.empty((needed.n_features, -(-n_rows // 8)), dtype=np.uint8)
        for some in steps(0, len(bits), _COMPARED_AT_ONCE):
            is_above = lifted[needed.columns[some]] > needed.thresholds[some, None]
            bits[some] = np.packbits(is_above, axis=1)
        bits[~needed.above] ^= 255
        bits[needed.parents < 0] = 255
        for level in needed.levels[1:]:
            bits[level] &= bits[needed.parents[level]]
        return np.unpackbits(bits[places], axis=1, count=n_rows).astype(lifted.dtype)

    def sums(
        self, lifted: np.ndarray, features: slice, weights: np.ndarray, bounds: np.ndarray
    ) -> np.ndarray:
        """As the base class. Rows are summed in their leaves, and leaves in their ancestors."""
        n_channels, n_weighted = weights.shape
        roots = self.levels[0]
        first, last = np.searchsorted(roots, [features.start, features.stop - 1], side="right") - 1
        start, stop = roots[first], np.append(roots, self.n_features)[last + 1]
        n_nodes, n_groups = stop - start, len(bounds) - 1
        out = np.zeros((n_channels + n_groups, n_nodes))
        for rows in steps(0, max(n_weighted, int(bounds[-1])), 4 * ROW_STEP):
            leaves = self._leaves(lifted[:, rows], roots[first : last + 1]) - start
            own = weights[:, rows]
            weighted = leaves[:, : own.shape[1]].ravel()
            for channel, values in enumerate(own):
                out[channel] += np.bincount(weighted, np.tile(values, len(leaves)), n_nodes)
            if n_groups:
                group = np.searchsorted(bounds, np.arange(rows.start, rows.stop), side="right") - 1
                counts = np.bincount((group * n_nodes + leaves).ravel(), None, n_groups * n_nodes)
                out[n_channels:] += counts.reshape(n_groups, n_nodes)
        by_node = np.ascontiguousarray(out.T)
        for level in reversed(self.levels[1:]):
            for side in (level[self.above[level]], level[~self.above[level]]):
                nodes = side[(side >= start) & (side < stop)]
                by_node[self.parents[nodes] - start] += by_node[nodes - start]
        return by_node[features.start - start : features.stop - start].T

    def _leaves(self, lifted: np.ndarray, roots: np.ndarray) -> np.ndarray:
        """(trees, rows): the leaf in which each row ends. The trees must be whole."""
        n_rows, values = lifted.shape[1], lifted.ravel()
        leaves = np.repeat(roots, n_rows)
        active, rows, nodes = np.arange(len(leaves)), np.tile(np.arange(n_rows), len(roots)), leaves
        children = self._children
        starts, thresholds = (
            self.columns[children[::2]] * np.intp(n_rows),
            self.thresholds[children[::2]],
        )
        while len(active):
            for _ in range(4):  # a step in a leaf is harmless, and cheaper than leaving it out
                is_above = values.take(starts.take(nodes) + rows) > thresholds.take(nodes)
                nodes = children.take(2 * nodes + is_above)
            leaves[active] = nodes
            going = np.flatnonzero(children.take(2 * nodes) != nodes)
            active, rows, nodes = active[going], rows[going], nodes[going]
        return leaves.reshape(len(roots), n_rows)

    @cached_property
    def _children(self) -> np.ndarray:
        """At 2 i and 2 i + 1, those of node i below and above its split. A leaf's are itself."""
        children = np.repeat(np.arange(self.n_features), 2)
        nodes = np.flatnonzero(self.parents >= 0)
        children[2 * self.parents[nodes] + self.above[nodes]] = nodes
        return children

    @cached_property
    def levels(self) -> list[np.ndarray]:
        """The nodes at each depth, roots first."""
        depths, ancestors = np.zeros(self.n_features, dtype=np.int16), self.parents
        while (has_more := ancestors >= 0).any():
            depths += has_more
            ancestors = np.where(has_more, self.parents[ancestors], -1)
        return np.split(np.argsort(depths, kind="stable"), np.cumsum(np.bincount(depths))[:-1])

    def _with_ancestors(self, indices: np.ndarray) -> np.ndarray:
        needed, nodes = np.zeros(self.n_features, dtype=bool), indices
        while len(nodes):
            needed[nodes] = True
            nodes = self.parents[nodes]
            nodes = nodes[(nodes >= 0) & ~needed[nodes]]
        return np.flatnonzero(needed)
