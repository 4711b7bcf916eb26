"""A 64-bit digest of a table that is a sum over rows, and so does not depend on the blocks.

It tells changed data from unchanged. It is not cryptographic.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from pandas.util import hash_array

from emfs_dask.model.base import steps


def hash_rows(x: np.ndarray) -> np.ndarray:
    """A uint64 for each row of a float32 matrix, from the bits of its values."""
    multipliers = hash_array(np.arange(1, x.shape[1] + 1)) | np.uint64(1)
    pieces = steps(0, len(x), max(1, 2**18 // x.shape[1]))
    return hash_array(np.concatenate([x[rows].view(np.uint32) @ multipliers for rows in pieces]))


def hash_values(values: Sequence[Any]) -> np.ndarray:
    return hash_array(np.array([repr(value) for value in values], dtype=object))


def digest_of(hashes: np.ndarray, places: np.ndarray) -> int:
    return int(hash_array(hashes + hash_array(places)).sum())
