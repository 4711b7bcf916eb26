"""Feather, and Arrow's IPC files and streams."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.opened import OpenFile, Request
from emfs_dask.data.readers.parquet import arrow_file


def open_feather(file: InputFile, request: Request) -> OpenFile:
    stream = request.cleanup.enter_context(file.seekable())
    is_stream, size = stream.read(6) != b"ARROW1", stream.seek(0, 2)

    def reader() -> pa.ipc.RecordBatchStreamReader | pa.ipc.RecordBatchFileReader:
        stream.seek(0)
        return pa.ipc.open_stream(stream) if is_stream else pa.ipc.open_file(stream)

    def read(positions: list[int], n_rows: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        source = reader()
        numbers = () if is_stream else range(source.num_record_batches)
        for batch in source if is_stream else map(source.get_batch, numbers):
            batch.validate(full=True)  # Arrow otherwise trusts a damaged file's offsets
            for start in range(0, len(batch), n_rows):
                yield batch.select(positions).slice(start, n_rows), stream.tell() / size

    return arrow_file(file, request, reader().schema, read)
