"""Many rules as one small number for each tree.

The rules that a row meets in one tree lie on one path, so the deepest of them, the row's *cell*,
tells them all. Work on cells grows with the trees, and not with the rules.
"""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from emfs_dask.model.base import steps

if TYPE_CHECKING:
    from emfs_dask.model.rules import RuleMap

_PACKED_BYTES = 2**22


class Cells:
    """The cells are the listed rules and their trees' roots, in the order of their nodes.

    Attributes
    ----------
    of_rules : (rules,), each listed rule's cell
    parents : (cells,), the nearest cell above each, or -1
    bounds : (trees + 1,). Tree t has the cells ``bounds[t]:bounds[t + 1]``.
    """

    def __init__(self, rules: RuleMap, indices: np.ndarray) -> None:
        self._rules, places = rules.pruned(indices)
        roots, *levels = self._rules.levels
        nodes, above = np.union1d(places, roots), self._rules.parents
        cell = np.full(len(above), -1)
        cell[nodes] = np.arange(len(nodes))
        for level in levels:
            cell[level] = np.where(cell[level] < 0, cell[above[level]], cell[level])
        self.of_rules, self.bounds = cell[places], np.append(cell[roots], len(nodes))
        self.parents = np.where(above[nodes] < 0, -1, cell[above[nodes]])
        # Entering a node flips some bits of a row's number within its tree.
        number = cell - np.repeat(cell[roots], np.diff(roots, append=len(above)))
        flips = np.where(above < 0, 0, number ^ number[above])
        self._n_bits = int(number.max()).bit_length()
        slots = self._rules.layout.slots
        self._flipping = [
            [slots[first:end][flips[first:end] >> bit & 1 == 1] for bit in range(self._n_bits)]
            for first, end in pairwise([*roots, len(above)])
        ]

    def __len__(self) -> int:
        return len(self.parents)

    def of(self, lifted: np.ndarray) -> np.ndarray:
        """(trees, rows) int32: each row's cell in each tree."""
        n_trees, n_rows = len(self._flipping), lifted.shape[1]
        out = np.empty((n_trees, n_rows), dtype=np.int32)
        dtype = np.min_scalar_type(2**self._n_bits - 1)
        for rows in steps(0, n_rows, max(4096, 8 * _PACKED_BYTES // self._rules.n_features)):
            reached, length = self._rules.reached(lifted[:, rows]), rows.stop - rows.start
            numbers = np.zeros((n_trees, length), dtype=dtype)
            plane = np.empty((n_trees, reached.shape[1]), dtype=np.uint64)
            for bit in reversed(range(self._n_bits)):
                for words, nodes in zip(plane, self._flipping, strict=True):
                    np.bitwise_xor.reduce(reached.take(nodes[bit], axis=0), axis=0, out=words)
                numbers += numbers
                numbers |= np.unpackbits(plane.view(np.uint8), axis=1, count=length)
            out[:, rows] = numbers + self.bounds[:-1, None].astype(np.int32)
        return out

    def spread(self, weights: np.ndarray) -> np.ndarray:
        """(cells, outputs): the sum of the (rules, outputs) weights that a cell's rows meet."""
        own = np.zeros((len(self), weights.shape[1]))
        np.add.at(own, self.of_rules, weights)
        total, above = own.copy(), self.parents
        while (has_more := above >= 0).any():
            total[has_more] += own[above[has_more]]
            above = np.where(has_more, self.parents[above], -1)
        return total
