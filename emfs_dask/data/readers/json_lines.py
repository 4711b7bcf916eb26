"""JSON Lines: an object on each line, whose keys are the columns."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from emfs_dask.data.readers.decoding import read_lines
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.grid import Grid, Row, open_grid
from emfs_dask.data.readers.names import tidy
from emfs_dask.data.readers.opened import OpenFile, Request, add_elements, check_width, uneven_list
from emfs_dask.errors import InputError

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # labels and ids stay as typed
_EMPTY: tuple[Any, ...] = (None, [])


def open_json_lines(file: InputFile, request: Request) -> OpenFile:
    """A key ``v`` with lists of numbers gives the columns ``v[0]``, ``v[1]`` and so on."""
    first_values: dict[str, Any] = {}
    n_rows = 0
    for _, record, _ in _records(file, request):  # any line may bring a new key
        n_rows += 1
        first_values |= {k: v for k, v in record.items() if first_values.get(k) in _EMPTY}
        check_width(len(first_values), file)
    keys, names = list(first_values), list(map(tidy, first_values))
    lists = {
        i: add_elements(names, i, len(value), file)
        for i, value in enumerate(first_values.values())
        if _is_list_of_numbers(value) and not request.options.sets_aside(names[i])
    }
    is_nested = all(isinstance(value, dict | list) for value in first_values.values())
    # A source of one line, such as {"a": [1, 2], "b": [3, 4]}, is a whole table stored by columns.
    if is_nested and (not lists or (n_rows == 1 and request.columns is None)):
        raise InputError(f"{file} is nested JSON. Save it with one flat object on each line.")

    def rows() -> Iterator[Row]:
        for line, record, done in _records(file, request):
            values = [record.get(key) for key in keys]
            for i, places in lists.items():
                elements = [None] * len(places) if values[i] in _EMPTY else values[i]
                elements = elements if isinstance(elements, list) else [elements]
                if len(elements) != len(places):
                    raise uneven_list(file, line, names[i], len(elements), len(places))
                values += elements
            yield Row(line, list(map(_as_typed, values)), done=done)

    table = open_grid(file, request, Grid(names, len(names), strict=True), rows)
    return replace(table, lists=lists, index=table.index.union(*lists.values()))


def _is_list_of_numbers(value: Any) -> bool:
    is_list = isinstance(value, list) and len(value) > 0
    return is_list and all(isinstance(element, int | float | None) for element in value)


def _records(file: InputFile, request: Request) -> Iterator[tuple[int, dict[str, Any], float]]:
    for line, text, done in read_lines(file, request.options.encoding):
        try:
            record = _DECODER.decode(text)
        except json.JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{file}, row {line}: each line must be one whole JSON object.")
        if nested := [key for key, value in record.items() if isinstance(value, dict | list)]:
            with_numbers = json.loads(text)
            record |= {key: with_numbers[key] for key in nested}
        yield line, record, done


def _as_typed(value: Any) -> str:
    if value is None or value != value:  # Python writes a missing label as NaN
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
