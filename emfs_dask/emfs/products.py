"""The ways in which one pass sums the products of a working set's features."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from emfs_dask.emfs.gram import FeatureSums, sum_picked, sum_products
from emfs_dask.engine.sources import FeatureSource
from emfs_dask.engine.stored import StoredSource
from emfs_dask.model.base import ROW_STEP, steps
from emfs_dask.model.linear import LinearModel
from emfs_dask.model.polynomial import MonomialMap
from emfs_dask.solvers.quartic import QuarticMoments


@dataclass(frozen=True)
class Products:
    """Of the ``new`` features, with themselves and the model's. This way suits any map."""

    model: LinearModel
    new: np.ndarray

    def of_block(
        self,
        first_row: int,
        lifted: np.ndarray,
        rows: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
    ) -> tuple[np.ndarray, ...]:
        """Arrays that add up over the blocks. ``y`` and ``weights`` are those of the ``rows``."""
        return sum_picked(self.model, self.new, _columns(lifted, rows), y, weights)

    def finish(self, sums: Any) -> FeatureSums:
        return FeatureSums(*sums)


@dataclass(frozen=True)
class StoredProducts(Products):
    """Of a whole map, from its stored tiles."""

    source: StoredSource

    def of_block(
        self,
        first_row: int,
        lifted: np.ndarray,
        rows: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
    ) -> tuple[np.ndarray, ...]:
        source, columns = self.source, self.source.feature_tiles(slice(0, len(self.new)))

        def tiles() -> Iterator[np.ndarray]:
            for i, span in source.row_tiles(first_row, lifted.shape[1]):
                own = rows[slice(*np.searchsorted(rows, [span.start, span.stop]))] - span.start
                read = [source.read(i, j, lifted[:, span]) for j, _ in columns if len(own)]
                for some in steps(0, len(own), ROW_STEP):
                    yield np.hstack([tile[own[some]] for tile in read]).T

        return sum_products(tiles(), 0, len(self.new), y, weights)


@dataclass(frozen=True)
class QuadraticProducts(Products):
    """Of a whole map of degree 2, from the moments of degree 4."""

    map: MonomialMap
    moments: QuarticMoments

    def of_block(
        self,
        first_row: int,
        lifted: np.ndarray,
        rows: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
    ) -> tuple[np.ndarray, ...]:
        outputs = np.column_stack([y, np.ones_like(weights)])
        return self.moments.sums(_columns(lifted, rows), outputs, weights)

    def finish(self, sums: Any) -> FeatureSums:
        gram, cross = self.moments.expand(sums)
        coefficients = self.map.coefficients(self.map.variables(self.new))[:, None]
        gram *= coefficients * coefficients.T
        cross *= coefficients
        return FeatureSums(gram, cross[:, :-1], cross[:, -1])


def products_for(
    source: FeatureSource, model: LinearModel, new: np.ndarray, n_outputs: int
) -> Products:
    """The quickest way. A part of a stored map is quicker to compute than to read."""
    feature_map = model.map
    if len(new) < feature_map.n_features or (np.diff(new) < 0).any():
        return Products(model, new)
    if isinstance(source, StoredSource):
        return StoredProducts(model, new, source)
    if isinstance(feature_map, MonomialMap) and feature_map.degree == 2:
        moments = QuarticMoments(feature_map.lifted_width, n_outputs + 1)
        return QuadraticProducts(model, new, feature_map, moments)
    return Products(model, new)


def _columns(lifted: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return lifted if len(rows) == lifted.shape[1] else lifted.take(rows, axis=1)
