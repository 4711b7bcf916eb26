"""JSON Lines: an object on each line, whose keys are the columns."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from emfs_dask.data.readers.decoding import read_lines
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.grid import Grid, Row, open_grid
from emfs_dask.data.readers.names import tidy
from emfs_dask.data.readers.opened import OpenFile, Request, check_width
from emfs_dask.errors import InputError

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # labels and ids stay as typed


def open_json_lines(file: InputFile, request: Request) -> OpenFile:
    keys: dict[str, Any] = {}
    for _, record, _ in _records(file, request):  # any line may bring a new key
        keys |= record
        check_width(len(keys), file)
    if all(isinstance(value, dict | list) for value in keys.values()):
        raise InputError(f"{file} is nested JSON. Save it with one flat object on each line.")

    def rows() -> Iterator[Row]:
        for line, record, done in _records(file, request):
            yield Row(line, [_as_typed(record.get(key)) for key in keys], done=done)

    return open_grid(file, request, Grid(list(map(tidy, keys)), len(keys), strict=True), rows)


def _records(file: InputFile, request: Request) -> Iterator[tuple[int, dict[str, Any], float]]:
    for line, text, done in read_lines(file, request.options.encoding):
        try:
            record = _DECODER.decode(text)
        except json.JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{file}, row {line}: each line must be one whole JSON object.")
        yield line, record, done


def _as_typed(value: Any) -> str:
    if value is None or value != value:  # Python writes a missing label as NaN
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
