"""What happens to a row before the explicit map: centring, scaling and the change of basis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from emfs_dask.maps.base import steps

_CELLS = 2**18
_HEIGHT = 0.5


def unit_rows(x: np.ndarray) -> np.ndarray:
    """Each row divided by its length. A zero row stays zero."""
    lengths = row_lengths(x)
    lengths[lengths == 0] = 1
    return x / lengths[:, None]


def row_lengths(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", x, x))


@dataclass(frozen=True)
class Embedding:
    """Rows become unit rows, so that every monomial of them is bounded.

    Attributes
    ----------
    origins : (sources + 1, columns), subtracted first. The last row is the target's.
    spreads : (columns,), which then divide
    axes : (columns, axes), or None to keep the columns
    radius : the median length of a row at that point. A constant column of half of it is appended
        before the rows are normalised, so that their length survives in that column. None appends
        nothing.
    """

    origins: np.ndarray
    spreads: np.ndarray
    axes: np.ndarray | None = None
    radius: float | None = None

    @property
    def n_coordinates(self) -> int:
        return len(self.spreads) if self.axes is None else self.axes.shape[1]

    def __call__(self, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
        """From (rows, columns) and each row's domain code, in the dtype of ``x``."""
        if self.radius is None:
            return unit_rows(self.coordinates(x, domain))
        z = np.full((len(x), self.n_coordinates + 1), _HEIGHT * self.radius, dtype=x.dtype)
        self.coordinates(x, domain, out=z[:, :-1])
        z /= row_lengths(z)[:, None]
        z[:, -1] -= _HEIGHT / (1 + _HEIGHT**2) ** 0.5  # zero for a row of median length
        return z

    def coordinates(
        self, x: np.ndarray, domain: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        """The rows after the linear steps."""
        if out is None:
            out = np.empty((len(x), self.n_coordinates), dtype=x.dtype)
        origins, spreads = self.origins.astype(x.dtype), self.spreads.astype(x.dtype)
        axes = None if self.axes is None else self.axes.astype(x.dtype, copy=False)
        for rows in steps(0, len(x), max(64, _CELLS // x.shape[1])):
            own = domain[rows]
            scaled = x[rows] - origins[own[:1] if (own == own[0]).all() else own]
            scaled /= spreads
            out[rows] = scaled if axes is None else scaled @ axes
        return out
