"""``correct`` for rows of any kind: at once in memory, and lazily for Dask and stores."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import zarr

from emfs_dask.deferred import da, dask, is_dask_array
from emfs_dask.estimators.frames import is_dask_frame
from emfs_dask.estimators.inputs import as_ids
from emfs_dask.estimators.matrices import checked_zarr, fitted_matrix, known_lengths
from emfs_dask.estimators.rowwise import distinct_ids, map_chunks
from emfs_dask.model.categories import is_one_id
from emfs_dask.model.corrector import Corrector
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.rows import require_same_order
from emfs_dask.storage.rows import RowStore
from emfs_dask.table.arrays import as_dask, as_dense


def correct_rows(model: FittedModel, X: Any, sample_domain: Any, title: str) -> Any:
    require_same_order(X, sample_domain=sample_domain)
    names = distinct_ids(sample_domain)
    corrector = Corrector(model, names)
    x = fitted_matrix(corrector.schema, X, model=title).values
    corrector.warn_of_uncorrected()
    ids = sample_domain
    if not (ids is None or is_one_id(ids)):
        x = known_lengths(x)
        ids = as_ids(ids, x.shape[0])
    if is_dask_frame(X):
        return _by_partition(corrector, X, x, ids, names[0])
    if isinstance(X, RowStore):
        return map_chunks(partial(_stored, corrector), as_dask(x), ids, names[0])
    if is_dask_array(X) or isinstance(X, zarr.Array):
        rows = as_dask(checked_zarr(X, "X") if isinstance(X, zarr.Array) else known_lengths(X))
        return map_chunks(partial(_chunk, corrector), rows, ids, names[0])
    return corrector(X, np.asarray(ids[:]) if getattr(ids, "shape", ()) else ids)


def _by_partition(corrector: Corrector, frame: Any, x: Any, ids: Any, one_id: Any) -> Any:
    import dask.dataframe as dd

    meta = corrector(frame._meta, one_id)
    if not getattr(ids, "shape", ()):
        return frame.map_partitions(partial(corrector, ids=ids), meta=meta)
    pieces = da.asarray(ids[:]).rechunk((x.chunks[0],)).to_delayed()
    task = dask.delayed(corrector, traverse=False, pure=False)
    parts = [task(*own) for own in zip(frame.to_delayed(), pieces, strict=True)]
    return dd.from_delayed(
        parts, meta=meta, divisions=frame.divisions if frame.known_divisions else None
    )


def _chunk(corrector: Corrector, x: Any, ids: Any, _: int | None) -> np.ndarray:
    return corrector(as_dense(x), ids)


def _stored(corrector: Corrector, x: Any, ids: Any, _: int | None) -> np.ndarray:
    """A store's gaps are infinity."""
    found = corrector.values(x, ids)
    return np.where(np.isfinite(found), found, np.nan)
