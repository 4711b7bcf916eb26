"""Making a `Profile` from the rows that a fit has sampled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from emfs_dask.checking.novelty import for_target
from emfs_dask.checking.seen import source_keys
from emfs_dask.checking.signs import LEAST_ROWS, distinct_points, priors_of, shift, split_share
from emfs_dask.model.linear import Embedding, Ensemble, row_lengths
from emfs_dask.model.profile import Columns, HeldOutClasses, HeldOutOutputs, Profile
from emfs_dask.table.block import Block

_LEAST_SOURCE_ROWS = 10  # a smaller source holds no rows out, so its accuracy is not known
_GROUP_SIZES = (16, 32, 64, 128, 256)
_SCALING_ROWS = 2000
_CODE_VALUES, _WILD_RANGES = 5, 3.0  # as in EMFS
_PREDICTED_ROWS = 800  # give a target's class priors to under two points, and its clusters


def profile_source(
    rows: Block,
    embedding: Embedding,
    measured: np.ndarray,
    held_out: HeldOutClasses | HeldOutOutputs,
    cross_fitted: Sequence[int],
    days: Sequence[int],
    unadapted: Ensemble | None = None,
) -> Profile | None:
    """``rows`` are the sampled source rows, encoded, with weights that undo the sampling."""
    if len(rows.x) < _LEAST_SOURCE_ROWS:
        return None
    scaled, classes, n_classes = embedding.scale(rows.x, rows.domain), np.zeros(len(rows.x), int), 1
    if isinstance(held_out, HeldOutClasses):
        classes, n_classes = rows.y, len(held_out.shares)
    by_class = np.zeros((2, n_classes, scaled.shape[1]), dtype=np.float32)
    for code in np.unique(classes):
        own, weight = scaled[classes == code], rows.weight[classes == code]
        weight = weight / weight.sum()
        by_class[0, code] = mean = weight @ own
        by_class[1, code] = weight @ np.square(own - mean)
    ranges = np.array([rows.x.min(axis=0), rows.x.max(axis=0)])
    shares = priors_of(classes, n_classes, rows.weight).tolist()
    profile = Profile(
        embedding, measured.astype("i1"), ranges, by_class, len(scaled), shares, held_out, days=days
    )
    codes, counts = np.unique(rows.domain, return_counts=True)
    shifts = [
        shift(profile, Columns.of(scaled[own], priors_of(classes[own], n_classes)))
        for own in (rows.domain == code for code in codes[counts >= LEAST_ROWS] if len(codes) > 1)
    ]
    usual_shift = float(np.median(shifts or 0))
    keys = source_keys(rows.x, int(np.ptp(rows.place)) + 1, cross_fitted)
    return replace(profile, usual_shift=usual_shift, unadapted=unadapted, keys=keys)


def held_out_classes(
    rows: Block, embedding: Embedding, scores: np.ndarray, of_maps: Sequence[np.ndarray] = ()
) -> HeldOutClasses:
    """From encoded rows, and their (rows, classes) held-out scores by the model and by its maps."""
    guesses = scores.argmax(axis=1)
    differing = [np.average(own.argmax(axis=1) != guesses, weights=rows.weight) for own in of_maps]
    first, points = distinct_points(embedding, embedding.scale(rows.x, rows.domain))
    sizes = sorted({min(size, len(first)) for size in _GROUP_SIZES})
    return HeldOutClasses(
        len(guesses),
        float(np.average(guesses == rows.y, weights=rows.weight)),
        float(np.mean(differing or 0)),
        [(size, split_share(points, guesses[first], size)) for size in sizes],
        priors_of(guesses, scores.shape[1], rows.weight).tolist(),
        [
            (int(own.sum()), float(np.mean(guesses[own] == code)) if own.any() else 0.0)
            for code in range(scores.shape[1])
            for own in [rows.y == code]
        ],
    )


def range_embedding(x: np.ndarray, n_sources: int) -> tuple[Embedding, np.ndarray]:
    """For a method that has no `Embedding`: one that divides each column by its range without
    outliers. Also a mask of the columns that are measurements, and not codes."""
    ordered = np.sort(x[:: 1 + len(x) // _SCALING_ROWS], axis=0).astype(float)
    measured = (np.diff(ordered, axis=0) > 0).sum(axis=0) >= _CODE_VALUES
    cut = (len(ordered) + 90) // 100
    ends = ordered[[cut, -1 - cut]]
    ends = np.where(ends[1] > ends[0], ends, [x.min(axis=0), x.max(axis=0)])
    limits = (ends + _WILD_RANGES * (ends - ends[::-1])).clip(-3e38, 3e38).astype(np.float32)
    spreads = np.where(ends[1] - ends[0] > 1e-36, np.minimum(ends[1] - ends[0], 1e38), 1)
    origin = ordered.clip(*limits).mean(axis=0)
    radius = np.median(row_lengths((ordered.clip(*limits) - origin) / spreads))
    origins = np.tile(origin, (n_sources + 1, 1))
    return Embedding(limits, origins, spreads, radius=max(float(radius), 1e-6)), measured


def with_target(
    profile: Profile | None,
    x: np.ndarray,
    model: Ensemble,
    known: np.ndarray | None = None,
    n_labels: int = 0,
    temperature: float = 1.0,
) -> Profile | None:
    """The profile of a ``model`` that was adapted to the encoded rows ``x``, if there are any.

    ``known`` is the target's class priors or mean outputs, if the user gave them.
    """
    if profile is None:
        return None
    if known is not None and isinstance(profile.held_out, HeldOutClasses):
        profile = replace(profile, ruled_out=tuple(np.flatnonzero(known == 0).tolist()))
    if len(x) == 0:
        return profile
    domain, shares = np.full(len(x), len(profile.embedding.origins) - 1), np.ones(1)
    some, logits = np.random.default_rng(0).permutation(len(x))[:_PREDICTED_ROWS], None
    scaled, n_classes = profile.embedding.scale(x, domain), len(profile.shares)
    if isinstance(profile.held_out, HeldOutClasses):
        logits = model.scores(x[some], domain[some]) / temperature
        shares = priors_of(logits[:, :n_classes].argmax(axis=1), n_classes)
    profile = replace(profile, novelty=for_target(profile, scaled[some], logits, shares))
    target = Columns.of(scaled, shares)
    was_told = n_labels > 0 or known is not None
    return replace(profile, target=target, n_labels=n_labels, was_told=was_told)
