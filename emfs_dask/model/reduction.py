"""Turning wide rows that are mostly zeros, such as word counts, into a few hundred numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

MOST_PLAIN_COLUMNS = 2048
"""Up to here a row costs so little as a dense one that no table is reduced."""
MOST_DENSITY = 0.1
"""With more non-zeros, a dense row costs at most ten times as much as a sparse one."""
N_KEPT, N_AXES = 448, 64
MOST_POOLED = 2**15
"""It holds the axes to 8 MB. Columns that are rarer still hardly ever occur together."""
_LARGEST = float(np.finfo(np.float32).max)


def is_wide_and_sparse(n_columns: int, nonzeros_per_row: float) -> bool:
    return n_columns > MOST_PLAIN_COLUMNS and nonzeros_per_row <= MOST_DENSITY * n_columns


@dataclass(frozen=True)
class Reduction:
    """Some columns are kept as they are, and the others count through a few linear axes.

    Attributes
    ----------
    kept : (kept,) the positions of those columns, rising
    pooled : (pooled,) the positions of the columns that make up the axes, rising. A column may be
        both kept and pooled. One that is neither has no effect.
    axes : (pooled, axes) float32
    """

    kept: np.ndarray
    pooled: np.ndarray
    axes: np.ndarray

    @property
    def n_axes(self) -> int:
        return self.axes.shape[1]

    def __call__(self, x: Any) -> np.ndarray:
        """(rows, kept + axes) float64, from a NumPy array or a SciPy CSR array."""
        x = x.astype(np.float64, copy=False)
        kept, on_axes = x[:, self.kept], x[:, self.pooled] @ self.axes
        kept = kept if isinstance(kept, np.ndarray) else kept.toarray()
        return np.hstack([kept, on_axes.clip(-_LARGEST, _LARGEST)])
