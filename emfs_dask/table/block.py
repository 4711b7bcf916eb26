"""Some of a table's rows, in memory and ready for arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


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

    @property
    def counted(self) -> np.ndarray:
        """The positions of the rows that a fit learns from."""
        return np.flatnonzero(self.labelled & (self.weight > 0))

    def take(self, rows: np.ndarray | slice) -> Block:
        return Block(*(field[rows] for field in self))

    @staticmethod
    def join(blocks: Sequence[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        return Block(*map(np.concatenate, zip(*blocks, strict=True)))
