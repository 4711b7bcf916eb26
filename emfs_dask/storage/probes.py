"""A few files by which another host can tell that it sees the same store as this one."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from emfs_dask.errors import StoreError
from emfs_dask.storage import format as fmt
from emfs_dask.storage.location import Location

_HEAD_BYTES = 2**16
_METADATA = ("zarr.json", ".zarray", ".zgroup")
_WRITTEN_BY_WORKERS = ("run", "map")
_MOST_DEPTH = 8


@dataclass(frozen=True)
class FileProbe:
    file: Location
    digest: str

    @classmethod
    def of(cls, file: Location) -> FileProbe | None:
        """The file's length and first bytes as this host sees them; None if it is absent."""
        with file.errors("read"):
            filesystem, path = file.filesystem()
            try:
                size = filesystem.size(path)
                head = (
                    filesystem.cat_file(path, start=0, end=min(size, _HEAD_BYTES)) if size else b""
                )
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                return None
        return cls(file, f"{size} {hashlib.sha256(head).hexdigest()}")


@contextmanager
def file_probes(location: Location) -> Iterator[list[FileProbe]]:
    """Files that show ``location``. Input is only read, so an exact copy of it passes.

    A copy of a folder that workers write to must not pass, so it briefly gets a new file.
    """
    if not _takes_writes(location):
        files = {file.url: file for end in (0, -1) for file in _along_edge(location, end)}
        yield [probe for file in files.values() if (probe := FileProbe.of(file))]
        return
    marker = location / f"probe-{uuid.uuid4().hex}.partial"
    marker.write_bytes(b"")
    try:
        yield [probe] if (probe := FileProbe.of(marker)) else []
    finally:
        with suppress(StoreError):
            marker.remove()


def _takes_writes(location: Location) -> bool:
    if _is_file(location):
        return False
    header = fmt.read_header(location)
    if header is not None:
        return header.get("kind") in _WRITTEN_BY_WORKERS
    return not any((location / name).exists() for name in _METADATA) and not _names(location)


def _along_edge(location: Location, end: int) -> Iterator[Location]:
    """The metadata on the way to the first or last file under ``location``, and that file."""
    for _ in range(_MOST_DEPTH):
        if _is_file(location):
            yield location
            return
        yield from (location / name for name in _METADATA)
        names = [name for name in _names(location) if name not in _METADATA]
        if not names:
            return
        location = location / names[end]


def _names(folder: Location) -> list[str]:
    passing = (".partial", ".lock")
    return [n for n in folder.children() if not n.startswith(".") and not n.endswith(passing)]


def _is_file(location: Location) -> bool:
    with location.errors("read"):
        filesystem, path = location.filesystem()
        return bool(filesystem.isfile(path))
