"""Weka's ARFF, with dense or sparse rows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from emfs_dask.data.readers.decoding import read_lines
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.grid import Grid, Row, open_grid
from emfs_dask.data.readers.names import tidy
from emfs_dask.data.readers.opened import OpenFile, Request
from emfs_dask.errors import InputError

_TYPED_ATTRIBUTE = re.compile(
    r"""^(@attribute (?:".*"|'.*'|\S+))\s+(?:numeric|real|integer|date)\b[^{}]*$""", re.IGNORECASE
)


def open_arff(file: InputFile, request: Request) -> OpenFile:
    attributes, _ = _load(file, request)
    grid = Grid([tidy(name) for name, _ in attributes], len(attributes), strict=True)
    table = open_grid(file, request, grid, lambda: _load(file, request)[1])
    nominal = (  # {0, 1} is a feature as it stands
        i
        for i, (_, kind) in enumerate(attributes)
        if isinstance(kind, list) and {*kind} - {"0", "1"}
    )
    return replace(table, categorical=frozenset(nominal))


def _load(file: InputFile, request: Request) -> tuple[list[tuple[str, Any]], Iterator[Row]]:
    """The attributes' names and types, and the rows."""
    # This is liac-arff, which has no wheel of its own. SciPy's parser lacks sparse rows and text.
    from sklearn.externals import _arff  # slow to import

    line, done = 0, 0.0

    def lines() -> Iterator[str]:
        nonlocal line, done
        for line, text, done in read_lines(file, request.options.encoding):  # noqa: B007
            if text.lstrip().startswith("@"):
                # As text, since the parser refuses dates and cuts the fractions off "integers".
                text = _TYPED_ATTRIBUTE.sub(r"\1 string", " ".join(text.split(None, 1)).strip())
            yield text

    @contextmanager
    def errors() -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (_arff.ArffException, ValueError) as error:
            cause = re.sub(r",? (at|in) line %d", "", getattr(error, "message", ""))[:200]
            raise InputError(f"{file}, row {line}: this is not valid ARFF. {cause}") from None

    def rows() -> Iterator[Row]:
        with errors():
            for values in content["data"]:
                yield Row(line, ["" if v is None else str(v) for v in values], done=done)

    with errors():
        content = _arff.load(lines(), return_type=_arff.DENSE_GEN)
    return content["attributes"], rows()
