"""What becomes of a row, as a function of the row alone: suspect, weight and landmark.

So nothing is kept for each row. Any pass, on any blocks, can work these out again.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emfs_dask.engine.sample import Purpose, uniform_per_row
from emfs_dask.landmarks.consensus import Consensus
from emfs_dask.table.block import Block


class Weighting(NamedTuple):
    """The sources' solutions. A *fill* is a row's landmark weight as a share of its cap.

    Attributes
    ----------
    directions : (sources, h)
    slopes, offsets : (sources, classes). A row z has the fill
        ``clip(slope * z @ direction - offset, 0, 1)``, and slope 0 gives equal fills.
    drawn : (sources, classes). 0 keeps the rows above half the cap. 1 draws each row with its fill
        as the chance, where too many fills lie between for a threshold to keep the right share.
    """

    directions: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    drawn: np.ndarray


class RowOutcomes(NamedTuple):
    fill: np.ndarray
    is_landmark: np.ndarray
    is_suspect: np.ndarray


@dataclass(frozen=True)
class LandmarkRule:
    consensus: Consensus | None
    weighting: Weighting
    seed: int

    def __call__(self, features: np.ndarray, rows: Block) -> RowOutcomes:
        directions, slopes, offsets, drawn = self.weighting
        scores = np.zeros(len(features))
        for source in np.unique(rows.domain):
            own = rows.domain == source
            scores[own] = (features if own.all() else features[own]) @ directions[source]
        group = rows.domain, rows.y
        fill = np.clip(slopes[group] * scores - offsets[group], 0, 1)
        is_suspect = np.zeros(len(fill), dtype=bool)
        if self.consensus:
            is_suspect = self.consensus(features, rows)[1]
            fill[is_suspect] = 0
        draws = uniform_per_row(rows.place, self.seed, Purpose.LANDMARK)
        return RowOutcomes(fill, fill > np.where(drawn[group], draws, 0.5), is_suspect)
