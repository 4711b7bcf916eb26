"""Some of a table's rows, in memory and ready for arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from emfs_dask.model.base import steps


class Block(NamedTuple):
    x: np.ndarray
    """(rows, encoded columns) float32. It may be the caller's own array: never write into it."""
    y: np.ndarray
    """(rows,) class codes, or (rows, outputs) float64. 0 where a row is not labelled."""
    weight: np.ndarray
    """(rows,) float32, with the mean 1 over the table's labelled rows. 0 if a row is ignored."""
    domain: np.ndarray
    """(rows,) indices into `Table.domains`."""
    labelled: np.ndarray
    """(rows,) bool: whether a fit may use the row's ``y``."""
    place: np.ndarray
    """(rows,) each row's number in the whole table."""
    group: np.ndarray | None = None
    """(rows,) `group_keys`, or None if the table has no groups."""

    @property
    def counted(self) -> np.ndarray:
        """The positions of the rows that a fit learns from."""
        return np.flatnonzero(self.labelled & (self.weight > 0))

    def take(self, rows: np.ndarray | slice) -> Block:
        return Block._make(None if field is None else field[rows] for field in self)

    @staticmethod
    def join(blocks: Sequence[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        fields = zip(*blocks, strict=True)
        return Block._make(None if own[0] is None else np.concatenate(own) for own in fields)


def blanked(x: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """With 0 in these columns."""
    return np.where(np.isin(np.arange(x.shape[1]), columns), 0, x) if len(columns) else x


def hash_rows(x: np.ndarray) -> np.ndarray:
    """A uint64 for each row of a float matrix, from the bits of its values."""
    bits = x.view(np.uint32) if x.itemsize == 4 else np.ascontiguousarray(x).view(np.uint32)
    multipliers = hash_array(np.arange(1, bits.shape[1] + 1)) | np.uint64(1)
    pieces = steps(0, len(x), max(1, 2**18 // bits.shape[1]))
    return hash_array(np.concatenate([bits[rows] @ multipliers for rows in pieces]))
