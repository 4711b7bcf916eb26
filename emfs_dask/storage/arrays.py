"""The arrays of a row store. Each slices by rows, and reports a lost or damaged chunk."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import zarr
from scipy import sparse

from emfs_dask.errors import StoreError
from emfs_dask.storage import format as fmt
from emfs_dask.storage.location import Location

NO_TEXT = "\uffff"  # what an absent chunk reads as: Unicode keeps it out of texts


@dataclass(frozen=True)
class StoredArray:
    """One of our Zarr arrays. It is cheap to send to a worker, and slicing it reads and checks."""

    location: Location
    array: zarr.Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return fmt.read_checked(self.array, rows, self.location)


@dataclass(frozen=True)
class StoredWithOffsets(StoredArray):
    """float32 rows that read as float64, with the (chunks, columns) ``offsets`` added back."""

    offsets: StoredArray

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64)

    def __getitem__(self, rows: slice) -> np.ndarray:
        chunks = np.arange(*rows.indices(self.shape[0])) // self.array.chunks[0]
        first = int(chunks.min(initial=self.offsets.shape[0]))
        values = self.offsets[first : int(chunks.max(initial=0)) + 1][chunks - first]
        values += super().__getitem__(rows)
        return values


@dataclass(frozen=True)
class StoredSparse(StoredArray):
    """Rows that read as a CSR array. ``array`` says where each row's non-zeros end."""

    values: StoredArray
    columns: StoredArray
    n_columns: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[0], self.n_columns

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def nnz(self) -> int:
        return self.values.shape[0]

    def __getitem__(self, rows: slice) -> sparse.csr_array:
        start, stop, _ = rows.indices(self.shape[0])
        bounds = super().__getitem__(slice(max(0, start - 1), stop))
        bounds = bounds if start else np.append(0, bounds)
        own = slice(int(bounds[0]), int(bounds[-1]))
        parts = self.values[own], self.columns[own], bounds - bounds[0]
        try:
            x = sparse.csr_array(parts, shape=(len(bounds) - 1, self.n_columns))
            x.check_format()  # SciPy's loops trust the indices
        except ValueError as error:
            raise StoreError(f"The sparse rows of {self.location} are damaged: {error}") from None
        return x


class StoredNumbers(StoredArray):
    """float64 values. An empty cell is stored as infinity, because NaN means a lost chunk."""

    def __getitem__(self, rows: slice) -> np.ndarray:
        values = super().__getitem__(rows)
        return np.where(np.isinf(values), np.nan, values)


class StoredText(StoredArray):
    """Strings, such as ids, of which there may be as many as rows."""

    def __getitem__(self, rows: slice) -> np.ndarray:
        with self.location.errors("read a chunk of"):
            values = np.asarray(self.array[rows]).astype(object)
        if (values == NO_TEXT).any():
            raise StoreError(f"A chunk of {self.location} is missing.")
        return values
