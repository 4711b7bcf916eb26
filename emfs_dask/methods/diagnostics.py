"""How far apart the domains are under a round's model, measured on a few sampled rows."""

from __future__ import annotations

import numpy as np

from emfs_dask.engine.coding import Coding
from emfs_dask.engine.rows import TARGET, Block
from emfs_dask.maps.linear import LinearModel


def thin(sample: Block, most: int, seed: int) -> Block:
    """At most ``most`` of the sample's source rows, and as many of its target rows."""
    rng = np.random.default_rng(seed)
    sides = (np.flatnonzero(sample.domain != TARGET), np.flatnonzero(sample.domain == TARGET))
    keep = np.concatenate([np.sort(rng.permutation(side)[:most]) for side in sides])
    return Block(0, sample.x[keep], sample.y[keep], sample.domain[keep])


def describe_round(
    rows: Block, before: LinearModel, model: LinearModel, coding: Coding
) -> dict[str, float | None]:
    """The two distances, and the share of pseudo-labels that changed. None where undefined."""
    is_target = rows.domain == TARGET
    marginal = conditional = changed = None
    if is_target.any():
        lifted = model.lift(rows.x, rows.domain)
        features = model.map.pick(lifted, model.indices[model.weights.any(axis=1)]).T
        marginal = mean_distance(features, is_target, np.zeros(len(is_target), dtype=int))
        if coding.classify:
            labels = coding.classes(model.lifted_scores(lifted))
            conditional = mean_distance(features, is_target, np.where(is_target, labels, rows.y))
            if len(before.indices):
                earlier = coding.classes(before.lifted_scores(lifted))
                changed = float((labels != earlier)[is_target].mean())
    return {
        "marginal_distance": marginal,
        "conditional_distance": conditional,
        "changed_labels": changed,
    }


def mean_distance(features: np.ndarray, is_target: np.ndarray, classes: np.ndarray) -> float:
    """The squared distance between a class's source and target means, averaged over the classes.

    It is divided by the features' total variance, so that sets of features can be compared.
    """
    gaps = [
        features[(classes == c) & is_target].mean(axis=0)
        - features[(classes == c) & ~is_target].mean(axis=0)
        for c in np.intersect1d(classes[is_target], classes[~is_target])
    ]
    variance = float(features.var(axis=0).sum())
    return float(np.square(gaps).sum() / (len(gaps) * variance)) if gaps and variance else 0.0
