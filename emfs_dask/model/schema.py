"""A model's input columns, and how they become the numbers that a method works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Schema:
    """The *encoded* columns are the numeric ones, followed by a 0/1 indicator for each category.

    Attributes
    ----------
    names : the input columns' names, or None if they have none
    categories : the values that have an indicator, by the position of their column. Any other
        value, such as one that the fit never saw, leaves all of that column's indicators at 0.
    offsets : (columns,) float64, or None. They are subtracted before the rows become float32,
        whose seven digits would otherwise be spent on the offset.
    means : (columns,), which ``missing="mean"`` fills into later rows; or None
    """

    n_columns: int
    names: list[str] | None = None
    categories: dict[int, list[str]] = field(default_factory=dict)
    offsets: np.ndarray | None = None
    means: np.ndarray | None = None

    @property
    def numeric(self) -> np.ndarray:
        """The positions of the columns that are not categorical."""
        return np.delete(np.arange(self.n_columns), list(self.categories))

    @property
    def n_encoded(self) -> int:
        return self.n_columns + sum(len(values) - 1 for values in self.categories.values())

    @property
    def encoded_offsets(self) -> np.ndarray:
        """What was subtracted from each encoded column."""
        own = np.zeros(0) if self.offsets is None else self.offsets[self.numeric]
        return np.pad(own, (0, self.n_encoded - len(own)))

    def encoded_names(self, names: Sequence[str]) -> list[str]:
        indicators = (f"{names[c]}={v}" for c, values in self.categories.items() for v in values)
        return [*(names[column] for column in self.numeric), *indicators]

    def encode(self, x: np.ndarray, dtype: type) -> np.ndarray:
        """From (rows, columns), with each category as its index in `categories` or else -1.

        A number too large for ``dtype`` becomes infinite, which callers check.
        """
        if self.offsets is not None:
            x = x - self.offsets
        with np.errstate(over="ignore"):
            if not self.categories:
                return x.astype(dtype, copy=False)
            indicators = [x[:, [c]] == np.arange(len(v)) for c, v in self.categories.items()]
            return np.concatenate([x[:, self.numeric], *indicators], axis=1, dtype=dtype)

    def state(self) -> dict[str, Any]:
        categories = [{"column": c, "values": values} for c, values in self.categories.items()]
        return vars(self) | {"categories": categories}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Schema:
        """Format 1 has only the columns' number and names."""
        categories = {entry["column"]: entry["values"] for entry in state.get("categories", [])}
        arrays = state.get("offsets"), state.get("means")
        return cls(state["n_columns"], state["names"], categories, *arrays)
