"""A linear model on some of a map's features."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from emfs_dask.model import few_rows
from emfs_dask.model.base import ROW_STEP, ExplicitMap, steps
from emfs_dask.model.catalog import restore_map
from emfs_dask.model.embedding import Embedding


@dataclass(frozen=True)
class LinearModel:
    """scores = features @ weights + intercept.

    Attributes
    ----------
    indices : (K,) int64, the selected features
    weights : (K, outputs)
    intercept : (outputs,)
    """

    embedding: Embedding
    map: ExplicitMap
    indices: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray

    def lift(self, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
        return self.map.lift(self.embedding(x, domain))

    def features(self, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
        """The selected features, as (rows, K)."""
        out = np.empty((len(x), len(self.indices)), dtype=x.dtype)
        for rows in steps(0, len(x), ROW_STEP):
            out[rows] = self.map.pick(self.lift(x[rows], domain[rows]), self.indices).T
        return out

    @cached_property
    def _score_few(self) -> few_rows.Scorer:
        return few_rows.prepare(self.map, self.indices, self.weights)

    def scores(self, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
        if len(x) <= few_rows.MOST_ROWS and x.dtype == np.float64:
            return self._score_few(self.embedding(x, domain)) + self.intercept
        return self.lifted_scores(self.lift(x, domain))

    def lifted_scores(self, lifted: np.ndarray) -> np.ndarray:
        used = self.weights.any(axis=1)
        out = np.tile(self.intercept.astype(lifted.dtype), (lifted.shape[1], 1))
        if used.any():
            out += self.map.combine(lifted, self.indices[used], self.weights[used])
        return out

    def state(self) -> dict[str, Any]:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return own | {"embedding": vars(self.embedding), "map": self.map.state()}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> LinearModel:
        embedding, feature_map = Embedding(**state["embedding"]), restore_map(state["map"])
        return replace(cls(**state), embedding=embedding, map=feature_map)
