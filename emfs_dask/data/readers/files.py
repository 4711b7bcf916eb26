"""From a path, glob, folder or URL to the files that it means, and their bytes."""

from __future__ import annotations

import bz2
import glob
import gzip
import lzma
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec.utils import glob_translate

from emfs_dask.data.downloads import file_info, is_on_web, open_download
from emfs_dask.errors import EMFSError, InputError
from emfs_dask.storage.format import read_header
from emfs_dask.storage.location import Location

PathLike = str | os.PathLike[str] | Location

FILE_COLUMN = "@file"
DATA_NAME = re.compile(
    r"\.(csv|tsv|tab|txt|dat|data|parquet|pq|npy|npz|mat|h5|hdf5|hdf|svm|libsvm|svmlight|zarr|zip)"
    r"(\.(gz|bz2|xz|zst))?$",
    re.IGNORECASE,
)
_NOT_DATA = re.compile(r"(^|/)([._]|~\$|readme|licen[cs]e)", re.IGNORECASE)
_ZARR_MARKERS = {"zarr.json", ".zarray", ".zgroup"}
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda raw: pa.CompressedInputStream(raw, "zstd"),
}
_STAMPS = ("mtime", "ETag", "etag", "LastModified", "last_modified", "updated", "created")


@dataclass(frozen=True)
class InputFile:
    """A file, a ``member`` of a zip file, or a Zarr store.

    ``constants`` are columns that come from its path: its name, and folders such as ``subject=3``.
    """

    location: Location
    key: str | None = None
    member: str | None = None
    is_zarr: bool = False
    size: int = 1
    constants: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        member = f"/{self.member}" if self.member else ""
        return f"{self.location}{member}" + (f"::{self.key}" if self.key else "")

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Report a failure to read or parse as an error that names this file."""
        try:
            yield
        except (EMFSError, MemoryError, Warning):
            raise
        except Exception as error:  # each format's library raises classes of its own
            cause = self.location.redact(str(error).strip()) or type(error).__name__
            raise InputError(f"Cannot read {self}: {cause}") from (
                error if self.location.is_local else None
            )

    @contextmanager
    def open(self) -> Iterator[Opened]:
        """The decompressed bytes."""
        with ExitStack() as stack:
            raw = stack.enter_context(_open(self.location))
            if self.member is not None:
                archive = stack.enter_context(zipfile.ZipFile(raw))
                raw = stack.enter_context(archive.open(self.member))
            start = raw.read(8)
            raw.seek(0)
            stream = raw
            for magic, decompress in _DECOMPRESSORS.items():
                if re.match(magic, start):
                    stream = stack.enter_context(decompress(raw))
            yield Opened(stream, raw, self.size, plain=stream is raw and self.member is None)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes, for formats that jump about in them."""
        with self.open() as opened:
            if opened.plain:
                yield opened.stream
            else:
                with temporary_copy(opened.stream) as copy:
                    yield copy

    def stamp(self) -> list[Any] | None:
        """Values that change when the content does, or None if the file system gives none."""
        with self.errors():
            filesystem, path = self.location.filesystem()
            found = (
                filesystem.find(path, detail=True)
                if self.is_zarr
                else {"": file_info(self.location)}
            )
        stamps: list[Any] = [str(self), dict(self.constants)]
        for name, info in sorted(found.items()):
            marks = [str(info[mark]) for mark in _STAMPS if info.get(mark)]
            if not marks:
                return None
            stamps.append([name[len(path) :], info["size"], *marks])
        return stamps


@dataclass(frozen=True)
class Opened:
    stream: IO[bytes]
    raw: IO[bytes]
    size: int
    plain: bool

    def done(self) -> float:
        return min(1.0, self.raw.tell() / self.size)


@contextmanager
def temporary_copy(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy, 2**20)
        copy.seek(0)
        yield copy


def split_key(path: PathLike, storage_options: Mapping[str, Any]) -> tuple[Location, str | None]:
    """Take ``FILE::KEY`` apart. fsspec's chained URLs and IPv6 hosts have ``::`` too."""
    whole = Location.parse(path, storage_options)
    head, found, key = whole.url.rpartition("::")
    if not found or re.search(r"://|^[0-9a-f:]*\]", key) or (whole.is_local and whole.exists()):
        return whole, None
    return Location(head.rstrip("/"), whole.options), key or None


def find_files(path: PathLike, storage_options: Mapping[str, Any]) -> list[InputFile]:
    """The files that ``path`` means, in natural order: ``part2`` comes before ``part10``."""
    location, key = split_key(path, storage_options)
    with InputFile(location).errors():
        filesystem, inner = location.filesystem()
        is_web = is_on_web(location)
        if is_web or filesystem.exists(inner):
            found = list(_expand(location, is_web=is_web))
            problem = "holds no data files. Their names end in .csv, .parquet, .npy and the like"
        elif glob.has_magic(inner):
            root = re.split(r"[*?[]", inner)[0].rpartition("/")[0]
            matches = [name for name in filesystem.glob(inner) if not _hidden(name[len(root) :])]
            prefix = "" if location.is_local else location.url.removesuffix(inner)
            places = (Location(prefix + name, location.options) for name in matches)
            found = [file for place in places for file in _expand(place)]
            problem = "matches no file"
        else:
            found, problem = [], "does not exist"
    if not found:
        raise InputError(f"{location} {problem}.")
    by_name = {str(file): file for file in found}  # ** matches a folder and its files
    levels = zip(*(name.split("/")[:-1] for name in by_name), strict=False)
    common = "/".join(level[0] for level in takewhile(lambda names: len(set(names)) == 1, levels))
    return [
        replace(by_name[name], key=key, constants=_constants(name, len(common) + 1))
        for name in sorted(by_name, key=_natural)
    ]


def would_find(path: PathLike, store: Location, storage_options: Mapping[str, Any]) -> bool:
    """Whether a store, once written, would be among the files of the folder or glob ``path``."""
    wanted, name = split_key(path, storage_options)[0].url, store.url
    if store.is_local and "://" not in wanted:
        wanted, name = os.path.realpath(wanted), os.path.realpath(name)
    pattern = re.compile(glob_translate(wanted)) if glob.has_magic(wanted) else None
    while name:
        if pattern and pattern.match(name):
            return True
        name, _, last = name.rpartition("/")
        if _NOT_DATA.search(last):
            return False
        if name == wanted:
            return True
    return False


def _hidden(name: str) -> bool:
    return bool(re.search(r"/(\.|~\$|_SUCCESS$|_(common_)?metadata$)", name))


def _expand(
    location: Location, *, is_web: bool = False, nested: bool = False
) -> Iterator[InputFile]:
    _, path = location.filesystem()
    try:
        info = file_info(location)
    except FileNotFoundError:
        if not (is_web and any((location / name).exists() for name in _ZARR_MARKERS)):
            raise InputError(f"{location} does not exist, or cannot be reached.") from None
        info = {"type": "directory"}
    if is_web and (info["type"] == "directory" or ".zarr" in path):
        yield InputFile(location, is_zarr=True)
    elif info["type"] == "directory":
        yield from _walk(location, nested=nested)
    elif info["type"] == "other" and not Path(path).is_file():
        raise InputError(f"{location} is a pipe or a device. Save its content as a file first.")
    elif str(location).lower().endswith(".zip"):
        with InputFile(location).errors(), _open(location) as raw, zipfile.ZipFile(raw) as archive:
            members = [m for m in archive.infolist() if not m.is_dir()]
        for member in members:
            if len(members) == 1 or _is_data(member.filename):
                yield InputFile(location, member=member.filename, size=max(1, member.file_size))
    else:
        yield InputFile(location, size=info.get("size") or 1)


def _walk(folder: Location, *, nested: bool) -> Iterator[InputFile]:
    names = folder.children()
    if _ZARR_MARKERS.intersection(names):
        header = read_header(folder)
        if not (nested and header and header["kind"] != "rows"):  # a run's folder is not data
            yield InputFile(folder, is_zarr=True)
        return
    for name in names:
        filesystem, path = (folder / name).filesystem()
        if _is_data(name) or (not _NOT_DATA.search(name) and filesystem.isdir(path)):
            yield from _expand(folder / name, nested=True)


def _is_data(name: str) -> bool:
    return bool(DATA_NAME.search(name)) and not _NOT_DATA.search(name)


def _open(location: Location) -> AbstractContextManager[IO[bytes]]:
    if location.is_local:
        return Path(location.url).open("rb")
    if is_on_web(location):
        return open_download(location)
    filesystem, path = location.filesystem()
    return filesystem.open(path, "rb")


def _constants(name: str, start: int) -> dict[str, str]:
    folders = (part.partition("=") for part in name.split("/")[:-1])
    return {FILE_COLUMN: name[start:], **{k: unquote(v) for k, found, v in folders if found and k}}


def _natural(name: str) -> list[Any]:
    parts = re.split(r"([0-9]+)", name)
    return [(int(part), part) if odd % 2 else part for odd, part in enumerate(parts)]
