"""Keep the digits of a column that lies far from zero, such as 100,000,000.25, in float32."""

from __future__ import annotations

import numpy as np

# float32 rounds by up to 2**-24 of a value. At this distance that is 1/4096 of the column's spread.
_FAR_IN_SPREADS = 2**12
_SAMPLED_ROWS = 64
_ENOUGH_VALUES = 16


class Offsets:
    """Chooses what to subtract from each column, one chunk of rows after another.

    Each chunk has its own offsets, so a first chunk that is unlike the others does no harm.
    """

    def __init__(self, n_columns: int) -> None:
        # For a chunk in which a column is constant: its last known spread, or else 1.
        self._spreads = np.ones(n_columns)

    def subtract(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``x`` as (rows, columns) float32 and (columns,) offsets. An ordinary column's is 0."""
        rounded, offsets = x.astype(np.float32, copy=False), np.zeros(x.shape[1])
        if x.dtype == np.float32:
            return rounded, offsets
        inexact = np.flatnonzero((rounded != x).any(axis=0))
        sample = x[:: max(1, len(x) // _SAMPLED_ROWS), inexact]
        centres, spreads, counts = _describe_distinct(sample)
        unclear = counts < _ENOUGH_VALUES
        centres[unclear], spreads[unclear], _ = _describe_distinct(x[:, inexact[unclear]])
        self._spreads[inexact] = np.where(spreads > 0, spreads, self._spreads[inexact])
        is_far = np.abs(centres) > _FAR_IN_SPREADS * self._spreads[inexact]
        far = inexact[is_far]
        offsets[far] = centres[is_far]
        rounded[:, far] = x[:, far] - offsets[far]
        return rounded, offsets


def _describe_distinct(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The median of each column's distinct values, their median distance from it, and their count.

    A placeholder such as -9999 counts once, however many rows hold it.
    """
    values = np.sort(x.T, axis=1)
    repeated = values[:, 1:] == values[:, :-1]
    counts = values.shape[1] - repeated.sum(axis=1)
    values[:, 1:][repeated] = np.inf  # they sort to the end
    middle = np.arange(len(values)), counts // 2
    centres = np.sort(values, axis=1)[middle]
    return centres, np.sort(np.abs(values - centres[:, None]), axis=1)[middle], counts
