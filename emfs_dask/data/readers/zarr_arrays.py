"""Other programs' Zarr stores, in format 2 or 3: an array at the root, or a group of them."""

from __future__ import annotations

import itertools
import json
import math
import warnings
from functools import cache
from typing import Any

import numpy as np
import zarr
from zarr.errors import ZarrUserWarning

from emfs_dask.data.readers.arrays import Array
from emfs_dask.data.readers.conventions import decoded_file
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.opened import OpenFile, Request
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location
from emfs_dask.storage.shards import incomplete_shards


def open_zarr(file: InputFile, request: Request) -> OpenFile:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ZarrUserWarning)  # about stray files and unusual codecs
        nodes = _nodes(file.location)
    attributes = {name: _attributes(node) for name, node in nodes.items()}
    # anndata's mask of empty cells is usually all false, and then Zarr writes no chunk of it.
    masks = {f"{name}/mask" for name, own in attributes.items() if "encoding-type" in own}
    arrays = {
        name: _array(
            node,
            file.location / node.path if node.path else file.location,
            may_lack_chunks=request.options.allow_missing_chunks or name in masks,
        )
        for name, node in nodes.items()
        if isinstance(node, zarr.Array)
    }
    return decoded_file(arrays, attributes, file, request)


def _nodes(location: Location) -> dict[str, zarr.Array | zarr.Group]:
    """Each node with its own metadata, since a consolidated copy may be out of date."""
    store = location.zarr_store(read_only=True)
    root = zarr.open(store, mode="r")
    if isinstance(root, zarr.Array):
        return {"array": root}
    if location.url.startswith(("http://", "https://")):  # only that copy can list the nodes
        names = sorted(name for name, _ in root.members(max_depth=None))
        return {name: zarr.open(store, mode="r", path=name) for name in names}
    root = zarr.open_group(store, mode="r", use_consolidated=False)
    members = dict(root.members(max_depth=None, use_consolidated_for_children=False))
    return dict(sorted(members.items()))


def _attributes(node: zarr.Array | zarr.Group) -> dict[str, Any]:
    attributes: dict[str, Any] = dict(node.attrs)
    # In Zarr 2, xarray keeps _FillValue as the array's own fill value.
    is_xarray_2 = isinstance(node, zarr.Array) and "_ARRAY_DIMENSIONS" in attributes
    if is_xarray_2 and (fill := getattr(node.metadata, "fill_value", None)) is not None:
        attributes.setdefault("_FillValue", fill)
    return attributes


def _array(array: zarr.Array, location: Location, *, may_lack_chunks: bool) -> Array:
    @cache
    def check() -> None:
        metadata = array.metadata.to_dict()
        codecs = [metadata.get(name) for name in ("codecs", "filters", "compressor")]
        if "pickle" in json.dumps(codecs, default=repr).lower():
            raise InputError(
                f"{location} holds pickles, which could run code when they are opened."
            )
        if not may_lack_chunks and (absent := _missing_chunk(array, location)):
            raise InputError(
                f"{location} lacks {absent}, which would read as {array.fill_value}. The "
                "store may be incomplete. Zarr also leaves out chunks that hold nothing but that "
                "value: if that is the cause, give --allow-missing-chunks."
            )

    def read(where: tuple[slice, ...]) -> np.ndarray:
        check()
        return np.asarray(array[where])

    return Array(array.shape, array.dtype, read, array.chunks)


def _missing_chunk(array: zarr.Array, location: Location) -> str | None:
    filesystem, path = location.filesystem()
    listed = {name[len(path) :].lstrip("/") for name in filesystem.find(path)}
    stored = array.shards or array.chunks
    grid = [range(math.ceil(size / step)) for size, step in zip(array.shape, stored, strict=True)]
    for place in itertools.product(*grid):
        key = array.metadata.encode_chunk_key(place)
        if key not in listed and not (location / key).exists():  # a web server lists nothing
            return f"the chunk {key}"
    for key, _ in incomplete_shards(array) if array.shards else ():
        return f"a chunk inside the shard {key}"
    return None
