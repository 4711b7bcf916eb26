"""The columns from which a table is made. Each has a ``shape``, and slices by rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Matrix:
    """The columns that become features.

    Attributes
    ----------
    values : (rows, columns): a NumPy, Dask or Zarr array, a CSR matrix, or a stored array
    names : the columns' names, or None if they have none
    numbered : whether columns with no names have the labels 0, 1, 2... of a frame
    categories : the values of each categorical column, by its position. Such a column holds each
        row's index into that list, or -1 for an empty cell.
    dates : the positions of the columns that hold dates, as float64 seconds since 1970
    absent : those of the columns that the input lacked, and that are empty here
    """

    values: Any
    names: list[str] | None = None
    categories: dict[int, list[str]] = field(default_factory=dict)
    numbered: bool = False
    dates: list[int] = field(default_factory=list)
    absent: Sequence[int] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def title(self, column: int) -> str:
        """What a message calls a column."""
        return repr(self.names[column] if self.names else column)


@dataclass(frozen=True)
class Coded:
    """Labels or domains: row ``i`` holds ``values[codes[i]]``, and code -1 is an empty cell."""

    codes: Any
    values: list[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def __getitem__(self, rows: slice) -> np.ndarray:
        """The rows' values as objects, with None for an empty cell."""
        return np.array([*self.values, None], dtype=object)[self.codes[rows]]
