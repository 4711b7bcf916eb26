"""Parquet, Feather and Arrow's IPC formats, which are all read as Arrow's record batches."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from emfs_dask.data.cells import is_number, matches, tidy
from emfs_dask.data.readers.columns import named_like_no_measurement
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.opened import (
    Column,
    FileRows,
    OpenFile,
    Request,
    add_elements,
    batch_rows,
    holds_dates,
    not_numbers,
    uneven_list,
)
from emfs_dask.errors import InputError

ReadColumns = Callable[[list[int], int], Iterable[tuple[pa.RecordBatch, float]]]
"""Given columns' positions and a number of rows, yields batches and the share read so far."""

_NUMERIC = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_boolean,
    pa.types.is_decimal,
    pa.types.is_null,
)
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_FEWEST_ROWS = 512


def open_parquet(file: InputFile, request: Request) -> OpenFile:
    stream = request.cleanup.enter_context(file.seekable())
    parquet = pq.ParquetFile(
        stream, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
    )
    schema = parquet.schema_arrow
    names = schema.names
    # Some writers leave the file's own count of rows at 0.
    total = sum(parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups))

    def read(positions: list[int], n_rows: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        wanted, seen = [names[i] for i in positions], 0
        for batch in parquet.iter_batches(n_rows, columns=wanted, use_threads=False):
            seen += len(batch)
            yield batch, seen / total
        if seen != total:
            raise InputError(f"{file} is damaged: {seen:,} of its {total:,} rows can be read.")

    return arrow_file(file, request, schema, read)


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


def arrow_file(file: InputFile, request: Request, schema: pa.Schema, read: ReadColumns) -> OpenFile:
    """The table with this schema. A column ``v`` of lists gives ``v[0]``, ``v[1]`` and so on."""
    own, types = schema.names, schema.types
    names = [tidy(name) for name in own]
    lists: dict[int, range] = {}
    for i, kind in enumerate(types):
        holds_lists = isinstance(kind, _LISTS) and _is_numeric(kind.value_type)
        if holds_lists and not matches((*request.options.drop, *request.options.keep), names[i]):
            lengths = (pc.list_value_length(batch[own[i]]) for batch, _ in read([i], 64))
            if length := next((n for part in lengths for n in part.to_pylist() if n), 0):
                lists[i] = add_elements(names, i, length, file)
    parents: dict[Column, int] = {
        element: i for i, elements in lists.items() for element in elements
    }

    def pieces(features: list[int], side: list[Column]) -> Generator[FileRows, None, None]:
        if odd := {
            names[i]: types[i] for i in features if not (i in parents or _is_numeric(types[i]))
        }:
            raise not_numbers(file, odd, request.options)
        columns_asked: list[Column] = [*features, *side]
        wanted = list(dict.fromkeys(parents.get(i, int(i)) for i in columns_asked))
        used_lists = {parents[i] for i in columns_asked if i in parents}
        kinds = {types[parents[i]].value_type if i in parents else types[i] for i in features}
        is_narrow = kinds == {pa.float32()}
        # Each batch costs some time for each column, so a wide table gets larger batches.
        usual = batch_rows(len(features) + len(side))
        start = 0
        for batch, done in read(wanted, min(max(usual, _FEWEST_ROWS), 8 * usual)):
            rows = np.arange(start, start + len(batch)) + 1
            start += len(batch)
            columns = {i: batch[own[i]] for i in wanted}
            elements: dict[Column, np.ndarray] = {}
            for i in used_lists:
                matrix = _list_values(columns[i], len(lists[i]), names[i], rows, file)
                elements.update(zip(lists[i], matrix.T, strict=True))
            x = np.empty((len(features), len(batch)), np.float32 if is_narrow else np.float64)
            for place, i in enumerate(features):
                x[place] = elements[i] if i in parents else _numbers(columns[i])
            others = {
                i: pa.array(elements[i]) if i in parents else _decoded(columns[int(i)])
                for i in side
            }
            yield FileRows(x.T, others, rows, done)

    index = [*(schema.pandas_metadata or {}).get("index_columns", []), "Unnamed: 0"]
    dates, categorical = _typed(schema, read) if request.finds_dates else (frozenset[int](),) * 2
    return OpenFile(
        names,
        len(names),
        pieces,
        index=frozenset(i for i, name in enumerate(own) if name in index).union(*lists.values()),
        categorical=categorical if request.columns is None else frozenset(),
        dates=dates,
        lists=lists,
        may_hold_ids=True,
    )


def _typed(schema: pa.Schema, read: ReadColumns) -> tuple[frozenset[int], frozenset[int]]:
    """The columns of dates, and those of categories as in a frame.

    Strings are categories unless they are dates, ids, notes or numbers as text.
    """
    described = (schema.pandas_metadata or {}).get("columns", [])
    marked = {one.get("field_name") for one in described if one["pandas_type"] == "categorical"}
    names, dates, categorical, strings = schema.names, set(), set(), []
    for i, kind in enumerate(schema.types):
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
            dates.add(i)
        elif pa.types.is_dictionary(kind) or names[i] in marked:
            categorical.add(i)
        elif kind in _STRINGS:
            strings.append(i)
    for batch, _ in islice(read(strings, _FEWEST_ROWS), 1) if strings else ():
        for i in strings:
            distinct = {*(cells := batch[names[i]].to_pylist())} - {None, ""}
            recur = len(distinct) <= max(10, len(batch) // 2)
            if holds_dates(cells):
                dates.add(i)
            elif recur and 2 * sum(map(is_number, distinct)) <= len(distinct):
                categorical.add(i)
    return frozenset(dates), frozenset(
        i for i in categorical if not named_like_no_measurement(names[i])
    )


def _is_numeric(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return any(test(kind) for test in _NUMERIC)


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _numbers(column: pa.Array) -> np.ndarray:
    if not pa.types.is_floating(column.type):
        column = _decoded(column).cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False)


def _list_values(
    column: pa.Array, length: int, name: str, rows: np.ndarray, file: InputFile
) -> np.ndarray:
    """The lists as (rows, length). A null or empty list is a row of missing values."""
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    if (wrong := np.flatnonzero((lengths != length) & (lengths != 0))).size:
        raise uneven_list(file, rows[wrong[0]], name, lengths[wrong[0]], length)
    values = np.full((len(column), length), np.nan)
    values[lengths > 0] = _numbers(column.flatten()).reshape(-1, length)
    return values
