"""The nodes of decision trees as an explicit map: a feature is 1 if a row reaches its node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from emfs_dask.model.base import ROW_STEP, ExplicitMap, steps
from emfs_dask.model.rule_cells import Cells

_COMPARED_AT_ONCE = 2**17  # values, which stay in the cache
_LEAST_LOOKED_UP = 4000  # rows, for which it pays to prepare

Wording = Callable[[int, float, bool], str]
"""From a column, a threshold and whether a value must lie above it, to that condition's name."""


class Layout(NamedTuple):
    """A forest, arranged for `RuleMap.reached`.

    Attributes
    ----------
    columns, thresholds : of the distinct splits, in the order of the columns
    forks : for each depth, (2, forks): the parents' slots, and their splits. The next slots go to
        the forks' lower sides, and then to their upper sides.
    slots : (nodes,), with the roots first
    """

    columns: np.ndarray
    thresholds: np.ndarray
    forks: list[np.ndarray]
    slots: np.ndarray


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
        needed, places = self.pruned(indices)
        if needed.n_features == self.n_features:  # a fitted model's map, with its layout cached
            needed = self
        bits = needed.reached(lifted)[needed.layout.slots[places]].view(np.uint8)
        return np.unpackbits(bits, axis=1, count=lifted.shape[1]).astype(lifted.dtype)

    def combine(self, lifted: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """As the base class. Many rows look up one sum of weights in each tree."""
        if lifted.shape[1] < _LEAST_LOOKED_UP:
            return super().combine(lifted, indices, weights)
        cells = Cells(self, indices)
        table = cells.spread(weights).astype(lifted.dtype)
        out = np.zeros((lifted.shape[1], weights.shape[1]), dtype=lifted.dtype)
        for some in steps(0, len(out), 16 * ROW_STEP):
            found = cells.of(lifted[:, some])
            for rows in steps(0, found.shape[1], ROW_STEP):
                for tree in found[:, rows]:
                    out[some][rows] += table.take(tree, axis=0)
        return out

    def reached(self, lifted: np.ndarray) -> np.ndarray:
        """(slots, words) uint64. A node's slot, in `layout`, has a bit set for each of its rows.

        Each distinct split is compared once, and parts its parent's rows in packed bits.
        """
        columns, thresholds, forks, _ = self.layout
        n_rows = lifted.shape[1]
        packed = np.zeros((len(columns), 8 * -(-n_rows // 64)), dtype=np.uint8)
        at_once = max(1, _COMPARED_AT_ONCE // max(1, n_rows))
        cuts = np.arange(0, len(columns), at_once)
        if n_rows >= _LEAST_LOOKED_UP:  # a column that is compared alone needs no copy
            cuts = np.union1d(cuts, np.flatnonzero(np.diff(columns)) + 1)
        for some in starmap(slice, pairwise([*cuts.tolist(), len(columns)])):
            own = columns[some]
            values = lifted[own[0]] if own[0] == own[-1] else lifted[own]
            packed[some, : -(-n_rows // 8)] = np.packbits(values > thresholds[some, None], axis=1)
        is_above, first = packed.view(np.uint64), len(self.levels[0])
        bits = np.empty((first + 2 * sum(f.shape[1] for f in forks), is_above.shape[1]), np.uint64)
        bits[:first] = ~np.uint64(0)
        for parents, splits in forks:
            below, above = np.split(bits[first : first + 2 * len(parents)], 2)
            for some in steps(0, len(parents), 8 * at_once):
                own = bits.take(parents[some], axis=0)
                np.bitwise_and(own, is_above.take(splits[some], axis=0), out=above[some])
                np.bitwise_xor(own, above[some], out=below[some])
            first += 2 * len(parents)
        return bits

    @cached_property
    def layout(self) -> Layout:
        keys = self.columns.astype(np.int64) << 32 | self.thresholds.view(np.uint32)
        _, examples, split_of = np.unique(keys, return_index=True, return_inverse=True)
        slots, forks, first = np.empty(self.n_features, dtype=np.intp), [], len(self.levels[0])
        slots[self.levels[0]] = np.arange(first)
        for level in self.levels[1:]:
            keys = slots[self.parents[level]] * len(examples) + split_of[level]
            distinct, fork_of = np.unique(keys, return_inverse=True)
            forks.append(np.array(divmod(distinct, len(examples))))
            slots[level] = first + fork_of + len(distinct) * self.above[level]
            first += 2 * len(distinct)
        return Layout(self.columns[examples], self.thresholds[examples], forks, slots)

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
