"""The Gram matrix of all products of two variables, from the distinct moments of degree 4.

The entry for the products a*b and c*d is the sum of a*b*c*d, whichever way the four are paired.
So only the sorted pairing, a <= b <= c <= d, is computed: a third of the matrix's upper half.
For a run of values of b, that is one matrix product of the pairs that end in the run with the
pairs that start in it or later.
"""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise

import numpy as np

from emfs_dask.model.base import steps

_ROWS = 1024
_LEAST_PAIRS = 80
"""In a run. Fewer make thin, slow products, and more compute too many moments twice."""


class QuarticMoments:
    """Pairs of ``width`` variables are numbered in lexicographic order, as monomials are."""

    def __init__(self, width: int, n_outputs: int) -> None:
        self.width, self.n_outputs = width, n_outputs
        variables = np.arange(width + 1)
        self._ending_before = variables * (variables + 1) // 2
        self._starting_before = self._ending_before[-1] - self._ending_before[::-1]
        self.n_pairs = int(self._ending_before[-1])

    @cached_property
    def _runs(self) -> list[tuple[int, int]]:
        cuts = [self.width]
        for b in reversed(range(self.width)):
            if b == 0 or self._ending_before[cuts[-1]] - self._ending_before[b] >= _LEAST_PAIRS:
                cuts.append(b)
        return list(pairwise(reversed(cuts)))

    def sums(
        self, x: np.ndarray, outputs: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """For each run, the weighted products of its pairs with the later pairs and the outputs.

        ``x`` is (width, rows), and ``outputs`` is (rows, outputs).
        """
        ending, starting = self._ending_before, self._starting_before
        n_right = self.n_pairs + self.n_outputs
        shapes = [(ending[last] - ending[b], n_right - starting[b]) for b, last in self._runs]
        sums = tuple(np.zeros(shape) for shape in shapes)
        all_left = np.empty((max(shapes)[0], _ROWS), dtype=x.dtype)
        all_right = np.empty((n_right, _ROWS), dtype=x.dtype)
        for rows in steps(0, x.shape[1], _ROWS):
            part = np.ascontiguousarray(x[:, rows])
            weighted = part * weights[rows]
            left, right = all_left[:, : part.shape[1]], all_right[:, : part.shape[1]]
            right[self.n_pairs :] = outputs[rows].T
            # The last run goes first, so that the pairs just formed are still in the cache.
            for (first, last), total in zip(self._runs[::-1], sums[::-1], strict=True):
                for b in range(first, last):
                    np.multiply(part[b:], part[b], out=right[starting[b] : starting[b + 1]])
                    own = left[ending[b] - ending[first] :][: b + 1]
                    np.multiply(weighted[: b + 1], part[b], out=own)
                total += left[: len(total)] @ right[starting[first] :].T
        return sums

    def expand(self, sums: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The (pairs, pairs) Gram matrix, and the (pairs, outputs) products with the outputs."""
        ending, starting = self._ending_before, self._starting_before
        moments = np.empty((self.n_pairs, self.n_pairs + self.n_outputs))
        for (first, last), total in zip(self._runs, sums, strict=True):
            moments[ending[first] : ending[last], starting[first] :] = total
        low, high = np.triu_indices(self.width)
        gram = np.empty((self.n_pairs, self.n_pairs))
        for some in steps(0, self.n_pairs, 64):
            a, d = np.minimum(low[some, None], low), np.maximum(high[some, None], high)
            inner = np.maximum(low[some, None], low), np.minimum(high[some, None], high)
            b, c = np.minimum(*inner), np.maximum(*inner)
            gram[some] = moments[ending[b] + a, starting[c] + d - c]
        return gram, moments[ending[high] + low, self.n_pairs :]
