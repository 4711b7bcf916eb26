"""What happens to a row before the explicit map: centring, scaling and the change of basis."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from emfs_dask.model.base import steps

_CELLS = 2**18
_HEIGHT = 0.5


def unit_rows(x: np.ndarray) -> np.ndarray:
    """Each row divided by its length. A zero row stays zero."""
    lengths = row_lengths(x)
    lengths[lengths == 0] = 1
    return x / lengths[:, None]


def row_lengths(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", x, x))


def on_sphere(points: np.ndarray, radius: float) -> np.ndarray:
    """Unit rows with one more column, which is zero for a point of length ``radius``."""
    z = np.column_stack([points, np.full(len(points), _HEIGHT * radius, dtype=points.dtype)])
    z /= row_lengths(z)[:, None]
    z[:, -1] -= _HEIGHT / (1 + _HEIGHT**2) ** 0.5
    return z


@dataclass(frozen=True)
class Embedding:
    """Rows become unit rows, so that every monomial of them is bounded.

    Attributes
    ----------
    limits : (2, columns), to which the values are clipped first; or None
    origins : (sources + 1, columns), then subtracted. The last row is the target's.
    spreads : (columns,), which then divide
    axes : (columns, axes), or None to keep the columns
    radius : the median length of a row at that point. A constant column of half of it is appended
        before the rows are normalised, so that their length survives in that column. None appends
        nothing.
    """

    limits: np.ndarray | None
    origins: np.ndarray
    spreads: np.ndarray
    axes: np.ndarray | None = None
    radius: float | None = None

    @property
    def n_coordinates(self) -> int:
        return len(self.spreads) if self.axes is None else self.axes.shape[1]

    def __call__(self, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
        """From (rows, columns) and each row's domain code, in the dtype of ``x``."""
        out = np.empty((len(x), self.n_coordinates + (self.radius is not None)), dtype=x.dtype)
        for rows, points in self._pieces(x, domain):
            out[rows] = unit_rows(points) if self.radius is None else on_sphere(points, self.radius)
        return out

    def coordinates(self, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
        """The rows before they are normalised."""
        return np.concatenate([points for _, points in self._pieces(x, domain)])

    def _pieces(self, x: np.ndarray, domain: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        origins, spreads = self.origins.astype(x.dtype), self.spreads.astype(x.dtype)
        axes = None if self.axes is None else self.axes.astype(x.dtype, copy=False)
        for rows in steps(0, len(x), max(64, _CELLS // x.shape[1])):
            own = domain[rows]
            clipped = x[rows]
            if self.limits is not None:  # two to three times as fast as `clip`
                clipped = np.maximum(clipped, self.limits[0])
                np.minimum(clipped, self.limits[1], out=clipped)
            scaled = clipped - origins[own[:1] if (own == own[0]).all() else own]
            scaled /= spreads
            yield rows, scaled if axes is None else scaled @ axes
