"""NumPy's NPY and NPZ files, mapped a slice at a time and never unpickled."""

from __future__ import annotations

import math
import os
import zipfile
from contextlib import ExitStack
from functools import cache
from typing import IO

import numpy as np
from numpy.lib import format as npy

from emfs_dask.data.readers.arrays import Array, array_file
from emfs_dask.data.readers.files import InputFile, temporary_copy
from emfs_dask.data.readers.opened import OpenFile, Request
from emfs_dask.errors import InputError


def open_npy(file: InputFile, request: Request) -> OpenFile:
    stream = request.cleanup.enter_context(file.seekable())
    array = _array(stream, request.cleanup, str(file), on_disk=file.location.is_local)
    return array_file({"array": array}, file, request)


def open_npz(file: InputFile, request: Request) -> OpenFile:
    stream = request.cleanup.enter_context(file.seekable())
    archive = request.cleanup.enter_context(zipfile.ZipFile(stream))
    members = [name for name in archive.namelist() if name.endswith(".npy")]
    if {"format.npy", "shape.npy", "data.npy"}.issubset(members):
        from scipy.sparse import load_npz  # slow to import

        stream.seek(0)
        return array_file({"array": Array.of(load_npz(stream))}, file, request)
    arrays = {}
    for name in members:
        member = request.cleanup.enter_context(archive.open(name))
        arrays[name[:-4]] = _array(member, request.cleanup, f"{file}: {name[:-4]!r}")
    return array_file(arrays, file, request)


def _array(stream: IO[bytes], cleanup: ExitStack, name: str, *, on_disk: bool = False) -> Array:
    old = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    offset = stream.tell()

    @cache
    def mappable() -> IO[bytes]:
        if dtype.hasobject:
            raise InputError(
                f"{name} holds pickled Python objects, which could run code when they are opened. "
                "Save it again after .astype(float) or .astype(str)."
            )
        stream.seek(0)
        local = stream if on_disk else cleanup.enter_context(temporary_copy(stream))
        if local.seek(0, os.SEEK_END) < offset + math.prod(shape) * dtype.itemsize:
            raise InputError(f"{name} is cut short: it is too small for its shape, {shape}.")
        return local

    def read(where: tuple[slice, ...]) -> np.ndarray:
        # A new map for each slice, so that the pages already read leave this process's memory.
        mapped = np.memmap(mappable(), dtype, "r", offset, shape, "F" if fortran else "C")  # type: ignore[call-overload]
        return np.array(mapped[where])

    if dtype.hasobject and len(shape) > 1:
        mappable()
    return Array(shape, dtype, read)
