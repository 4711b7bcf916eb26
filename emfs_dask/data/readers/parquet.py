"""Parquet, a few rows at a time."""

from __future__ import annotations

import shlex
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.table import (
    Column,
    FileRows,
    OpenFile,
    Request,
    as_floats,
    batch_rows,
    quoted,
    tidy,
)
from emfs_dask.errors import InputError

_NUMERIC = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_boolean,
    pa.types.is_decimal,
    pa.types.is_null,
)


@contextmanager
def open_parquet(file: InputFile, request: Request) -> Iterator[OpenFile]:
    with file.seekable() as stream:
        parquet = pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        schema = parquet.schema_arrow
        index = [*(schema.pandas_metadata or {}).get("index_columns", []), "Unnamed: 0"]

        def pieces(features: list[int], side: list[Column]) -> Generator[FileRows, None, None]:
            wanted = [schema.names[int(i)] for i in dict.fromkeys([*features, *side])]
            start = 0
            for batch in parquet.iter_batches(
                batch_rows(len(wanted)), columns=wanted, use_threads=False
            ):
                x = np.empty((len(features), len(batch)))
                for place, i in enumerate(features):
                    x[place] = _numbers(_decoded(batch[schema.names[i]]), schema.names[i], file)
                others = {i: _decoded(batch[schema.names[int(i)]]) for i in side}
                rows = np.arange(start, start + len(batch)) + 1
                start += len(batch)
                yield FileRows(as_floats(x.T), others, rows, start / parquet.metadata.num_rows)

        yield OpenFile(
            [tidy(name) for name in schema.names],
            len(schema),
            pieces,
            index=frozenset(i for i, name in enumerate(schema.names) if name in index),
            may_hold_ids=True,
        )


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _numbers(column: pa.Array, name: str, file: InputFile) -> np.ndarray:
    if not any(test(column.type) for test in _NUMERIC):
        flag = shlex.quote(tidy(name))
        raise InputError(
            f"{file}, column {quoted(name)}: its type is {column.type}, and features are numbers. "
            f"Give --drop {flag} to ignore it, --keep {flag} to copy it to the predictions, "
            f"or --label {flag}."
        )
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
