"""A model's input columns, and how they become the numbers that a method works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emfs_dask.model.reduction import Reduction


@dataclass(frozen=True)
class Schema:
    """The *encoded* columns are the numeric ones, followed by a 0/1 indicator for each category.

    A wide, sparse table has no categories. Its encoded columns are those of its `Reduction`.

    Attributes
    ----------
    names : the input columns' names, or None if they have none
    categories : the values that have an indicator, by the position of their column. Any other
        value, such as one that the fit never saw, leaves all of that column's indicators at 0.
    offsets : (columns,) float64, or None. They are subtracted before the rows become float32,
        whose seven digits would otherwise be spent on the offset.
    means : (columns,), which ``missing="mean"`` fills into later rows; or None
    reduction : or None. With one, only the kept columns have offsets and means.
    """

    n_columns: int
    names: list[str] | None = None
    categories: dict[int, list[str]] = field(default_factory=dict)
    offsets: np.ndarray | None = None
    means: np.ndarray | None = None
    reduction: Reduction | None = None

    @property
    def titles(self) -> Sequence[object]:
        """What a message calls the input columns."""
        return self.names or range(self.n_columns)

    @property
    def numeric(self) -> np.ndarray:
        """The positions of the columns that are encoded as they are, and come first."""
        if self.reduction:
            return self.reduction.kept
        return np.delete(np.arange(self.n_columns), list(self.categories))

    @property
    def n_indicators(self) -> int:
        return sum(map(len, self.categories.values()))

    @property
    def n_encoded(self) -> int:
        if self.reduction:
            return len(self.reduction.kept) + self.reduction.n_axes
        return self.n_columns - len(self.categories) + self.n_indicators

    @property
    def encoded_offsets(self) -> np.ndarray:
        """What was subtracted from each encoded column."""
        own = np.zeros(0) if self.offsets is None else self.offsets[self.numeric]
        return np.pad(own, (0, self.n_encoded - len(own)))

    def encoded_names(self, names: Sequence[str]) -> list[str]:
        indicators = (f"{names[c]}={v}" for c, values in self.categories.items() for v in values)
        axes = (f"axis{axis}" for axis in range(self.reduction.n_axes if self.reduction else 0))
        return [*(names[column] for column in self.numeric), *axes, *indicators]

    def encode(self, x: Any, dtype: type) -> np.ndarray:
        """From (rows, columns), with each category as its index in `categories` or else -1.

        A number too large for ``dtype`` becomes infinite, which callers check. With a reduction,
        ``x`` may be a SciPy CSR array.
        """
        if self.reduction:
            x = self.reduction(x)
            x -= self.encoded_offsets
        elif self.offsets is not None:
            x = x - self.offsets
        with np.errstate(over="ignore"):
            if not self.categories:
                return x.astype(dtype, copy=False)
            indicators = [x[:, [c]] == np.arange(len(v)) for c, v in self.categories.items()]
            return np.concatenate([x[:, self.numeric], *indicators], axis=1, dtype=dtype)

    def state(self) -> dict[str, Any]:
        categories = [{"column": c, "values": values} for c, values in self.categories.items()]
        reduction = vars(self.reduction) if self.reduction else None
        return vars(self) | {"categories": categories, "reduction": reduction}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Schema:
        """Format 1 has only the columns' number and names."""
        categories = {entry["column"]: entry["values"] for entry in state.get("categories", [])}
        arrays = state.get("offsets"), state.get("means")
        reduction = Reduction(**state["reduction"]) if state.get("reduction") else None
        return cls(state["n_columns"], state["names"], categories, *arrays, reduction)
