"""MATLAB's files. Up to version 7 they are loaded whole; version 7.3 is HDF5, and streams."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from emfs_dask.data.readers.arrays import Array, array_file
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.hdf5 import open_nodes
from emfs_dask.data.readers.opened import OpenFile, Request
from emfs_dask.errors import InputError


def open_mat(file: InputFile, request: Request) -> OpenFile:
    from scipy.io import loadmat  # slow to import

    with file.seekable() as stream:
        variables = loadmat(stream, spmatrix=False)
    arrays = {
        key: array
        for name, value in variables.items()
        if not name.startswith("__")
        for key, array in _flatten(name, value)
    }
    return _table(arrays, file, request)


def open_mat73(file: InputFile, request: Request) -> OpenFile:
    nodes = request.cleanup.enter_context(open_nodes(file))
    arrays = {}
    for name, node in nodes.items():
        if name.startswith("#") or {"MATLAB_empty", "MATLAB_object_decode"} & set(node.attrs):
            continue
        if "MATLAB_sparse" in node.attrs:
            arrays[name] = _sparse(node)
        elif (
            hasattr(node, "shape")
            and not node.dtype.names
            and "MATLAB_sparse" not in node.parent.attrs
        ):
            arrays[name] = _transposed(node)
    return _table(arrays, file, request)


def _table(arrays: dict[str, Array], file: InputFile, request: Request) -> OpenFile:
    if not arrays:
        raise InputError(
            f"{file} holds no plain matrix. Only MATLAB can read its tables and other objects: "
            "use writetable or table2array there."
        )
    return array_file(arrays, file, request, either_way=True)


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """A variable's arrays. A structure's fields get the keys that they have in version 7.3."""
    if type(value).__name__ in ("MatlabOpaque", "MatlabFunction", "MatlabObject", "str"):
        return
    if value.dtype.names:
        if value.size == 1:
            for field in value.dtype.names:
                yield from _flatten(f"{name}/{field}", value[field].item())
    elif value.dtype.hasobject:
        if all(np.size(cell) <= 1 for cell in value.flat):
            cells = [cell.item() if np.size(cell) else None for cell in value.flat]
            yield name, Array.of(np.array(cells, dtype=object).reshape(value.shape))
    else:
        yield name, Array.of(value)


def _transposed(node: Any) -> Array:
    """MATLAB writes by columns, so HDF5 shows each array with its axes reversed."""
    kind = _class(node)
    if kind == "char":
        return Array.of(np.array([_text(codes) for codes in np.atleast_2d(node[()].T)]))

    def read(where: tuple[slice, ...]) -> np.ndarray:
        values = node[where[::-1]].T
        if kind == "cell":
            cells = [_cell(node.file[reference]) for reference in values.flat]
            return np.array(cells, dtype=object).reshape(values.shape)
        return values.astype(bool) if kind == "logical" else values

    return Array(node.shape[::-1], node.dtype, read, node.chunks and node.chunks[::-1])


def _cell(node: Any) -> Any:
    if "MATLAB_empty" in node.attrs:
        return None
    return _text(node[()].ravel()) if _class(node) == "char" else node[()].item()


def _class(node: Any) -> str:
    kind = node.attrs.get("MATLAB_class", "")
    return kind.decode() if isinstance(kind, bytes) else str(kind)


def _text(codes: np.ndarray) -> str:
    return codes.astype("<u2").tobytes().decode("utf-16-le")


def _sparse(group: Any) -> Array:
    from scipy.sparse import csc_array  # slow to import

    starts = group["jc"][()].astype(np.int64)
    shape = int(group.attrs["MATLAB_sparse"]), len(starts) - 1
    if "data" not in group:
        return Array.of(csc_array(shape))
    matrix = csc_array((group["data"][()], group["ir"][()].astype(np.int64), starts), shape=shape)
    matrix.check_format()
    return Array.of(matrix)
