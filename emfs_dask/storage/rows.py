"""Tables of rows in Zarr: a float32 matrix, with side columns for labels, domains and ids."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import zarr
from zarr.codecs import Crc32cCodec

from emfs_dask.errors import InputError, StoreError
from emfs_dask.storage import format as fmt
from emfs_dask.storage.location import Location
from emfs_dask.storage.lock import writer_lock
from emfs_dask.table.columns import Coded, Matrix

_CHUNK_BYTES = 8 * 2**20
_MOST_CHUNK_ROWS = 2**15
_MOST_CATEGORIES = 100_000
_NO_TEXT = "\uffff"  # what an absent chunk reads as: Unicode keeps it out of texts

Category = str | int | float | bool


@dataclass(frozen=True)
class StoredArray:
    """One of our Zarr arrays. It is cheap to send to a worker, and slicing it reads and checks."""

    location: Location
    array: zarr.Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __getitem__(self, rows: slice) -> np.ndarray:
        return fmt.read_checked(self.array, rows, self.location)


class StoredText(StoredArray):
    """Strings, such as ids, of which there may be as many as rows."""

    def __getitem__(self, rows: slice) -> np.ndarray:
        with self.location.errors("read a chunk of"):
            values = np.asarray(self.array[rows]).astype(object)
        if (values == _NO_TEXT).any():
            raise StoreError(f"A chunk of {self.location} is missing.")
        return values


@dataclass(frozen=True)
class RowStore:
    """A finished table.

    Attributes
    ----------
    x : (rows, columns) float32
    names : the columns' names, or None if the input had none
    categories : side columns with few distinct values. ``"label"`` and ``"domain"`` are the two
        that a fit reads.
    numbers : float64 side columns, such as times
    info : JSON values that the writer attached
    texts : the input's kept columns. They have an entry for each input row, even a dropped one.
    """

    location: Location
    x: StoredArray
    names: list[str] | None
    categories: dict[str, Coded]
    numbers: dict[str, StoredArray]
    info: dict[str, Any]
    texts: dict[str, StoredText] = field(default_factory=dict)

    @classmethod
    def open(cls, location: Location) -> RowStore:
        header, folder = fmt.open_generation(location, "rows")

        def column(name: str) -> StoredArray:
            return StoredArray(folder / name, fmt.open_array(folder / name))

        categories = {
            entry["name"]: Coded(column(f"category{number}"), entry["values"])
            for number, entry in enumerate(header["categories"])
        }
        numbers = {name: column(f"number{i}") for i, name in enumerate(header["numbers"])}
        texts = {
            name: StoredText(folder / f"text{i}", fmt.open_array(folder / f"text{i}"))
            for i, name in enumerate(header.get("texts", []))
        }
        x = column("x")
        return cls(location, x, header["names"], categories, numbers, header["info"], texts)

    @property
    def shape(self) -> tuple[int, int]:
        return self.x.shape[0], self.x.shape[1]

    @property
    def matrix(self) -> Matrix:
        return Matrix(self.x, self.names)

    @property
    def labels(self) -> Coded | StoredArray | None:
        """Classes, or a regression's float64 outputs with NaN for an unlabelled row."""
        return self.categories.get("label") or self.numbers.get("label")

    @property
    def domains(self) -> Coded | None:
        return self.categories.get("domain")

    @property
    def weights(self) -> StoredArray | None:
        return self.numbers.get("weight")

    def slices(self) -> Iterator[slice]:
        """The row ranges of the chunks, in order."""
        step = self.x.array.chunks[0]
        for start in range(0, self.shape[0], step):
            yield slice(start, min(start + step, self.shape[0]))

    def verify(self) -> None:
        """Read every chunk, and raise `StoreError` if one is absent or damaged."""
        codes = [column.codes for column in self.categories.values()]
        for stored in (self.x, *codes, *self.numbers.values(), *self.texts.values()):
            step = stored.array.chunks[0]
            for start in range(0, stored.shape[0], step):
                stored[start : start + step]


class RowWriter:
    """Append batches of any size in bounded memory.

    Rows that were at ``location`` stay readable until `finish` replaces them.
    """

    def __init__(self, location: Location, n_columns: int, names: Sequence[str] | None) -> None:
        fmt.claim(location, "rows")
        self._location = location
        self._generation = fmt.start_generation(location)
        self._names = None if names is None else list(names)
        self._chunk_rows = max(1, min(_MOST_CHUNK_ROWS, _CHUNK_BYTES // (4 * max(1, n_columns))))
        self._vocabularies: dict[str, dict[Category, int]] = {}
        self._numbers: list[str] = []
        self._arrays: dict[str, zarr.Array] = {}
        self._pending: list[dict[str, np.ndarray]] = []
        self._n_pending = 0
        self._texts: dict[str, list[str]] = {}
        self.n_rows = 0

    def append(
        self,
        x: np.ndarray,
        categories: Mapping[str, Any] | None = None,
        numbers: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """Add finite rows. Every batch has the same side columns; None or NaN is no category."""
        batch = {"x": np.array(x, dtype=np.float32)}
        for number, (name, values) in enumerate((categories or {}).items()):
            batch[f"category{number}"] = self._encode(name, values)
        self._numbers = list(numbers or {})
        for number, values in enumerate((numbers or {}).values()):
            batch[f"number{number}"] = np.array(values, dtype=np.float64)
        self._pending.append(batch)
        self._n_pending += len(x)
        self.n_rows += len(x)
        if self._n_pending >= self._chunk_rows:
            self._flush(self._n_pending - self._n_pending % self._chunk_rows)

    def append_texts(self, texts: Mapping[str, Any]) -> None:
        """Add entries to columns of strings, whose length need not be that of the rows."""
        for name, values in texts.items():
            self._texts.setdefault(name, []).extend(values)
        self._flush_texts(whole_chunks=True)

    def abandon(self) -> None:
        """Delete what this writer wrote, unless it has finished."""
        with suppress(StoreError):
            if (fmt.read_header(self._location) or {}).get("generation") != self._generation:
                (self._location / self._generation).remove()

    def finish(self, info: Mapping[str, Any] | None = None) -> RowStore:
        if self.n_rows == 0:
            raise InputError(f"There are no rows to write to {self._location}.")
        self._chunk_rows = min(self._chunk_rows, self.n_rows)
        self._flush(self._n_pending)
        self._flush_texts(whole_chunks=False)
        fmt.finish_generation(
            self._location,
            "rows",
            self._generation,
            names=self._names,
            categories=[{"name": k, "values": list(v)} for k, v in self._vocabularies.items()],
            numbers=self._numbers,
            texts=list(self._texts),
            info=dict(info or {}),
        )
        return RowStore.open(self._location)

    def _encode(self, name: str, values: Any) -> np.ndarray:
        vocabulary = self._vocabularies.setdefault(name, {})
        codes, distinct = pd.factorize(np.asarray(values))
        plain = (v.item() if isinstance(v, np.generic) else v for v in distinct)
        lookup = [vocabulary.setdefault(value, len(vocabulary)) for value in plain]
        if len(vocabulary) > _MOST_CATEGORIES:
            raise InputError(
                f"The {name} column has more than {_MOST_CATEGORIES:,} distinct values, "
                "so it looks like an id or a measurement."
            )
        return np.array([*lookup, -1], dtype=np.int32)[codes]

    def _flush(self, n_rows: int) -> None:
        folder = self._location / self._generation
        rest = {}
        for name in self._pending[0]:
            values = np.concatenate([batch[name] for batch in self._pending])
            if name not in self._arrays:
                width = values.shape[1:]
                self._arrays[name] = fmt.create_array(
                    folder / name, (0, *width), (self._chunk_rows, *width), values.dtype
                )
            with folder.errors("write"):
                self._arrays[name].append(values[:n_rows])
            rest[name] = values[n_rows:]
        self._pending = [rest]
        self._n_pending -= n_rows

    def _flush_texts(self, *, whole_chunks: bool) -> None:
        for number, pending in enumerate(self._texts.values()):
            count = len(pending) - (len(pending) % self._chunk_rows if whole_chunks else 0)
            if not count:
                continue
            name = f"text{number}"
            place = self._location / self._generation / name
            with place.errors("write"):
                if name not in self._arrays:
                    self._arrays[name] = zarr.create_array(
                        place.zarr_store(),
                        shape=(0,),
                        chunks=(self._chunk_rows,),
                        dtype=str,
                        fill_value=_NO_TEXT,
                        compressors=[Crc32cCodec()],
                    )
                self._arrays[name].append(np.array(pending[:count], np.dtypes.StringDType()))
            del pending[:count]


@contextmanager
def writing(location: Location, width: int, names: Sequence[str] | None) -> Iterator[RowWriter]:
    """The store's only writer. Its rows are deleted if the block fails."""
    fmt.claim(location, "rows")
    with writer_lock(location):
        writer = RowWriter(location, width, names)
        try:
            yield writer
        except BaseException:
            writer.abandon()
            raise
