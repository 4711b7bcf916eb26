"""Categorical columns: their values as text, which of them get an indicator, and recoding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from emfs_dask.engine.columns import factorize, reduce_rows
from emfs_dask.errors import InputError
from emfs_dask.model.categories import EMPTY, category_text
from emfs_dask.table.arrays import derive
from emfs_dask.table.columns import Matrix

MOST_INDICATORS = 100
"""For one column. Its rarer values have too few rows to learn from, and share the all-zero code."""
_ID_SHARE = 0.9
"""A column with more values than indicators is an id if this share of its rows differ."""
_OTHER = "\uffff"  # Unicode keeps it out of texts


def with_other(categories: dict[int, list[str]]) -> dict[int, list[str]]:
    """A schema's categories as those of a `Matrix`, whose last value stands for all others."""
    return {column: [*values, _OTHER] for column, values in categories.items()}


def code_cells(cells: Any, values: Sequence[str]) -> np.ndarray:
    """Each cell's index into ``values``. One that is not there gets the last, or -1 if empty."""
    codes, distinct = factorize(cells)
    return _lookup([*map(category_text, distinct)], values)[codes]


def choose_categories(matrix: Matrix) -> dict[int, list[str]]:
    """The commonest values of each categorical column, sorted."""
    if not matrix.categories:
        return {}
    counts = reduce_rows(matrix.values, partial(_count_codes, matrix.categories), sum)
    chosen, first = {}, 0
    for column, values in sorted(matrix.categories.items()):
        own = counts[first : first + len(values) + 1].tolist()
        first += len(own)
        found = Counter(dict(zip(values, own[1:], strict=True))) + Counter({EMPTY: own[0]})
        if len(found) > max(MOST_INDICATORS, _ID_SHARE * found.total()):
            raise InputError(
                f"Column {_title(matrix, column)} has {len(found):,} values in "
                f"{found.total():,} rows, so it is an id and no category. Drop it."
            )
        chosen[column] = sorted(sorted(found, key=lambda v: (-found[v], v))[:MOST_INDICATORS])
    return chosen


def recode(matrix: Matrix, categories: dict[int, list[str]]) -> Matrix:
    """The matrix with a schema's ``categories``. Numbers in such a column are taken as values."""
    for column in matrix.categories.keys() - categories.keys():
        raise InputError(
            f"Column {_title(matrix, column)} holds categories, but the source's holds numbers."
        )
    wanted = with_other(categories)
    if matrix.categories == wanted:
        return matrix
    lookups = {c: _lookup(values, wanted[c]) for c, values in matrix.categories.items()}
    dtype = np.result_type(getattr(matrix.values, "dtype", np.float32), np.float32)
    values = derive(partial(_recode_rows, lookups, wanted, dtype), matrix.values, dtype)
    return Matrix(values, matrix.names, wanted)


def _lookup(texts: Sequence[str], values: Sequence[str]) -> np.ndarray:
    """From an index into ``texts``, or -1 for an empty cell, to one into ``values``."""
    places = {value: place for place, value in enumerate(values)}
    other = places.get(_OTHER, -1)
    return np.array([places.get(text, other) for text in (*texts, EMPTY)])


def _recode_rows(
    lookups: dict[int, np.ndarray], wanted: dict[int, list[str]], dtype: np.dtype, x: Any
) -> np.ndarray:
    out = x.astype(dtype) if isinstance(x, np.ndarray) else x.astype(dtype).toarray()
    for column, values in wanted.items():
        cells = out[:, column]
        known = lookups.get(column)
        out[:, column] = code_cells(cells, values) if known is None else known[cells.astype(int)]
    return out


def _count_codes(categories: dict[int, list[str]], x: np.ndarray) -> np.ndarray:
    """For one column after another: the empty cells, and then the rows with each value."""
    return np.concatenate(
        [
            np.bincount(x[:, column].astype(int) + 1, minlength=len(values) + 1)
            for column, values in sorted(categories.items())
        ]
    )


def _title(matrix: Matrix, column: int) -> str:
    return repr(matrix.names[column] if matrix.names else column)
