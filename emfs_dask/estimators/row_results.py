"""A landmark fit's results for each row, in line with the rows that ``fit`` was given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emfs_dask.deferred import da
from emfs_dask.engine.columns import count_by_block


@dataclass(frozen=True)
class RowResults:
    fitted: np.ndarray | Callable[[], da.Array]
    """Records for the rows that were fitted on, or what makes them lazily."""
    used: Any = None
    """A NumPy or Dask mask of those rows, unless they are all."""

    @cached_property
    def records(self) -> Any:
        """A record for each row that was given. It is all zeros if the row was ignored."""
        fitted = self.fitted() if callable(self.fitted) else self.fitted
        if self.used is None:
            return fitted
        if isinstance(fitted, np.ndarray):
            return _spread(np.asarray(self.used), fitted)
        mask = da.asarray(self.used).rechunk(max(fitted.chunks[0]))
        ends = np.cumsum(count_by_block(mask)).tolist()
        parts = [
            da.map_blocks(
                _spread,
                block,
                fitted[start:end].rechunk(-1),
                chunks=block.chunks,
                meta=da.utils.meta_from_array(fitted),
            )
            for block, start, end in zip(mask.blocks, [0, *ends], ends, strict=False)
        ]
        return da.concatenate(parts)


def _spread(mask: np.ndarray, records: np.ndarray) -> np.ndarray:
    out = np.zeros(len(mask), dtype=records.dtype)
    out[mask] = records
    return out
