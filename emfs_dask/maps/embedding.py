"""What happens to a row before the explicit map: scaling, centring and the change of basis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from emfs_dask.maps.base import steps

_CELLS = 2**18


def unit_rows(x: np.ndarray) -> np.ndarray:
    """Each row divided by its length. A zero row stays zero."""
    lengths = row_lengths(x)
    lengths[lengths == 0] = 1
    return x / lengths[:, None]


def row_lengths(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", x, x))


@dataclass(frozen=True)
class Embedding:
    """Tables have a row for each source and a last row for the target. A step set to None is off.

    Attributes
    ----------
    origins : (domains, columns), subtracted first
    spreads : (columns,), which then divide
    centres : (domains, columns), each domain's mean after those two steps
    radius : the median distance of a row from its centre, which scales the amplitude column
    means : (domains, columns + 1), subtracted from the unit rows with their amplitude
    axes : (columns + 1, axes)
    """

    origins: np.ndarray
    spreads: np.ndarray
    centres: np.ndarray | None = None
    radius: float = 1.0
    means: np.ndarray | None = None
    axes: np.ndarray | None = None

    @property
    def width(self) -> int:
        if self.axes is not None:
            return self.axes.shape[1]
        return len(self.spreads) + (self.centres is not None)

    def __call__(self, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
        """(rows, columns) and each row's domain code, to (rows, width) in the dtype of ``x``."""
        out = np.empty((len(x), self.width), dtype=x.dtype)
        axes = None if self.axes is None else self.axes.astype(x.dtype, copy=False)
        for rows in steps(0, len(x), max(64, _CELLS // x.shape[1])):
            z = self._centred(self.scale(x[rows], domain[rows]), domain[rows])
            out[rows] = z if axes is None else unit_rows(z @ axes)
        return out

    def scale(self, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
        return (x - _of_rows(self.origins, domain, x)) / self.spreads.astype(x.dtype)

    def _centred(self, scaled: np.ndarray, domain: np.ndarray) -> np.ndarray:
        z = unit_rows(scaled)
        if self.centres is not None:
            # Unit rows erase amplitude, so it gets a column of its own.
            distance = row_lengths(scaled - _of_rows(self.centres, domain, z))
            z = np.column_stack([z, 0.5 * (distance / (distance + self.radius) - 0.5)])
        if self.means is not None:
            z = unit_rows(z - _of_rows(self.means, domain, z))
        return z


def _of_rows(table: np.ndarray, domain: np.ndarray, like: np.ndarray) -> np.ndarray:
    one_domain = (domain == domain[0]).all()
    return table[domain[:1] if one_domain else domain].astype(like.dtype)
