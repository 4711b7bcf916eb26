"""Where the rows of files and stores lie in time: their recordings, and the gaps in those."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.data.cells import fold
from emfs_dask.data.readers import Batch, ReadOptions, label_text
from emfs_dask.data.readers.files import find_files
from emfs_dask.data.readers.stored import INPUT_ROW
from emfs_dask.data.windows.lazy import WindowBatch, Windows
from emfs_dask.engine.columns import count_values
from emfs_dask.errors import AdaptationWarning
from emfs_dask.estimators.sequences import Runs, SourceSequences
from emfs_dask.estimators.tables import code_column
from emfs_dask.storage.rows import RowStore
from emfs_dask.table.columns import Coded, Matrix
from emfs_dask.table.groups import group_keys

_MOST_DOMAINS = 2**24


def keeping(options: ReadOptions, columns: Sequence[str]) -> ReadOptions:
    return replace(options, keep=tuple(dict.fromkeys([*options.specs("keep"), *columns])))


def is_continuous(recipe: Mapping[str, Any] | None) -> bool:
    """Whether these are windows that follow each other, and not trials or events."""
    return bool(recipe and recipe["length"] and not recipe["columns"].get("markers"))


def is_sparser(recipe: Mapping[str, Any] | None, fitted: Mapping[str, Any] | None) -> bool:
    """Whether these windows lie further apart than those that a smoothing was learnt from.

    Their class then changes more often from one to the next, so it would wipe out their bouts.
    """
    return bool(recipe and fitted and (recipe["step"] or 0) > 1.001 * (fitted["step"] or 0))


def _joined(columns: Sequence[Any], n_rows: int) -> np.ndarray:
    """A key for each row's combination of values. An empty cell is a value too."""
    keys = np.zeros(n_rows)
    for column in columns:
        keys = (3 * keys + np.nan_to_num(group_keys(column))) % 2.0**51
    return keys


def _named(names: Sequence[str], among: Sequence[str]) -> list[str]:
    return [own for own in among if fold(own) in map(fold, names)]


@dataclass(frozen=True)
class StoredRecordings:
    """A column of keys that tell a store's recordings apart, which is read as it is sliced.

    Those of windows are stored with them, and those of a table are in its kept ``columns``.
    """

    store: RowStore
    columns: Sequence[str] = ()
    dtype = np.dtype(float)

    @classmethod
    def of(cls, store: RowStore, columns: Sequence[str] = ()) -> StoredRecordings | None:
        """None if nothing says that the rows are in the order of time."""
        has_times = is_continuous(store.info.get("windows")) and "start" in store.numbers
        return cls(store, columns) if columns or has_times else None

    @property
    def shape(self) -> tuple[int]:
        return (self.store.shape[0],)

    def __getitem__(self, rows: slice) -> np.ndarray:
        store, places = self.store, np.arange(*rows.indices(self.shape[0]))
        own = [c.codes[rows] for n, c in store.categories.items() if n in ("domain", "recording")]
        if INPUT_ROW in store.numbers:
            places = store.numbers[INPUT_ROW][rows].astype(np.int64)
        for name in _named(self.columns, list(store.texts)) if len(places) else ():
            own.append(store.texts[name][places[0] : places[-1] + 1][places - places[0]])
        return _joined(own, len(places))


def sequences_in_windows(windows: Windows) -> SourceSequences | None:
    """Cut by time, as in use: training windows leave out whatever is shorter than a window."""
    if windows.recording is None:
        return None
    with warnings.catch_warnings(action="ignore", category=AdaptationWarning):  # said already
        cut = windows.recut(by_label=False)
    classes = list(count_values(cut.y))
    y = Coded(code_column(cut.y, {label: code for code, label in enumerate(classes)}), classes)
    x = Matrix(cut.X, cut.names)
    return SourceSequences.of(x, y, cut.recording, cut.sample_domain) if classes else None


def sequences_in_store(
    store: RowStore, labels: Any, recordings: StoredRecordings | None
) -> SourceSequences | None:
    if recordings is None or labels is None:
        return None
    domains = store.domains.codes if store.domains else 0
    return SourceSequences.of(store.matrix, labels, recordings, domains, store.groups)


class Placer:
    """Says where the rows of an input's batches lie, one batch after another.

    Attributes
    ----------
    names : the domain and the recording of each ``source``, either of which may be None
    timestamps : whether the times are seconds since 1970
    """

    def __init__(
        self, path: str, options: ReadOptions, recipe: Mapping[str, Any], columns: Sequence[str]
    ) -> None:
        self._path, self._options, self._recipe, self._columns = path, options, recipe, columns
        self._runs: Runs | None = None
        self._file: tuple[str, RowStore | None] | None = None
        self.names: dict[tuple[Any, Any], int] = {}
        self.timestamps = False

    def __call__(self, batch: Batch) -> dict[str, np.ndarray]:
        """Each usable row's ``runs``, and a window's ``source``, ``start`` and ``end``."""
        if (where := self._where(batch)) is None:
            self._runs = self._runs or Runs()
            names = _named(self._columns, batch.kept.column_names)
            own = [np.full(len(batch.dropped), batch.file), *(batch.kept[n] for n in names)]
            starts = np.where(batch.dropped, np.nan, 0)
            runs = self._runs(_joined(own, len(starts)), starts)[~batch.dropped]
            domains = self._sources(pd.DataFrame({"domain": batch.domains}, range(len(runs))))
            return {"runs": runs * _MOST_DOMAINS + domains}
        self._runs = self._runs or Runs.of_windows(self._recipe)
        found = {"source": self._sources(where)}
        for name in ("start", "end"):
            times = where[name]
            if times.dtype.kind == "M":
                self.timestamps = True
                times = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
            found[name] = times.to_numpy(float)
        return found | {"runs": self._runs(found["source"], found["start"])}

    def _where(self, batch: Batch) -> pd.DataFrame | None:
        if isinstance(batch, WindowBatch):
            return batch.where
        if self._file is None or self._file[0] != batch.file:
            files = find_files(self._path, self._options.storage_options)
            stores = (
                RowStore.open(f.location) for f in files if f.is_zarr and str(f) == batch.file
            )
            self._file = batch.file, next((own for own in stores if StoredRecordings.of(own)), None)
        if (store := self._file[1]) is None:
            return None
        rows = slice(batch.rows[0] - 1, batch.rows[-1]) if len(batch.rows) else slice(0, 0)
        columns = {n: c[rows] for n, c in store.categories.items() if n in ("domain", "recording")}
        columns |= {name: store.numbers[name][rows] for name in ("start", "end")}
        self.timestamps = bool(store.info.get("timestamps"))
        return pd.DataFrame(columns)[~batch.dropped]

    def _sources(self, where: pd.DataFrame) -> np.ndarray:
        names = where.reindex(columns=["domain", "recording"]).astype(object)
        codes = names.groupby(["domain", "recording"], dropna=False, sort=False).ngroup().to_numpy()
        firsts = names.iloc[np.unique(codes, return_index=True)[1]].itertuples(index=False)
        pairs = [
            tuple(None if pd.isna(own) else label_text(own) for own in pair) for pair in firsts
        ]
        numbers = [self.names.setdefault((one, other), len(self.names)) for one, other in pairs]
        return np.array(numbers, dtype=np.int64)[codes]
