"""A fitted EMFS model as one linear model of its selected features.

Those of several targets stand side by side, each followed by a 1 that carries its intercept, and a
row has zeros in all but its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emfs_dask.model.fitted import FittedModel


@dataclass(frozen=True)
class Selected:
    fitted: FittedModel

    @property
    def linear(self) -> tuple[np.ndarray, np.ndarray]:
        """(features, outputs) weights and (outputs,) intercept, which turn `values` to scores."""
        if len(self.fitted.targets) < 2:
            return self.fitted.models[-1].weights, self.fitted.models[-1].intercept
        weights = np.vstack([own for m in self.fitted.models for own in (m.weights, m.intercept)])
        return weights, np.zeros(weights.shape[1])

    @property
    def indices(self) -> tuple[np.ndarray, int]:
        """The features' indices when the whole maps are laid side by side, and those maps' size."""
        if len(self.fitted.targets) < 2:
            return self.fitted.models[-1].selected, self.fitted.models[-1].n_mapped
        firsts = np.cumsum([0, *(model.n_mapped + 1 for model in self.fitted.models)])
        own = (np.append(model.selected, model.n_mapped) for model in self.fitted.models)
        found = [first + some for first, some in zip(firsts, own, strict=False)]
        return np.concatenate(found), int(firsts[-1])

    def values(self, x: np.ndarray, routes: np.ndarray) -> np.ndarray:
        """A `RowFunction`. An only target shares its features with the sources' rows."""
        if len(self.fitted.targets) < 2:
            return self.fitted.models[-1].features(x, np.minimum(routes, len(self.fitted.sources)))
        ends = np.cumsum([0, *(len(model.selected) + 1 for model in self.fitted.models)])
        out = np.zeros((len(x), ends[-1]), dtype=x.dtype)
        for place, rows, domains in self.fitted.by_route(routes):
            first, last = ends[place], ends[place + 1] - 1
            out[rows, first:last] = self.fitted.models[place].features(x[rows], domains)
            out[rows, last] = 1
        return out

    def names(self, columns: Sequence[str] | None = None) -> list[str]:
        """From the names of the input's columns."""
        encoded = self.fitted.schema.encoded_names(columns)
        if len(self.fitted.targets) < 2:
            return self.fitted.models[-1].names(encoded, self.fitted.schema)
        labels = ["shared", *(f"target {name}" for name in self.fitted.targets)]
        return [
            f"{name} [{label}]"
            for model, label in zip(self.fitted.models, labels, strict=True)
            for name in (*model.names(encoded, self.fitted.schema), "intercept")
        ]
