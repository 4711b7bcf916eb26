"""VLCS: DeCAF6 features of four image collections, as a MAT file for each."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from emfs_dask.data.readers import Batch, ReadOptions, read_batches
from emfs_dask.data.sensors.files import Member, open_members
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore, writing

_WIDTH = 4096


def load_vlcs(
    path: str | Path, store: Location, *, x_key: str | None = None, y_key: str | None = None
) -> RowStore:
    """Store each MAT file as a domain. With no ``y_key``, the labels follow the 4,096 features."""
    if x_key is None:
        raise InputError(
            "Copies of VLCS differ in their keys. Name the features with --x-key, and the labels "
            "with --y-key unless they are its last column."
        )
    options = ReadOptions(key=x_key, label=y_key or "last", need_labels="rows")
    with open_members(path, r"([^/]+)\.mat", "Caltech101.mat") as members:
        batches = ((m.groups[0], batch) for m in members for batch in _batches(m, options))
        first = next(batches)  # wrong keys show here, before anything is written
        with writing(store, _WIDTH, None) as writer:
            for domain, batch in chain([first], batches):
                domains = np.full(len(batch.x), domain)
                writer.append(batch.x, {"label": batch.labels, "domain": domains})
            return writer.finish({"dataset": "vlcs"})


def _batches(member: Member, options: ReadOptions) -> Iterator[Batch]:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "domain.mat"  # the reader takes a path, and this may be in a zip
        with member.open() as file, copy.open("wb") as target:
            shutil.copyfileobj(file, target)
        # The expected widths tell the reader which way round the matrix lies.
        options = replace(options, recipe={"header": range(_WIDTH + (options.label == "last"))})
        for batch in read_batches(Location(str(copy), title=member.name), options):
            if batch.x.shape[1] != _WIDTH:
                raise InputError(
                    f"{member.name} gives {batch.x.shape[1]:,} features beside the label, but "
                    f"DeCAF6 has {_WIDTH:,}. Check --x-key and --y-key."
                )
            yield batch
