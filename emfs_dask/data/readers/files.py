"""From a path, glob, folder or URL to the files that it means, and their bytes.

A pattern such as ``{person}-{label}-*.csv`` chooses among them, and takes columns from their paths.
"""

from __future__ import annotations

import glob
import io
import os
import posixpath
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec.compression import compr

from emfs_dask.data.cells import matches, quoted
from emfs_dask.data.context import file_info, is_on_web, on_skipped, open_bytes
from emfs_dask.data.options import ReadOptions
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import EMFSError, InputError
from emfs_dask.storage.format import read_header
from emfs_dask.storage.location import Location

PathLike = str | os.PathLike[str] | Location

FILE_COLUMN = "@file"
SHEET_COLUMN = "@sheet"
DATA_NAME = re.compile(
    r"\.(csv|tsv|tab|txt|dat|data|parquet|pq|npy|npz|mat|h5|hdf5|hdf|svm|libsvm|svmlight|zarr|zip"
    r"|xls[xmb]?|ods|arff|jsonl|ndjson|feather|arrows?|ipc|h5ad|nc)(\.(gz|bz2|xz|zst))?$",
    re.IGNORECASE,
)
NOT_DATA = re.compile(
    r"(^|/)([._]|~\$|(readme|licen[cs]es?)(/|$)|readme(?![a-z])|licen[cs]es?(?![a-z])[^/]*\.txt$)",
    re.IGNORECASE,
)
# A glob names its files, so it skips only what editors and Spark leave beside them.
_LITTER = re.compile(r"(^|/)(\.|~\$|(_SUCCESS|_(common_)?metadata|_temporary|_delta_log)(/|$))")
_ZARR_MARKERS = {"zarr.json", ".zarray", ".zgroup"}
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": compr["gzip"],
    rb"BZh[1-9]1AY": compr["bz2"],
    rb"\xfd7zXZ": compr["xz"],
    # fsspec would need one more package for Zstandard.
    rb"\x28\xb5\x2f\xfd": lambda raw: io.BufferedReader(pa.CompressedInputStream(raw, "zstd")),
}
_DELTA_TABLE = (
    "is a Delta Lake table, whose files also hold rows that were deleted or replaced. "
    "Export its current rows to Parquet."
)
_STAMPS = ("mtime", "ETag", "etag", "LastModified", "last_modified", "updated", "created")
_FIELD = re.compile(r"\{([^\W\d]\w*)\}")


@dataclass(frozen=True)
class InputFile:
    """A file, a ``member`` of a zip file, or a Zarr store.

    ``path`` has forward slashes on every system, and ends in the member's name. ``constants`` are
    columns that come from it: its name, folders such as ``subject=3``, and a pattern's ``fields``.
    """

    location: Location
    key: str | None = None
    member: str | None = None
    is_zarr: bool = False
    size: int = 1
    path: str = ""
    constants: Mapping[str, str] = field(default_factory=dict)
    fields: Mapping[str, str] = field(default_factory=dict)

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
    def open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The decompressed bytes, and the ``size`` bytes that they come from."""
        with ExitStack() as stack:
            raw = stack.enter_context(open_bytes(self.location))
            if self.member is not None:
                raw = stack.enter_context(compr["zip"](raw, filename=self.member))
            start = raw.read(8)
            raw.seek(0)
            stream = raw
            for magic, decompress in _DECOMPRESSORS.items():
                if re.match(magic, start):
                    stream = stack.enter_context(decompress(raw))
            yield stream, raw

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes, for formats that jump about in them."""
        with self.open() as (stream, raw):
            if stream is raw and self.member is None:
                yield stream
            else:
                with temporary_copy(stream) as copy:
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
    is_chain = re.search(r"://|^[0-9a-f:]*\]", key) or re.fullmatch(r"(zip|tar)://[^:]*", head)
    if not found or is_chain or (whole.is_local and whole.exists()):
        return whole, None
    return Location(head.rstrip("/"), whole.options), key or None


def find_files(path: PathLike, storage_options: Mapping[str, Any]) -> list[InputFile]:
    """The files that ``path`` means, in natural order: ``part2`` comes before ``part10``."""
    location, key = split_key(path, storage_options)
    search = _Search()
    with InputFile(location).errors():
        filesystem, inner = location.filesystem()
        if is_on_web(location) or filesystem.exists(inner):
            search.add(location)
            problem = "holds no data files, such as .csv or .npy. A glob such as '*.dta' reads any"
        elif glob.has_magic(inner):
            search.add_matches(location)
            problem = "matches no file"
        else:
            problem = "does not exist"
    if search.skipped:
        on_skipped.get()(sorted(search.skipped, key=_natural))
    if not search.found:
        raise InputError(f"{location} {problem}.")
    levels = zip(*(name.split("/")[:-1] for name in search.found), strict=False)
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))  # shared folders
    return [
        replace(search.found[name], key=key, path=name, constants=_constants(name, depth))
        for name in sorted(search.found, key=_natural)
    ]


class _Search:
    """``found`` has each file once, by its path with forward slashes, however often it is met."""

    def __init__(self) -> None:
        self.found: dict[str, InputFile] = {}
        self.skipped: set[str] = set()

    def add(self, location: Location, *, nested: bool = False) -> None:
        path = _plain_path(location)
        try:
            info = file_info(location)
        except FileNotFoundError:
            if not (is_on_web(location) and any((location / n).exists() for n in _ZARR_MARKERS)):
                raise InputError(f"{location} does not exist, or cannot be reached.") from None
            info = {"type": "directory"}
        if is_on_web(location) and (info["type"] == "directory" or ".zarr" in path):
            self.found[path] = InputFile(location, is_zarr=True)
        elif info["type"] == "directory":
            self._add_folder(location, nested=nested)
        elif info["type"] == "other" and not Path(path).is_file():
            raise InputError(f"{location} is a pipe or a device. Save its content as a file first.")
        elif path.lower().endswith(".zip"):
            self._add_zip(location)
        else:
            self.found[path] = InputFile(location, size=info.get("size") or 1)

    def add_matches(self, pattern: Location) -> None:
        filesystem, path = pattern.filesystem()
        fixed = len(re.sub(r"[^/]*[*?[].*", "", path))
        names = filesystem.glob(path)
        for folder in {posixpath.dirname(name) for name in names}:
            _refuse_delta_table(filesystem, folder, pattern)
        for name in names:
            # Only the pattern is replaced, since the rest of a URL may not be in fsspec's path.
            before, _, after = pattern.url.rpartition(path[fixed:])
            url = name if pattern.is_local else before + name[fixed:] + after
            if _LITTER.search(name[fixed:]):
                self.skipped.add(str(Location(url)))
            else:
                self.add(Location(url, pattern.options))

    def _add_folder(self, folder: Location, *, nested: bool) -> None:
        names = folder.children()
        _refuse_delta_table(*folder.filesystem(), folder)
        if _ZARR_MARKERS.intersection(names):
            header = read_header(folder)
            if nested and header and header["kind"] != "rows":  # a run's folder is not data
                self.skipped.add(str(folder))
            else:
                self.found[_plain_path(folder)] = InputFile(folder, is_zarr=True)
            return
        for name in names:
            child = folder / name
            filesystem, path = child.filesystem()
            if not NOT_DATA.search(name) and (DATA_NAME.search(name) or filesystem.isdir(path)):
                self.add(child, nested=True)
            else:
                self.skipped.add(str(child))

    def _add_zip(self, location: Location) -> None:
        with InputFile(location).errors(), open_bytes(location) as raw:
            members = [m for m in zipfile.ZipFile(raw).infolist() if not m.is_dir()]
        if len({member.filename for member in members}) < len(members):
            raise InputError(f"{location} holds two files of the same name. Pack it again.")
        for member in members:
            name = member.filename
            file = InputFile(location, member=name, size=max(1, member.file_size))
            if "/_delta_log/" in f"/{name}":
                raise InputError(f"{location} {_DELTA_TABLE}")
            if len(members) == 1 or (DATA_NAME.search(name) and not NOT_DATA.search(name)):
                self.found[f"{_plain_path(location)}/{name}"] = file
            else:
                self.skipped.add(str(file))


def _refuse_delta_table(filesystem: Any, folder: str, location: Location) -> None:
    above_partitions = re.sub(r"(/[^/=]*=[^/]*)+$", "", folder)
    if filesystem.exists(f"{above_partitions}/_delta_log"):
        raise InputError(f"{location} {_DELTA_TABLE}")


def _plain_path(location: Location) -> str:
    """fsspec's path, with forward slashes on Windows too, and without a web address's token."""
    if location.is_local:
        return location.url
    return str(location) if is_on_web(location) else location.filesystem()[1]


def _constants(name: str, depth: int) -> dict[str, str]:
    """Hive and Spark give a missing value a folder of its own."""
    parts = name.replace("=__HIVE_DEFAULT_PARTITION__/", "=/").split("/")
    folders = (part.partition("=") for part in parts[:-1])
    partitions = {key: unquote(value) for key, found, value in folders if found and key}
    return {FILE_COLUMN: "/".join(name.split("/")[depth:]), **partitions}


def stem(path: str) -> str:
    return DATA_NAME.sub("", path.rpartition("/")[2])


def _natural(name: str) -> list[Any]:
    parts = re.split(r"([0-9]+)", name)
    return [(int(part), part) if odd % 2 else part for odd, part in enumerate(parts)]


# Patterns


def choose_files(found: list[InputFile], options: ReadOptions) -> list[InputFile]:
    """The files that ``exclude`` and ``pattern`` leave, with the pattern's fields.

    Each of a workbook's sheets is one, if the options ask for several. ``exclude`` may name those.
    """
    from emfs_dask.data.readers.formats import with_each_sheet  # which imports this module

    files = [f for f in found if not any(path_matches(f, glob) for glob in options.exclude)]
    if files and options.pattern:
        matching = [
            replace(file, fields=fields, constants={**file.constants, **fields})
            for file in files
            if (fields := _fields(file, options.pattern)) is not None
        ]
        # A source's pattern is no demand on new files, which may have no label to be named after.
        if not matching and options.pattern != options.recipe.get("pattern"):
            raise InputError(
                f"--pattern {quoted(options.pattern)} fits none of the files, such as {files[0]}. "
                "It must fit the end of the path, with the file's ending."
            )
        files = matching or files
    sheets = with_each_sheet(files, options)
    chosen = [f for f in sheets if not (f.key and matches(options.exclude, f.key))]
    if not chosen:
        raise InputError(f"--exclude leaves none of the files, such as {found[0]}.")
    name_skipped(found, files)
    name_skipped(sheets, chosen)
    for spec in () if options.recipe else options.exclude:
        if chosen == sheets and not any(path_matches(file, spec) for file in found):
            current_progress().note(f"warning: --exclude {quoted(spec)} fits no file or sheet.")
    return chosen


def name_skipped(found: Sequence[InputFile], chosen: Sequence[InputFile]) -> None:
    kept = {(file.path, file.key) for file in chosen}
    if skipped := [str(file) for file in found if (file.path, file.key) not in kept]:
        on_skipped.get()(skipped)


def path_matches(file: InputFile, glob: str) -> bool:
    """Whether the end of the file's path fits ``glob``."""
    return _fields(file, glob) is not None


def field_names(pattern: str | None) -> list[str]:
    return list(dict.fromkeys(_FIELD.findall(pattern or "")))


def pattern_parts(pattern: str) -> list[str]:
    """The pattern's folders and its file name. Windows' backslashes separate them too."""
    return [part for part in re.split(r"[/\\]", pattern) if part not in ("", ".")]


def _fields(file: InputFile, pattern: str) -> Mapping[str, str] | None:
    tail = file.path.split("/")[-len(pattern_parts(pattern)) :]
    match = _compile(pattern).fullmatch("/".join(tail))
    return match and match.groupdict()


@cache
def _compile(pattern: str) -> re.Pattern[str]:
    """A field takes as little as it can, and ``*`` as much. Neither crosses a folder."""
    expression, seen = "", set()
    for token in re.findall(r"\{[^{}/]*\}|\*+|.", "/".join(pattern_parts(pattern)), re.DOTALL):
        if field := _FIELD.fullmatch(token):
            expression += f"(?P={field[1]})" if token in seen else f"(?P<{field[1]}>[^/]+?)"
            seen.add(token)
        elif token[0] in "{}":
            raise InputError(
                f"The pattern {quoted(pattern)} has {quoted(token)}, where a field must be one "
                "word in braces, such as {person}."
            )
        else:
            expression += {"*": "[^/]*", "?": "[^/]"}.get(token[0], re.escape(token))
    return re.compile(expression, re.IGNORECASE)
