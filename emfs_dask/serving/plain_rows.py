"""Reading the commonest forms of X without pandas or scikit-learn."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from emfs_dask.model.categories import EMPTY, category_text
from emfs_dask.model.schema import Schema

_NUMBERS = {bool, int, float, type(None)}


def plain_rows(X: Any, schema: Schema) -> np.ndarray | None:
    """(rows, columns) numbers, with each category as its code. None for any other kind of X."""
    pandas = sys.modules.get("pandas")
    if pandas and type(X) is pandas.DataFrame:
        X = _frame_cells(X, schema)
    elif type(X) is list and all(type(row) in (list, tuple, np.ndarray) for row in X):
        is_table = {len(row) for row in X} == {schema.n_columns}
        X = np.array(X, dtype=object) if is_table else None
    if type(X) is not np.ndarray or X.shape[1:] != (schema.n_columns,) or not len(X):
        return None
    if X.dtype.kind in "biuf" and not schema.categories:
        return X
    if X.dtype.kind not in "biufO":
        return None
    x = np.empty(X.shape)
    for place in range(schema.n_columns):
        cells, values = X[:, place].tolist(), schema.categories.get(place)
        if not set(map(type, cells)) <= (_NUMBERS if values is None else _NUMBERS | {str}):
            return None
        x[:, place] = np.array(cells, dtype=float) if values is None else _codes(cells, values)
    return x


def _frame_cells(frame: Any, schema: Schema) -> np.ndarray | None:
    columns = list(frame.columns)
    if schema.names and columns != schema.names:
        if not (frame.columns.is_unique and set(schema.names) <= set(columns)):
            return None
        frame = frame[schema.names]
    return frame.to_numpy(dtype=object if schema.categories else None)


def _codes(cells: list[Any], values: list[str]) -> list[int]:
    """Each cell's index into ``values``, or -1. NaN, which differs from itself, is empty."""
    places = {value: place for place, value in enumerate(values)}
    return [places.get(EMPTY if c is None or c != c else category_text(c), -1) for c in cells]
