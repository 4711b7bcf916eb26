"""How far apart the domains are under a round's model, measured on a few sampled rows."""

from __future__ import annotations

import numpy as np

from emfs_dask.emfs.coding import Coding
from emfs_dask.model.linear import LinearModel
from emfs_dask.table.block import Block


def describe_round(
    rows: Block, before: LinearModel, model: LinearModel, coding: Coding
) -> dict[str, float | None]:
    """The two distances, and the share of pseudo-labels that changed. None where undefined."""
    is_target = ~rows.labelled
    marginal = conditional = changed = None
    if is_target.any():
        lifted = model.lift(rows.x, rows.domain)
        used = model.weights.any(axis=1)
        features = model.map.pick(lifted, model.indices[used]).T
        marginal = mean_distance(features, is_target, np.zeros(len(is_target), dtype=int))
        if coding.classify:
            labels = coding.classes(features @ model.weights[used].astype("f4") + model.intercept)
            conditional = mean_distance(features, is_target, np.where(is_target, labels, rows.y))
            if len(before.indices):
                earlier = coding.classes(before.lifted_scores(lifted[:, is_target]))
                changed = float((labels[is_target] != earlier).mean())
    return {
        "marginal_distance": marginal,
        "conditional_distance": conditional,
        "changed_labels": changed,
    }


def mean_distance(features: np.ndarray, is_target: np.ndarray, classes: np.ndarray) -> float:
    """The squared distance between a class's source and target means, averaged over the classes.

    It is divided by the features' total variance, so that sets of features can be compared.
    """
    shared = np.intersect1d(classes[is_target], classes[~is_target])
    members = (classes == shared[:, None]).astype(features.dtype)
    sides = [members * side for side in (is_target, ~is_target)]
    target, source = (side / side.sum(axis=1, keepdims=True) for side in sides)
    centred = features - features.mean(axis=0)
    variance = float(np.einsum("ij,ij->j", centred, centred).sum()) / len(features)
    gaps = (target - source) @ centred
    return float(np.square(gaps).sum() / (len(gaps) * variance)) if len(gaps) and variance else 0.0
