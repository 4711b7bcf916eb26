"""How far from some rows' mean a point may lie, as Mahalanobis measures it."""

from __future__ import annotations

import numpy as np

_OUTLIER = 0.99  # the usual quantile for a row's distance
_APART = 12**0.5  # deviations between the halves of a uniform population; a peaked one's are nearer
_FLOOR = 1e-6  # added to the correlations' diagonal, so that dependent columns have an inverse


def deviations(x: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 1 if it has none."""
    spread = x.std(axis=0)
    return np.where(spread > 1e-9, spread, 1.0)


class Cloud:
    """``typical`` and ``limit`` are squared distances of rows that were each left out of it."""

    def __init__(self, rows: np.ndarray) -> None:
        n_rows, width = rows.shape
        self.spread = deviations(rows)
        z = (rows - rows.mean(axis=0)) / self.spread
        self.precision = np.linalg.inv(z.T @ z / n_rows + _FLOOR * np.eye(width))
        leverages = ((z @ self.precision) * z).sum(axis=1) / n_rows
        left_out = n_rows * leverages / np.maximum(1 - 1 / n_rows - leverages, 1e-12)
        self.typical, self.limit = left_out.mean() + 1e-30, np.quantile(left_out, _OUTLIER)

    def distances(self, gaps: np.ndarray) -> np.ndarray:
        """Squared, of points given by their gaps from the mean."""
        z = gaps / self.spread
        return ((z @ self.precision) * z).sum(axis=-1)

    def excludes(self, gap: np.ndarray, rows: np.ndarray) -> bool:
        """Whether these rows' mean would be an outlier, and not just through a tail of theirs."""
        along = rows / self.spread @ (self.precision @ (gap / self.spread))
        return bool(self.distances(gap) > max(self.limit, _APART * along.std()))

    def blame(self, gap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fewest columns whose offsets bring the gap inside, and those offsets.

        If that takes half of the columns, the whole gap is an offset.
        """
        z, precision = gap / self.spread, self.precision.copy()
        blamed, offsets = np.zeros(len(gap), dtype=bool), np.zeros(len(gap))
        while z @ precision @ z > self.limit and not blamed.all():
            gains = (precision @ z) ** 2 / np.maximum(precision.diagonal(), _FLOOR)
            worst = np.where(blamed, -1, gains).argmax()
            precision -= np.outer(precision[worst], precision[worst]) / precision[worst, worst]
            blamed[worst] = True
            if blamed.sum() >= max(2, len(gap) / 2):
                return np.ones(len(gap), dtype=bool), gap
        own = self.precision[blamed]
        offsets[blamed] = np.linalg.solve(own[:, blamed], own @ z)
        return blamed, offsets * self.spread
