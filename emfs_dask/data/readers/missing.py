"""What a missing or infinite value among the numeric features does."""

from __future__ import annotations

import numpy as np

from emfs_dask.data.readers.columns import Roles
from emfs_dask.data.readers.names import quoted
from emfs_dask.data.readers.opened import FileRows
from emfs_dask.data.readers.options import ReadOptions
from emfs_dask.errors import InputError

_LARGEST = np.finfo(np.float32).max


def treat_missing(
    piece: FileRows, dropped: np.ndarray, roles: Roles, file: object, options: ReadOptions
) -> int:
    """Fill ``piece.x`` or add to ``dropped``, and return how many values were filled."""
    x, policy = piece.x, options.missing or "error"
    if x.min(initial=0) >= -_LARGEST and x.max(initial=0) <= _LARGEST:  # false with any NaN
        return 0
    x[np.abs(x) > _LARGEST] = np.inf
    bad = ~np.isfinite(x)
    bad[dropped] = False
    if policy == "pass" or not bad.any():
        return 0
    if policy == "drop":
        dropped |= bad.any(axis=1)
        return 0
    if policy == "error":
        row, place = np.unravel_index(bad.argmax(), bad.shape)
        what = "missing" if np.isnan(x[row, place]) else "infinite or beyond 3.4e38"
        title = roles.titles[roles.numeric[place]]
        raise InputError(
            f"{file}, row {piece.rows[row]}, column {quoted(title)}: "
            f"the value is {what}. Give --missing mean or --missing zero to fill such "
            "values, or --missing drop to leave their rows out."
        )
    means = options.fill if policy == "mean" else None
    np.copyto(x, 0 if means is None else np.delete(means, list(roles.categorical)), where=bad)
    return int(bad.sum())
