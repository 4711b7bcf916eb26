"""Seeded choices of rows that depend on each row's place alone, and so not on the blocks."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from emfs_dask.engine.rows import Block

_EVEN_SHARE = 0.1


class Purpose(IntEnum):
    """Each has a lottery of its own."""

    SAMPLE = 0
    FOLD = 1
    LANDMARK = 2


class Placed(NamedTuple):
    """Labelled rows with their numbers in the whole input."""

    x: np.ndarray
    y: np.ndarray
    domain: np.ndarray
    place: np.ndarray

    @classmethod
    def of(cls, block: Block, block_rows: int) -> Placed:
        places = block.number * block_rows + np.arange(len(block.x))
        return cls(block.x, block.y, block.domain, places)

    def take(self, rows: np.ndarray | slice) -> Placed:
        return Placed(*(field[rows] for field in self))


def join(parts: Sequence[Placed]) -> Placed:
    return Placed(*map(np.concatenate, zip(*parts, strict=True)))


def lottery(places: np.ndarray, seed: int, purpose: Purpose) -> np.ndarray:
    """A number in [0, 1) for each row."""
    salt = hash_array(np.array([len(Purpose) * seed + purpose + 1], dtype=np.uint64))
    return (hash_array(places.astype(np.uint64) + salt) >> np.uint64(11)) / 2.0**53


def sampling_rates(counts: np.ndarray, most: int) -> np.ndarray:
    """The chance for the rows of each stratum that gives about ``most`` rows, or all there are.

    A tenth of the sample is shared evenly among the strata, so that small ones are in it.
    """
    if counts.sum() <= most:
        return np.ones(counts.shape)
    even = _EVEN_SHARE / (np.count_nonzero(counts) * np.maximum(counts, 1))
    return np.minimum(1, most * (even + (1 - _EVEN_SHARE) / counts.sum()))


def sample_block(rates: np.ndarray, seed: int, block_rows: int, block: Block) -> Placed:
    """The block's part of the sample with these (sources, classes) ``rates``."""
    rows = Placed.of(block, block_rows)
    return rows.take(lottery(rows.place, seed, Purpose.SAMPLE) < rates[rows.domain, rows.y])
