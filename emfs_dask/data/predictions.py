"""Write predictions as they are made, one line for each input row."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from emfs_dask.data.readers import label_text
from emfs_dask.data.readers.files import PathLike, find_files
from emfs_dask.data.readers.stream import as_frame
from emfs_dask.data.safety import refuse_overwriting
from emfs_dask.errors import InputError
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.schema import Outputs
from emfs_dask.storage.location import Location

# A spreadsheet may also start a cell after a semicolon, a tab or a line break, whatever the quotes.
_FORMULA = re.compile(
    r"""(^|[;\t\r\n])(?=[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20])"""
    r"(?! *[-+](?:[0-9.,]+(?:[eE][-+]?[0-9]+)?)? *\Z)"
)
_OTHER_FORMATS = re.compile(
    r"\.(xls[xmb]?|ods|jsonl?|ndjson|arff|feather|arrow|np[yz]|mat|h5|hdf5|zarr|zip|gz|bz2|xz|zst)$"
)


def as_plain_text(text: str) -> str:
    """``text`` with an apostrophe wherever a spreadsheet would start a formula. -1 stays -1."""
    return _FORMULA.sub(r"\1'", text)


def csv_text(frame: pd.DataFrame, *, header: bool = True, delimiter: str = ",") -> str:
    """A table as CSV in which no name and no cell can act as a formula."""
    safe = frame.copy(deep=False)  # the numbers stay in their blocks, however many columns they are
    for place, kind in enumerate(frame.dtypes):
        if kind.kind not in "biufM":
            codes, distinct = pd.factorize(frame.iloc[:, place].astype("string"))
            safe.isetitem(place, np.array([*map(as_plain_text, distinct), ""], dtype=object)[codes])
    names = [as_plain_text(str(name)) for name in frame.columns]
    # With both characters as the line end, the csv module quotes a cell that holds either.
    text = safe.to_csv(
        index=False, header=names if header else False, sep=delimiter, lineterminator="\r\n"
    )
    return re.sub(r'("[^"]*")|\r(?=\n)', r"\1", text) if '"' in text else text.replace("\r\n", "\n")


class Results(NamedTuple):
    """Of a batch's usable rows. ``further`` has the other columns to write, by their names."""

    predictions: np.ndarray
    probabilities: np.ndarray | None
    further: dict[str, np.ndarray]


def numbered(stem: str, count: int) -> list[str]:
    """A column for each of a regression's outputs: ``stem``, ``stem_2`` and so on."""
    return [stem, *(f"{stem}_{i}" for i in range(2, count + 1))]


def output_names(model: FittedModel) -> list[str]:
    """What a regression's outputs were called in its fit, or else their columns of predictions."""
    names = model.outputs.names or (model.input_recipe.get("reader") or {}).get("label") or ()
    names = [names] if isinstance(names, str) else list(map(str, names))
    count = model.outputs.count
    return names if len(set(names)) == count else numbered("prediction", count)


def covering_names(outputs: Outputs) -> list[list[str]]:
    """The columns of each class's membership of the sets, or of each output's interval."""
    if outputs.classes is not None:
        return [[f"possible_{label_text(label)}"] for label in outputs.classes]
    ends = (numbered(end, outputs.count) for end in ("lower", "upper"))
    return [list(pair) for pair in zip(*ends, strict=True)]


class PredictionWriter:
    """A context manager whose output appears, or is replaced, only if it ends without an error.

    Parameters
    ----------
    output : a path or URL. Its ending chooses Parquet, TSV or CSV. None or ``-`` is stdout.
    classes : the model's classes, which name the columns of probabilities
    inputs : the paths that are being read, none of which may be overwritten
    """

    def __init__(
        self,
        output: PathLike | None,
        *,
        classes: Sequence[Any] | np.ndarray | None = None,
        inputs: Iterable[PathLike] = (),
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        options = storage_options or {}
        self._location = (
            None if output is None or str(output) == "-" else Location.parse(output, options)
        )
        self._classes = [] if classes is None else list(classes)
        name = str(self._location).lower()
        self.is_parquet = name.endswith((".parquet", ".pq"))
        self._delimiter = "\t" if name.endswith(".tsv") else ","
        if self._location is not None:
            files = (file for path in inputs for file in find_files(path, options))
            refuse_overwriting(self._location, (file.location for file in files))
            if _OTHER_FORMATS.search(name):
                raise InputError(f"Cannot write {self._location}: choose .csv, .tsv or .parquet.")
            if self._location.is_local and Path(self._location.url).is_dir():
                raise InputError(
                    f"{self._location} is a folder. Name a file, such as predictions.csv."
                )
        self._stack = ExitStack()
        self._stream: IO[bytes] | None = None
        self._parquet: pq.ParquetWriter | None = None
        self._started = False
        self.n_rows = self.n_dropped = 0

    def __enter__(self) -> PredictionWriter:
        if self._location is not None:
            with self._location.errors("write"):
                self._stream = self._stack.enter_context(_replacing(self._location))
        return self

    def __exit__(self, *error: Any) -> None:
        if self._location is not None:
            with self._location.errors("write"):
                self._stack.__exit__(*error)

    def write_rows(
        self,
        kept: pa.Table,
        predictions: Any,
        probabilities: np.ndarray | None = None,
        extra: Mapping[str, Any] | None = None,
        *,
        dropped: np.ndarray | None = None,
    ) -> None:
        """``kept`` and ``dropped`` have an entry for each input row, the rest for each used one."""
        dropped = np.zeros(len(kept), dtype=bool) if dropped is None else dropped
        kind = pa.array(self._classes or [0.0]).type if not len(predictions) else None
        each = np.column_stack([predictions]).T
        names = numbered("prediction", len(each))
        results = {
            name: pa.array(own.tolist(), kind) for name, own in zip(names, each, strict=True)
        }
        if probabilities is not None:
            for known, column in zip(self._classes, np.asarray(probabilities).T, strict=True):
                results[f"probability_{label_text(known)}"] = pa.array(column.astype(np.float32))
        results |= {name: pa.array(np.asarray(values)) for name, values in (extra or {}).items()}
        if any(len(column) != (~dropped).sum() for column in results.values()):
            raise ValueError("There must be one result for each row that was not dropped.")
        places = pa.array(np.cumsum(~dropped) - 1, mask=dropped)
        columns = {}
        for name, values in zip(kept.column_names, kept.columns, strict=True):
            while name in results or name in columns:
                name = f"input_{name}"
            columns[name] = values
        self.write_table(
            pa.table(columns | {n: cells.take(places) for n, cells in results.items()})
        )
        self.n_dropped += int(dropped.sum())

    def write_table(self, table: pa.Table) -> None:
        if self._location is None:
            sys.stdout.write(self._text(table))
        else:
            with self._location.errors("write"):
                self._store(table)
        self._started = True
        self.n_rows += len(table)

    def _text(self, table: pa.Table) -> str:
        return csv_text(as_frame(table), header=not self._started, delimiter=self._delimiter)

    def _store(self, table: pa.Table) -> None:
        assert self._stream is not None, "use the writer in a with statement"
        if not self.is_parquet:
            self._stream.write(self._text(table).encode())
            return
        if self._parquet is None:
            self._parquet = self._stack.enter_context(pq.ParquetWriter(self._stream, table.schema))
        self._parquet.write_table(table.cast(self._parquet.schema))


@contextmanager
def _replacing(location: Location) -> Iterator[IO[bytes]]:
    """A stream whose content takes the place of ``location`` if the block succeeds."""
    target = Path(location.url)
    if not location.is_local:
        with tempfile.TemporaryFile() as stream:
            yield stream
            stream.seek(0)
            filesystem, path = location.filesystem()
            with filesystem.open(path, "wb") as remote:
                shutil.copyfileobj(stream, remote, 2**22)
    elif target.exists() and not target.is_file():  # a pipe or a device is not replaced
        with target.open("wb") as stream:
            yield stream
    else:
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".{zlib.crc32(os.fsencode(target.name)):08x}"
        for stale in target.parent.glob(f"{prefix}.*.partial"):  # of a run that was killed
            with suppress(OSError):
                stale.unlink()
        partial = target.with_name(f"{prefix}.{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as stream:
                with suppress(OSError):  # there is no old file, or the disk knows no modes
                    shutil.copymode(target, partial)
                yield stream
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
