"""Numbering the monomials of degree at most d with 64-bit indices.

Variable 0 is the constant 1, and variable i is input column i - 1. A monomial is then a sorted
tuple of exactly d variables, and its index is the tuple's place in lexicographic order. That is
also the order of scikit-learn's ``PolynomialFeatures``.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np


def count_monomials(n_inputs: int, degree: int) -> int:
    return math.comb(n_inputs + degree, degree)


@lru_cache(maxsize=16)
def _tails(n_inputs: int, degree: int) -> np.ndarray:
    """``tails[r, a]`` counts the sorted tuples of r + 1 variables that are all above a."""
    tails = np.empty((degree, n_inputs + 1), dtype=np.int64)
    counts = np.ones(n_inputs, dtype=np.int64)
    for row in tails:
        counts = np.cumsum(counts)
        row[:-1], row[-1] = counts[::-1], 0
    return tails


def variables_of(indices: np.ndarray, n_inputs: int, degree: int) -> np.ndarray:
    """The monomials' sorted variables, as (degree, monomials)."""
    later = count_monomials(n_inputs, degree) - 1 - np.asarray(indices, dtype=np.int64)
    variables = np.empty((degree, len(later)), dtype=np.int64)
    for position, tail in enumerate(_tails(n_inputs, degree)[::-1]):
        variables[position] = n_inputs + 1 - np.searchsorted(tail[::-1], later, side="right")
        later = later - tail[variables[position]]
    return variables


def repeat_factorials(variables: np.ndarray) -> np.ndarray:
    """The product of the factorials of each monomial's exponents."""
    product = np.ones(variables.shape[1])
    run = np.ones(variables.shape[1])
    for position in range(1, len(variables)):
        repeated = (variables[position] == variables[position - 1]) & (variables[position] > 0)
        run = np.where(repeated, run + 1, 1)
        product *= run
    return product


def name_monomial(variables: Sequence[int], input_names: Sequence[str]) -> str:
    """Such as ``1``, ``acc_x`` or ``acc_x^2*gyro_z``."""
    powers = Counter(variable for variable in variables if variable > 0)
    factors = (input_names[v - 1] + (f"^{p}" if p > 1 else "") for v, p in powers.items())
    return "*".join(factors) or "1"
