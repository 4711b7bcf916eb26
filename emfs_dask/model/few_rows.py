"""Scoring a few rows, as a server does, where the time goes on calls and not on arithmetic.

All that depends on the model alone is worked out once, which leaves a few calls for each map.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from emfs_dask.model.base import ExplicitMap
from emfs_dask.model.polynomial import MonomialMap
from emfs_dask.model.rules import RuleMap

MOST_ROWS = 4

Scorer = Callable[[np.ndarray], np.ndarray]


def prepare(feature_map: ExplicitMap, indices: np.ndarray, weights: np.ndarray) -> Scorer:
    """A function of embedded rows z that gives ``feature_map.transform(z, indices) @ weights``."""
    used = weights.any(axis=1)
    indices, weights = indices[used], weights[used].astype(np.float64)
    if isinstance(feature_map, MonomialMap):
        variables = feature_map.variables(indices)
        weights *= feature_map.coefficients(variables)[:, None]
        return partial(_monomials, feature_map, variables, weights)
    if isinstance(feature_map, RuleMap):
        return partial(_rules, feature_map, _paths(feature_map, indices), weights)
    return partial(_any_map, feature_map, indices, weights)


def _monomials(
    feature_map: MonomialMap, variables: np.ndarray, weights: np.ndarray, z: np.ndarray
) -> np.ndarray:
    return feature_map.lift(z).take(variables, axis=0).prod(axis=0).T @ weights


def _rules(rules: RuleMap, paths: np.ndarray, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
    holds = (z.take(rules.columns, axis=1, mode="clip") > rules.thresholds) == rules.above
    holds |= rules.parents < 0
    return holds.take(paths, axis=1).all(axis=1) @ weights


def _paths(rules: RuleMap, nodes: np.ndarray) -> np.ndarray:
    """(depth, rules): each rule's node and its ancestors. A short path repeats its root."""
    paths = [nodes]
    while ((parents := rules.parents[paths[-1]]) >= 0).any():
        paths.append(np.where(parents < 0, paths[-1], parents))
    return np.array(paths, dtype=np.intp)


def _any_map(
    feature_map: ExplicitMap, indices: np.ndarray, weights: np.ndarray, z: np.ndarray
) -> np.ndarray:
    return feature_map.transform(z, indices) @ weights
