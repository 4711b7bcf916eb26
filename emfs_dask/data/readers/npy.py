"""NumPy's NPY and NPZ files, mapped a slice at a time and never unpickled."""

from __future__ import annotations

import math
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import IO

import numpy as np
from numpy.lib import format as npy

from emfs_dask.data.readers.arrays import Array, array_table
from emfs_dask.data.readers.files import InputFile, temporary_copy
from emfs_dask.data.readers.table import OpenFile, Request
from emfs_dask.errors import InputError


@contextmanager
def open_npy(file: InputFile, request: Request) -> Iterator[OpenFile]:
    with file.seekable() as stream, ExitStack() as stack:

        @contextmanager
        def rewound() -> Iterator[IO[bytes]]:
            stream.seek(0)
            yield stream

        array = _array(rewound, stack, str(file), on_disk=file.location.is_local)
        yield array_table({"array": array}, file, request)


@contextmanager
def open_npz(file: InputFile, request: Request) -> Iterator[OpenFile]:
    with file.seekable() as stream, zipfile.ZipFile(stream) as archive, ExitStack() as stack:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        if {"format.npy", "shape.npy", "data.npy"}.issubset(members):
            from scipy.sparse import load_npz  # slow to import

            stream.seek(0)
            arrays = {"array": Array.of(load_npz(stream))}
        else:
            arrays = {
                name[:-4]: _array(partial(archive.open, name), stack, f"{file}: {name[:-4]!r}")
                for name in members
            }
        yield array_table(arrays, file, request)


def _array(
    opener: Callable[[], AbstractContextManager[IO[bytes]]],
    stack: ExitStack,
    name: str,
    *,
    on_disk: bool = False,
) -> Array:
    with opener() as stream:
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
        stream = stack.enter_context(opener())
        if not on_disk:
            stream = stack.enter_context(temporary_copy(stream))
        if stream.seek(0, os.SEEK_END) < offset + math.prod(shape) * dtype.itemsize:
            raise InputError(f"{name} is cut short: it is too small for its shape, {shape}.")
        return stream

    def read(where: tuple[slice, ...]) -> np.ndarray:
        # A new map for each slice, so that the pages already read leave this process's memory.
        mapped = np.memmap(mappable(), dtype, "r", offset, shape, "F" if fortran else "C")  # type: ignore[call-overload]
        return np.array(mapped[where])

    if dtype.hasobject and len(shape) > 1:
        mappable()
    return Array(shape, dtype, read)
