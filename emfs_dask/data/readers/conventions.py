"""Decode what xarray, netCDF and anndata record in the attributes of HDF5 and Zarr nodes."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from emfs_dask.data.readers.arrays import Array, array_file
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.opened import OpenFile, Request
from emfs_dask.errors import InputError

Attributes = Mapping[str, Any]


def decoded_file(
    arrays: Mapping[str, Array],
    attributes: Mapping[str, Attributes],
    file: InputFile,
    request: Request,
) -> OpenFile:
    """The table among ``arrays``. ``attributes`` has those of every group and array, by path."""
    arrays = {path: _unpacked(array, attributes[path]) for path, array in arrays.items()}
    for path, own in attributes.items():
        kind = own.get("encoding-type", "")
        if kind in ("csr_matrix", "csc_matrix"):
            parts = (arrays.pop(f"{path}/{name}") for name in ("data", "indices", "indptr"))
            arrays[path] = _sparse(tuple(map(int, own["shape"])), kind, *parts)
        elif kind == "categorical":
            codes, categories = arrays.pop(f"{path}/codes"), arrays.pop(f"{path}/categories")
            arrays[path] = _categorical(codes, categories)
        elif kind in ("nullable-integer", "nullable-boolean", "nullable-string-array"):
            arrays[path] = _nullable(arrays.pop(f"{path}/values"), arrays.pop(f"{path}/mask"))
        elif "h5sparse_format" in own or path.endswith("obs/__categories"):
            raise InputError(
                f"{file} was written by anndata before version 0.8. Read it and save it again "
                "with a newer one."
            )
    if attributes.get("var", {}).get("encoding-type") != "dataframe":
        return array_file(arrays, file, request)
    # An AnnData object: X is the table, the columns of `obs` describe its rows, `var` its columns.
    options = replace(request.options, key=request.options.key or "X", layout="rows")
    beside = {path[4:]: array for path, array in arrays.items() if path.startswith("obs/")}
    beside["feature_names"] = arrays[f"var/{attributes['var']['_index']}"]
    table = array_file(beside | arrays, file, replace(request, options=options))
    return replace(table, shares_vectors=False)


def _unpacked(array: Array, attributes: Attributes) -> Array:
    """Apply the CF conventions: a fill value is missing, and the rest is scaled and shifted."""
    markers = [attributes[name] for name in ("_FillValue", "missing_value") if name in attributes]
    is_packed = "scale_factor" in attributes or "add_offset" in attributes
    is_unsigned = attributes.get("_Unsigned") in ("true", b"true") and array.dtype.kind == "i"
    if array.dtype.kind not in "iuf" or not (markers or is_packed or is_unsigned):
        return array
    dtype = array.dtype if array.dtype.kind == "f" and not is_packed else np.dtype(np.float64)

    def read(where: tuple[slice, ...]) -> np.ndarray:
        raw = np.asarray(array.read(where))
        values = (raw.view(raw.dtype.str.replace("i", "u")) if is_unsigned else raw).astype(dtype)
        for marker in markers:
            if isinstance(marker, str):  # how xarray writes a float in Zarr 3
                marker = np.frombuffer(base64.b64decode(marker), "<f8")
            if raw.dtype.kind == "f":  # rounded as the values are
                marker = np.asarray(marker, raw.dtype)
            values[np.isin(raw, marker)] = np.nan
        values *= attributes.get("scale_factor", 1)
        values += attributes.get("add_offset", 0)
        return values

    return replace(array, dtype=dtype, read=read)


def _sparse(shape: tuple[int, ...], kind: str, data: Array, indices: Array, indptr: Array) -> Array:
    """A matrix that is stored by rows streams. One that is stored by columns is loaded whole."""
    from scipy.sparse import csr_array  # slow to import

    def lines(wanted: slice, n_lines: int, length: int) -> Any:
        start, stop, _ = wanted.indices(n_lines)
        bounds = indptr.read((slice(start, stop + 1),))
        entries = (slice(int(bounds[0]), int(bounds[-1])),)
        parts = data.read(entries), indices.read(entries), bounds - bounds[0]
        matrix = csr_array(parts, shape=(stop - start, length))
        matrix.check_format()
        return matrix

    @cache
    def transposed() -> Any:
        return lines(slice(None), shape[1], shape[0]).T.tocsr()

    def read(where: tuple[slice, ...]) -> Any:
        rows = lines(where[0], *shape) if kind == "csr_matrix" else transposed()[where[0]]
        return rows[:, where[1]]

    return Array(shape, data.dtype, read, nnz=data.size)


def _categorical(codes: Array, categories: Array) -> Array:
    @cache
    def lookup() -> np.ndarray:
        return np.array([*categories.read((slice(None),)).tolist(), None], dtype=object)

    return Array(codes.shape, np.dtype(object), lambda where: lookup()[codes.read(where)])


def _nullable(values: Array, mask: Array) -> Array:
    def read(where: tuple[slice, ...]) -> np.ndarray:
        return np.where(mask.read(where), np.array(None), values.read(where).astype(object))

    return Array(values.shape, np.dtype(object), read)
