"""Find a data set's files in a folder or in the zip file as it was downloaded."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO

from emfs_dask.data.readers.files import InputFile, temporary_copy
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location, local_path

_DEEPEST_ZIP = 2  # the publishers wrap their zip files in one more


@dataclass(frozen=True)
class Member:
    """A file, and the groups that the pattern found in its path."""

    name: str
    groups: tuple[str, ...]
    opener: Callable[[], IO[bytes]]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes. A failure to read or parse them names the file."""
        with InputFile(Location(self.name)).errors(), self.opener() as file:
            yield file


@contextmanager
def open_members(path: str | Path, pattern: str, example: str) -> Iterator[list[Member]]:
    """The files whose paths end in ``pattern``, in the order of its groups.

    Zip files are searched only where no unpacked file matches.
    """
    root = local_path(path)
    if not root.exists():
        raise InputError(f"{root} does not exist.")
    paths = sorted(p for p in root.rglob("*") if p.is_file()) if root.is_dir() else [root]
    entries = [Member(p.as_posix(), (), partial(_open, p)) for p in paths]
    with ExitStack() as stack:
        wanted = re.compile(rf"(?:^|/){pattern}$", re.IGNORECASE)
        members = sorted(_search(entries, wanted, stack, _DEEPEST_ZIP), key=lambda m: m.groups)
        if not members:
            raise InputError(
                f"{root} has no file like {example}. Give the data set's zip file as it was "
                "downloaded, or the folder that it unpacks to."
            )
        for first, second in pairwise(members):
            if first.groups == second.groups:
                raise InputError(
                    f"{first.name} and {second.name} are the same part of the data set. "
                    "Give a folder that holds one copy."
                )
        yield members


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _search(
    entries: list[Member], wanted: re.Pattern[str], stack: ExitStack, depth: int
) -> list[Member]:
    entries = [e for e in entries if not e.name.rsplit("/", 1)[-1].startswith("._")]  # macOS's
    found = [Member(e.name, m.groups(), e.opener) for e in entries if (m := wanted.search(e.name))]
    if found or not depth:
        return found
    for entry in entries:
        if entry.name.lower().endswith(".zip"):
            with InputFile(Location(entry.name)).errors():
                file = stack.enter_context(entry.opener())
                if depth < _DEEPEST_ZIP:  # seeking in a compressed file reads it from its start
                    file = stack.enter_context(temporary_copy(file))
                archive = stack.enter_context(zipfile.ZipFile(file))
            inside = [
                Member(f"{entry.name}/{name}", (), partial(archive.open, name))
                for name in archive.namelist()
            ]
            found += _search(inside, wanted, stack, depth - 1)
    return found
