"""Columns beside the features that hold numbers: weights, and a regression's labels."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pyarrow as pa

from emfs_dask.data.readers.cells import decimal_evidence, parse_number
from emfs_dask.data.readers.labels import distinct_values
from emfs_dask.data.readers.names import quoted
from emfs_dask.data.readers.opened import FileRows
from emfs_dask.errors import InputError


class Quantities:
    """Reads such columns of one file, whose features may never show its decimal mark."""

    def __init__(self, decimal: str | None, delimiter: str | None) -> None:
        self._decimal = decimal
        self._delimiter = delimiter

    def read(
        self, column: pa.Array, role: str, piece: FileRows, file: object, title: str
    ) -> np.ndarray:
        """The column as float64, with NaN for a missing value."""

        def refuse(faulty: np.ndarray, problem: str) -> None:
            if faulty.any():
                row = int(faulty.argmax())
                raise InputError(
                    f"{file}, row {piece.rows[row]}, column {quoted(title)}: the {role} "
                    f"{quoted(str(column[row].as_py()))} {problem}"
                )

        self._decimal = self._decimal or piece.decimal
        numbers = self._cast(column)
        if numbers is None:
            codes, values = distinct_values(column, f"{file}, column {quoted(title)}")
            cells = ["" if value is None else str(value) for value in values]
            if self._decimal is None:
                self._decimal, unclear = decimal_evidence(cells, self._delimiter)
                if unclear:
                    refuse(
                        np.array([cell == unclear for cell in cells])[codes],
                        "could be a decimal fraction or a number of thousands. "
                        "Name the decimal mark with --decimal.",
                    )
            parsed = [parse_number(cell, self._decimal) for cell in cells]
            refuse(np.array([number is None for number in parsed])[codes], "is not a number.")
            numbers = np.array(parsed, dtype=np.float64)[codes]
        if role == "weight":
            refuse((numbers < 0) | np.isinf(numbers), "must be finite and not negative.")
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def _cast(self, column: pa.Array) -> np.ndarray | None:
        """The quick way, for numeric types and for text that Arrow reads as we would."""
        if pa.types.is_string(column.type) and (
            self._decimal == "," or (self._decimal is None and self._delimiter == ";")
        ):
            return None
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return None
