"""The points on which the target could be centred, and how well each suits the source."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emfs_dask.emfs.preparation import N_AXES, median_length, projecting
from emfs_dask.emfs.recipe import COEF0
from emfs_dask.engine.census import Census
from emfs_dask.model.embedding import Embedding, on_sphere
from emfs_dask.model.linear import LinearModel
from emfs_dask.solvers.centring import explain_gap, mixture_misfit
from emfs_dask.table.block import Block

_MOST_JUDGED_CLASSES = 200


@dataclass(frozen=True)
class Origins:
    """An origin is a point in the input's columns. ``embedding`` has the target's own mean."""

    embedding: Embedding
    sample: Block
    census: Census
    seed: int

    @property
    def full(self) -> np.ndarray:
        """The target's mean, which takes the whole gap to the source for a shift."""
        return self.embedding.origins[-1]

    @property
    def none(self) -> np.ndarray:
        """The sources' mean, which takes none of it for a shift."""
        counts = [source.count for source in self.census.sources]
        return np.average(self.embedding.origins[:-1], axis=0, weights=counts)

    def given(self, shares: np.ndarray) -> np.ndarray:
        """Where the target's mean would be if it had the source's class shares, and not these."""
        x, classes, _, domain, _, _ = self.sample.take(self.sample.labelled)
        weights = (shares - self.census.class_shares)[classes] / np.bincount(classes)[classes]
        if self.embedding.limits is not None:
            x.clip(*self.embedding.limits, out=x)
        x -= self.embedding.origins.astype(np.float32)[domain]
        return self.full - weights.astype(np.float32) @ x

    def partial(self) -> tuple[np.ndarray | None, bool]:
        """`given` the shares that best explain the gap, and whether they rule a pure shift out.

        The origin is None if there are no classes, or too many.
        """
        if not self._by_class:
            return None, False
        present, classes = self._classes
        found, sure = explain_gap(self._points[0], classes, self._offset(self.none))
        shares = np.zeros_like(self.census.class_shares)
        shares[present] = found
        return self.given(shares), sure

    def misfit(self, origin: np.ndarray) -> float:
        """How far the target, centred there, is from every mixture of the source's classes."""
        return self._misfit(self._points[1] + self._offset(origin))

    @property
    def gap(self) -> float:
        """The distance between the domains' means, in median lengths of a centred row."""
        return float(np.linalg.norm(self._offset(self.none))) / self._radius

    def _offset(self, origin: np.ndarray) -> np.ndarray:
        return -self._narrow.coordinates(origin[None], np.array([-1]))[0].astype(np.float32)

    @cached_property
    def _narrow(self) -> Embedding:
        # An origin may lie outside the columns' limits, and must not be clipped to them.
        embedding = self.embedding
        if embedding.n_coordinates > N_AXES:
            embedding = projecting(embedding, self.sample, self.seed)
        return replace(embedding, limits=None)

    @cached_property
    def _points(self) -> tuple[np.ndarray, np.ndarray]:
        embedding = replace(self._narrow, limits=self.embedding.limits)
        points = embedding.coordinates(self.sample.x, self.sample.domain)
        is_target = ~self.sample.labelled
        return points[~is_target], points[is_target]

    @cached_property
    def _radius(self) -> float:
        return median_length(np.vstack(self._points))

    @property
    def _by_class(self) -> bool:
        return self.census.outputs is None and len(self.census.class_shares) <= _MOST_JUDGED_CLASSES

    @cached_property
    def _classes(self) -> tuple[np.ndarray, np.ndarray]:
        labels = self.sample.y[self.sample.labelled]
        return np.unique(labels if self._by_class else np.zeros(len(labels)), return_inverse=True)

    @cached_property
    def _misfit(self) -> Callable[[np.ndarray], float]:
        radius = self._radius

        def mapped_mean(rows: np.ndarray) -> np.ndarray:
            """The degree-2 map's mean, as the matrix of second moments."""
            constant = np.full(len(rows), COEF0**0.5, rows.dtype)
            z = np.column_stack([on_sphere(rows, radius), constant])
            return (z.T @ z).ravel() / len(z)

        return mixture_misfit(self._points[0], self._classes[1], mapped_mean)


def centred_on(model: LinearModel, origin: np.ndarray) -> LinearModel:
    """The model with this origin for the target. The source's features stay as they are."""
    origins = np.vstack([model.embedding.origins[:-1], origin])
    return replace(model, embedding=replace(model.embedding, origins=origins))
