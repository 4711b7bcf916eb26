"""Sums of rules, from the cells of their trees. No rule's column is ever formed."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy import sparse

from emfs_dask.model.base import steps
from emfs_dask.model.rule_cells import Cells
from emfs_dask.model.rules import RuleMap

ROUTED_ROWS = 2**15
"""At a time. It bounds scratch memory."""


class NodeSums:
    """`ExplicitMap.sums` for a range of a forest's nodes: rows are summed in their leaves, and
    leaves in their ancestors."""

    def __init__(self, rules: RuleMap, features: slice) -> None:
        roots = np.append(rules.levels[0], rules.n_features)
        first, last = np.searchsorted(roots, [features.start, features.stop - 1], side="right") - 1
        self._rules, self._features = rules, features
        self._nodes = slice(roots[first], roots[last + 1])
        self._leaves = np.setdiff1d(np.r_[self._nodes], rules.parents)
        self.cells = Cells(rules, self._leaves)

    def __call__(self, lifted: np.ndarray, weights: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        cells = self.cells
        n_channels, n_weighted = weights.shape
        n_groups = len(bounds) - 1
        by_cell = np.zeros((len(cells), n_channels + n_groups))
        for rows in steps(0, max(n_weighted, int(bounds[-1])), ROUTED_ROWS):
            found, own = cells.of(lifted[:, rows]), weights[:, rows].T
            members = membership(found[:, : len(own)], len(cells))
            by_cell[:, :n_channels] += members.T @ np.ascontiguousarray(own, dtype=float)
            if n_groups:
                group = np.searchsorted(bounds, np.r_[rows], side="right") - 1
                pairs = (found * np.intp(n_groups) + group).ravel()
                counts = np.bincount(pairs, minlength=len(cells) * n_groups)
                by_cell[:, n_channels:] += counts.reshape(-1, n_groups)
        return self.by_node(by_cell).T

    def by_node(self, by_cell: np.ndarray) -> np.ndarray:
        """(features, channels), from the sums in each of `cells`."""
        rules, start, stop = self._rules, self._nodes.start, self._nodes.stop
        by_node = np.zeros((stop - start, by_cell.shape[1]))
        by_node[self._leaves - start] = by_cell[self.cells.of_rules]
        for level in reversed(rules.levels[1:]):
            for side in (level[rules.above[level]], level[~rules.above[level]]):
                nodes = side[(side >= start) & (side < stop)]
                by_node[rules.parents[nodes] - start] += by_node[nodes - start]
        return by_node[self._features.start - start : self._features.stop - start]

    def cell_scores(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(cells, outputs) float32: the sum of these rules' weights on the path to each leaf."""
        by_node = np.zeros((self._rules.n_features, weights.shape[1]), dtype=np.float32)
        by_node[indices] = weights
        for level in self._rules.levels[1:]:
            by_node[level] += by_node[self._rules.parents[level]]
        by_cell = np.zeros((len(self.cells), weights.shape[1]), dtype=np.float32)
        by_cell[self.cells.of_rules] = by_node[self._leaves]
        return by_cell


def count_pairs(
    cells: Cells, lifted: np.ndarray, outputs: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For each tree, the rows' weight in each pair of a cell of the trees up to it and one of its
    own. Last, each cell's weighted sums of the (rows, outputs) ``outputs``.

    A row adds to trees² / 2 counts, where a matrix product would take rules² / 2.
    """
    firsts, sizes = cells.bounds[:-1], np.diff(cells.bounds)
    pairs = [
        np.zeros(shape, dtype=np.float32) for shape in zip(cells.bounds[1:], sizes, strict=True)
    ]
    sums = np.zeros((len(cells), outputs.shape[1]))
    stride = int(sizes.max())
    for rows in steps(0, lifted.shape[1], ROUTED_ROWS):
        found, own = cells.of(lifted[:, rows]), weights[rows].astype(float)
        sums += membership(found, len(cells)).T @ (outputs[rows] * own[:, None])
        numbers = (found - firsts[:, None].astype(found.dtype)).astype(
            np.min_scalar_type(stride**2)
        )
        scaled, counted = numbers * numbers.dtype.type(stride), None if (own == 1).all() else own
        for tree, total in enumerate(pairs):
            for other, (first, size) in enumerate(zip(firsts[: tree + 1], sizes, strict=False)):
                counts = np.bincount(scaled[other] + numbers[tree], counted, size * stride)
                total[first : first + size] += counts.reshape(size, stride)[:, : sizes[tree]]
    return (*pairs, sums)


def rule_products(cells: Cells, counted: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
    """From `count_pairs`: the rules' Gram matrix, and their products with the outputs."""
    *pairs, sums = counted
    gram = np.empty((len(cells), len(cells)), dtype=np.float32)
    for (first, end), own in zip(pairwise(cells.bounds), pairs, strict=True):
        gram[:end, first:end], gram[first:end, :end] = own, own.T
    half, gram = _of_rules(cells, gram), gram[:, : len(cells.of_rules)]
    for some in steps(0, len(half), 64):  # a transposition is faster in pieces
        gram[:, some] = half[some].T
    return _of_rules(cells, gram), _of_rules(cells, sums.copy())


class CellMatrix:
    """The (rows, rules) matrix F of some rows in memory, held as their cells."""

    def __init__(self, cells: Cells, lifted: np.ndarray) -> None:
        self._cells, self._members = cells, membership(cells.of(lifted), len(cells), np.float32)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """F @ weights"""
        return self._members @ self._cells.spread(weights).astype(np.float32)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """F' @ values"""
        return _of_rules(self._cells, (self._members.T @ values).astype(float))


def _of_rules(cells: Cells, by_cell: np.ndarray) -> np.ndarray:
    """A rule holds the rows of its cell, and of all cells below. ``by_cell`` is overwritten."""
    for cell, parent in reversed(list(enumerate(cells.parents.tolist()))):
        if parent >= 0:
            by_cell[parent] += by_cell[cell]
    return by_cell[cells.of_rules]


def membership(found: np.ndarray, n_cells: int, dtype: type = float) -> sparse.csr_array:
    """The (rows, cells) indicator of the rows' (trees, rows) cells."""
    n_trees, n_rows = found.shape
    starts = n_trees * np.arange(n_rows + 1, dtype=np.int32)
    return sparse.csr_array(
        (np.ones(found.size, dtype), found.T.ravel(), starts), (n_rows, n_cells)
    )
