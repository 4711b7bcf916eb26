"""What a missing or infinite value among the numeric features does."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from emfs_dask.data.readers.columns import Roles
from emfs_dask.data.readers.names import quoted
from emfs_dask.data.readers.opened import FileRows
from emfs_dask.data.readers.options import ReadOptions
from emfs_dask.errors import InputError
from emfs_dask.table.arrays import find_gaps

_LARGEST = np.finfo(np.float32).max


def treat_missing(
    piece: FileRows, dropped: np.ndarray, roles: Roles, file: object, options: ReadOptions
) -> int:
    """Fill ``piece.x`` or add to ``dropped``, and return how many values were filled."""
    x, policy = piece.x, options.missing or "error"
    cells = x.data if sparse.issparse(x) else x
    if cells.min(initial=0) >= -_LARGEST and cells.max(initial=0) <= _LARGEST:  # false with any NaN
        return 0
    cells[np.abs(cells) > _LARGEST] = np.inf
    rows, places = find_gaps(x)
    rows, places = rows[~dropped[rows]], places[~dropped[rows]]
    if policy == "pass" or not len(rows):
        return 0
    if policy == "drop":
        dropped[rows] = True
        return 0
    if policy == "error":
        row, place = rows[0], places[0]
        what = "missing" if np.isnan(x[row, place]) else "infinite or beyond 3.4e38"
        title = roles.titles[roles.numeric[place]]
        raise InputError(
            f"{file}, row {piece.rows[row]}, column {quoted(title)}: "
            f"the value is {what}. Give --missing mean or --missing zero to fill such "
            "values, or --missing drop to leave their rows out."
        )
    means = options.fill if policy == "mean" else None
    x[rows, places] = 0 if means is None else np.delete(means, list(roles.categorical))[places]
    return len(rows)
