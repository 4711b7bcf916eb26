"""A pandas or Dask frame as a Parquet file, so that it is read by the same rules as a file."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from emfs_dask.engine.runner import compute
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location

_ROWS_AT_ONCE = 2**16


@contextmanager
def as_file(frame: Any) -> Iterator[Location]:
    """A temporary file of the frame's rows. A named index becomes a column."""
    if not hasattr(frame, "columns") or not hasattr(frame, "iloc"):
        raise InputError(
            f"Recordings must be a path, or a pandas or Dask DataFrame, not {type(frame).__name__}."
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "frame.parquet"
        _write(frame, path)
        yield Location(str(path), title="The frame")


def _write(frame: Any, path: Path) -> None:
    in_memory = isinstance(frame, pd.DataFrame)
    with ExitStack() as stack:
        writer = None
        for part in [frame] if in_memory else (compute(lazy)[0] for lazy in frame.partitions):
            if part.empty:
                continue
            named = [name for name in part.index.names if name and name not in part.columns]
            part = (part.reset_index(named) if named else part).rename(columns=str)
            try:
                table = pa.Table.from_pandas(part, preserve_index=False).replace_schema_metadata()
                writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema))
                writer.write_table(table.cast(writer.schema), _ROWS_AT_ONCE)
            except (pa.ArrowException, ValueError) as error:
                raise InputError(
                    f"Each column of the frame needs its own name and one type: {error}"
                ) from None
    if writer is None:
        raise InputError("The frame has no rows.")
