"""The explicit maps of the polynomial kernel and of the Gaussian kernel's Taylor series."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from emfs_dask.errors import PlanError
from emfs_dask.model import monomials
from emfs_dask.model.base import ROW_STEP, ExplicitMap, steps

_PICK_STEP = 32
_MOST_PREFIXES = 32
_PRODUCTS_PER_PICK = 30  # entries of a matrix product that take as long as forming one feature


class MonomialMap(ExplicitMap):
    """Monomials of degree at most ``len(degree_weights) - 1``.

    A monomial of degree k with exponents n_i is multiplied by sqrt(degree_weights[k] / prod n_i!)
    and by exp(-decay |x|^2). Use `polynomial` and `gaussian` to make one.
    """

    def __init__(self, n_inputs: int, degree_weights: Sequence[float], decay: float) -> None:
        self.n_inputs = n_inputs
        self.degree = len(degree_weights) - 1
        self.degree_weights = np.asarray(degree_weights, dtype=np.float64)
        self.decay = decay
        self.lifted_width = n_inputs + 1
        self.n_features = monomials.count_monomials(n_inputs, self.degree)
        if self.n_features >= 2**63:
            raise PlanError(
                f"Degree {self.degree} on {n_inputs:,} columns gives {self.n_features:,} features, "
                "more than a 64-bit index can number. Lower the degree."
            )

    @classmethod
    def polynomial(cls, n_inputs: int, degree: int, gamma: float, coef0: float) -> MonomialMap:
        """The map of (gamma <x, y> + coef0) ^ degree."""
        weights = [
            math.perm(degree, k) * gamma**k * coef0 ** (degree - k) for k in range(degree + 1)
        ]
        return cls(n_inputs, weights, 0.0)

    @classmethod
    def gaussian(cls, n_inputs: int, degree: int, sigma: float) -> MonomialMap:
        """The map of exp(-|x - y|^2 / 2 sigma^2), with exp(<x, y> / sigma^2) cut at ``degree``."""
        return cls(n_inputs, [sigma ** (-2 * k) for k in range(degree + 1)], 0.5 / sigma**2)

    def state(self) -> dict[str, Any]:
        return {
            "kind": "monomial",
            "n_inputs": self.n_inputs,
            "degree_weights": self.degree_weights.tolist(),
            "decay": self.decay,
        }

    def names(self, indices: np.ndarray, input_names: Sequence[str]) -> list[str]:
        columns = self.variables(indices).T.tolist()
        return [monomials.name_monomial(variables, input_names) for variables in columns]

    def variables(self, indices: np.ndarray) -> np.ndarray:
        return monomials.variables_of(indices, self.n_inputs, self.degree)

    def lift(self, x: np.ndarray) -> np.ndarray:
        lifted = np.ones((self.lifted_width, len(x)), dtype=x.dtype)
        for rows in steps(0, len(x), 256):  # a transposition is faster in pieces
            lifted[1:, rows] = x[rows].T
        if self.decay:
            # Every monomial has `degree` factors, so each factor carries one root of the decay.
            lifted *= np.exp(np.einsum("ij,ij->i", x, x) * (-self.decay / self.degree))
        return lifted

    def pick(self, lifted: np.ndarray, indices: np.ndarray) -> np.ndarray:
        variables = self.variables(indices)
        coefficients = self.coefficients(variables).astype(lifted.dtype)[:, None]
        lifted = np.ascontiguousarray(lifted)
        out = np.empty((len(indices), lifted.shape[1]), dtype=lifted.dtype)
        for some in steps(0, len(indices), _PICK_STEP):
            np.multiply(lifted[variables[0, some]], coefficients[some], out=out[some])
            for factor in variables[1:, some]:
                out[some] *= lifted[factor]
        return out

    def totals(self, lifted: np.ndarray, indices: np.ndarray) -> np.ndarray:
        if self.degree != 2 or self.n_features > _PRODUCTS_PER_PICK * len(indices):
            return super().totals(lifted, indices)
        moments, variables = np.zeros((self.lifted_width,) * 2), self.variables(indices)
        for rows in steps(0, lifted.shape[1], ROW_STEP):
            moments += lifted[:, rows] @ lifted[:, rows].T
        return moments[*variables] * self.coefficients(variables)

    def sums(
        self, lifted: np.ndarray, features: slice, weights: np.ndarray, bounds: np.ndarray
    ) -> np.ndarray:
        """As the base class, but by matrix products that never form the features.

        A feature is a *prefix* of degree - 1 variables times a last variable. Its weighted sum is
        (prefix * weights) @ last, so a run of prefixes and all last variables are one product.
        """
        n_channels, n_weighted = weights.shape
        if self.lifted_width < max(64, n_channels):  # forming the features is cheaper
            return super().sums(lifted, features, weights, bounds)
        variables = self.variables(np.arange(features.start, features.stop, dtype=np.int64))
        coefficients = self.coefficients(variables)
        out = np.empty((n_channels + len(bounds) - 1, len(coefficients)))
        at_once = max(1, min(-(-1024 // max(1, n_channels)), self.lifted_width // 16))
        for starts in self._runs(variables):
            prefixes = lifted[variables[:-1, starts[:-1]]].prod(axis=0)
            lowest = int(variables[-1, starts[:-1]].min())
            last = lifted[lowest:]
            sums = np.zeros((len(prefixes), len(out), len(last)))
            for rows in steps(0, n_weighted, 2 * ROW_STEP):
                for some in steps(0, len(prefixes), at_once):
                    skip = int(variables[-1, starts[some]].min()) - lowest
                    scaled = prefixes[some, None, rows] * weights[:, rows]
                    product = scaled.reshape(-1, scaled.shape[2]) @ last[skip:, rows].T
                    sums[some, :n_channels, skip:] += product.reshape(*scaled.shape[:2], -1)
            for channel, (first, end) in enumerate(pairwise(bounds), n_channels):
                for rows in steps(first, end, ROW_STEP):
                    sums[:, channel] += prefixes[:, rows] @ last[:, rows].T
            for prefix_sums, (first, end) in zip(sums, pairwise(starts), strict=True):
                skip = variables[-1, first] - lowest
                wanted = prefix_sums[:, skip : skip + end - first]
                np.multiply(wanted, coefficients[first:end], out=out[:, first:end])
        return out

    def _runs(self, variables: np.ndarray) -> Iterator[np.ndarray]:
        """Where each prefix starts in a range of features, in runs that end with a stop."""
        starts = np.flatnonzero(variables[-1, :-1] == self.n_inputs) + 1
        starts = np.concatenate([[0], starts, [variables.shape[1]]])
        for run in steps(0, len(starts) - 1, _MOST_PREFIXES):
            yield starts[run.start : run.stop + 1]

    def coefficients(self, variables: np.ndarray) -> np.ndarray:
        weights = self.degree_weights[np.count_nonzero(variables, axis=0)]
        return np.sqrt(weights / monomials.repeat_factorials(variables))
