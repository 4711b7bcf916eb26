"""What happens to a row before the explicit map: centring, scaling and the change of basis."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from emfs_dask.model.base import steps

_CELLS = 2**18
HEIGHT = 0.5


def unit_rows(x: np.ndarray) -> np.ndarray:
    """Each row divided by its length. A zero row stays zero."""
    lengths = row_lengths(x)
    lengths[lengths == 0] = 1
    return x / lengths[:, None]


def row_lengths(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", x, x))


def on_sphere(points: np.ndarray, radius: float) -> np.ndarray:
    """Unit rows with one more column, which is zero for a point of length ``radius``."""
    z = np.column_stack([points, np.full(len(points), HEIGHT * radius, dtype=points.dtype)])
    z /= row_lengths(z)[:, None]
    z[:, -1] -= HEIGHT / (1 + HEIGHT**2) ** 0.5
    return z


@dataclass(frozen=True)
class Embedding:
    """Scales the columns, and for monomials makes unit rows, so that each monomial is bounded.

    Attributes
    ----------
    limits : (2, columns), to which the values are clipped first; or None
    origins : (sources + 1, columns), then subtracted. The last row is the target's.
    spreads : (columns,), which then divide; or a row of them for each row of ``origins``
    axes : (columns, axes), or None to keep the columns
    radius : the median length of a row at that point. A constant column of half of it is appended
        before the rows are normalised, so that their length survives in that column. None appends
        nothing.
    normalised : False leaves the rows' lengths alone, as rules and linear terms need
    """

    limits: np.ndarray | None
    origins: np.ndarray
    spreads: np.ndarray
    axes: np.ndarray | None = None
    radius: float | None = None
    normalised: bool = True

    @property
    def n_coordinates(self) -> int:
        return self.origins.shape[1] if self.axes is None else self.axes.shape[1]

    @property
    def target_spreads(self) -> np.ndarray:
        return np.atleast_2d(self.spreads)[-1]

    def __call__(self, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
        """From (rows, columns) and each row's domain code, in the dtype of ``x``."""
        out = np.empty((len(x), self.n_coordinates + (self.radius is not None)), dtype=x.dtype)
        for rows in steps(0, len(x), max(64, _CELLS // x.shape[1])):
            out[rows] = self.finish(self.scale(x[rows], domain[rows]))
        return out

    def scale(self, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
        """The first steps, which put all domains on one scale."""
        own = domain[:1] if (domain == domain[:1]).all() else domain
        if self.limits is not None:  # two to three times as fast as `clip`
            x = np.maximum(x, self.limits[0])
            np.minimum(x, self.limits[1], out=x)
        scaled = x - self.origins.astype(x.dtype)[own]
        scaled /= self.spreads.astype(x.dtype)[own if self.spreads.ndim == 2 else ...]
        return scaled

    def project(self, scaled: np.ndarray) -> np.ndarray:
        return scaled if self.axes is None else scaled @ self.axes.astype(scaled.dtype, copy=False)

    def finish(self, scaled: np.ndarray) -> np.ndarray:
        """The steps that follow `scale`."""
        points = self.project(scaled)
        if not self.normalised:
            return points
        return unit_rows(points) if self.radius is None else on_sphere(points, self.radius)

    def aligned(self, stretch: np.ndarray, shift: np.ndarray) -> Embedding:
        """The embedding that takes this one's scaled target rows z to z * stretch + shift."""
        origins, spreads = self.origins.copy(), self.spreads
        if (stretch != 1).any():
            spreads = np.broadcast_to(spreads, origins.shape).copy()
            spreads[-1] /= stretch
        origins[-1] -= shift * np.atleast_2d(spreads)[-1]
        return replace(self, origins=origins, spreads=spreads)
