"""A 64-bit digest of a table that is a sum over rows, and so does not depend on the blocks.

It tells changed data from unchanged. It is not cryptographic.
"""

from __future__ import annotations

import numpy as np
from pandas.util import hash_array

from emfs_dask.model.base import steps


def hash_rows(x: np.ndarray) -> np.ndarray:
    """A uint64 for each row of a float matrix, from the bits of its values."""
    bits = x.view(np.uint32) if x.itemsize == 4 else np.ascontiguousarray(x).view(np.uint32)
    multipliers = hash_array(np.arange(1, bits.shape[1] + 1)) | np.uint64(1)
    pieces = steps(0, len(x), max(1, 2**18 // bits.shape[1]))
    return hash_array(np.concatenate([bits[rows] @ multipliers for rows in pieces]))


def digest_of(hashes: np.ndarray, places: np.ndarray) -> int:
    return int(hash_array(hashes + hash_array(places)).sum())
