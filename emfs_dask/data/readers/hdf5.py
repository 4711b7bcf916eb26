"""HDF5 files, netCDF-4 and anndata's among them. A data set's key is its path in the file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from emfs_dask.data.readers.arrays import Array
from emfs_dask.data.readers.conventions import decoded_file
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.opened import OpenFile, Request
from emfs_dask.errors import InputError


@contextmanager
def open_nodes(file: InputFile) -> Iterator[dict[str, Any]]:
    """The groups and data sets by their paths. Links to other files are not followed."""
    try:
        import h5py
    except ImportError:
        raise InputError(f"Reading {file} needs h5py: pip install 'emfs-dask[hdf5]'") from None
    with file.seekable() as stream, h5py.File(stream, "r") as root:
        nodes: dict[str, Any] = {}
        root.visititems(nodes.__setitem__)
        yield nodes


def open_hdf5(file: InputFile, request: Request) -> OpenFile:
    nodes = request.cleanup.enter_context(open_nodes(file))
    if any("pandas_type" in node.attrs for node in nodes.values()):
        raise InputError(
            f"{file} was written by pandas, whose HDF5 layout holds pickles. "
            "Save the table with to_parquet."
        )
    arrays = {name: Array.of(node) for name, node in nodes.items() if hasattr(node, "shape")}
    attributes = {name: node.attrs for name, node in nodes.items()}
    return decoded_file(arrays, attributes, file, request)
