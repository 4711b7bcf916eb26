"""The offsets between several sources, told apart from the differences in their labels.

Centring each source on its own mean would erase a class that only one source has.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from emfs_dask.emfs.constants import Constants
from emfs_dask.emfs.drift import judge_drift, output_slopes
from emfs_dask.table.block import Block

_COMPARED_ROWS = 2000


def source_offsets(
    rows: Block, means: np.ndarray, measured: np.ndarray, constants: Constants
) -> np.ndarray:
    """(sources, columns), from scaled sample rows and each source's exact scaled ``means``."""
    offsets = np.zeros(means.shape)
    if measured.any():
        rows = rows._replace(x=rows.x[:, measured])
        if rows.y.ndim == 1:
            offsets[:, measured] = _given_classes(rows, means[:, measured])
        else:
            offsets[:, measured] = _given_outputs(rows, len(means), constants)
    return offsets


def _given_classes(rows: Block, means: np.ndarray) -> np.ndarray:
    """Least squares for row = class effect + source effect, as ComBat fits with covariates."""
    by_source, by_class = _members(rows.domain, rows.weight, len(means)), _members(rows.y, 1.0)
    counts = (by_source @ by_class.T).toarray()
    sizes, class_sizes = counts.sum(axis=1), np.maximum(counts.sum(axis=0), 1e-9)
    # Eliminate the class effects. One more row with no offset makes the solution unique.
    source_sums, class_sums = by_source @ rows.x, by_class @ (rows.x * rows.weight[:, None])
    system = np.diag(sizes + 1) - counts / class_sizes @ counts.T
    offsets = np.linalg.solve(system, source_sums - counts / class_sizes @ class_sums)
    sizes = np.maximum(sizes, 1e-9)[:, None]
    offsets += means - source_sums / sizes  # what the sample misses of the exact means
    # The offset of a source with one class is variety within that class, which the model must see.
    variety, overall = (1 - (s**2).sum(-1) for s in (counts / sizes, class_sizes / sizes.sum()))
    return offsets * np.minimum(1, variety / max(overall, 1e-9))[:, None]


def _given_outputs(rows: Block, n_sources: int, constants: Constants) -> np.ndarray:
    """Sources that the others cannot account for are moved to the rest, or else to the largest."""
    x, y, source = rows.x.astype(float), rows.y, rows.domain
    slopes, order = output_slopes(x, y, source), np.random.default_rng(0).permutation(len(x))

    def judged(code: int, others: np.ndarray, *, given_y: bool) -> np.ndarray:
        own, others = source == code, order[others[order]][:_COMPARED_ROWS]
        if not own.any() or len(others) == 0:
            return np.zeros(x.shape[1])
        explained = (y[own].mean(axis=0) - y[others].mean(axis=0)) @ slopes * given_y
        drift = judge_drift(x[others], x[own], explained, constants)
        return drift.offset * (drift.share > 0.5 or given_y)

    is_odd = np.array([judged(s, source != s, given_y=False).any() for s in range(n_sources)])
    if is_odd[source].all():
        is_odd[np.bincount(source).argmax()] = False
    offsets = np.zeros((n_sources, x.shape[1]))
    for code in np.flatnonzero(is_odd).tolist():
        offsets[code] = judged(code, ~is_odd[source], given_y=True)
    return offsets - np.average(offsets[source], axis=0, weights=rows.weight)


def _members(
    groups: np.ndarray, weights: np.ndarray | float, n_groups: int | None = None
) -> sparse.csr_array:
    """(groups, rows), with each row's weight in its group."""
    entries = np.broadcast_to(weights, len(groups)).astype(float), (groups, np.arange(len(groups)))
    return sparse.csr_array(entries, shape=(n_groups or groups.max() + 1, len(groups)))
