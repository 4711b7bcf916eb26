"""Tell a file's format from its first bytes, open it, and know which options it heeds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from emfs_dask.data.cells import fold, quoted, renamed
from emfs_dask.data.options import ReadOptions
from emfs_dask.data.readers.arrays import open_npy, open_npz
from emfs_dask.data.readers.containers import open_hdf5, open_mat, open_mat73, open_zarr
from emfs_dask.data.readers.files import InputFile, find_files
from emfs_dask.data.readers.opened import OpenFile, Request
from emfs_dask.data.readers.parquet import open_feather, open_parquet
from emfs_dask.data.readers.records import looks_like_libsvm, open_arff, open_json, open_libsvm
from emfs_dask.data.readers.statistical import READERS, open_statistical
from emfs_dask.data.readers.stored import open_stored
from emfs_dask.data.readers.text import open_text
from emfs_dask.data.readers.workbook import each_sheet, open_workbook, takes_several
from emfs_dask.errors import InputError
from emfs_dask.storage.format import read_header
from emfs_dask.storage.location import Location

Opener = Callable[[InputFile, Request], OpenFile]

_MAGIC: dict[bytes, Opener] = {
    rb"\x93NUMPY": open_npy,
    rb"PAR1[\x00-\x1f]": open_parquet,
    rb"ARROW1|\xff{4}.{3}\x00": open_feather,
    rb".{124}(\x00\x02IM|\x02\x00MI)|MATLAB 7\.3": open_mat73,
    rb".{124}(\x00\x01IM|\x01\x00MI)|MATLAB 5\.0": open_mat,
    rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n": open_hdf5,
    rb"PK\x03\x04.{26}[^\x00]{1,250}\.npy": open_npz,
    rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(\[Content_Types\]|xl/|docProps|opendocument)": open_workbook,
    b"|".join(READERS): open_statistical,
}
_REFUSED = {
    rb"\x80[\x02-\x05]": "is a pickle, which could run code when it is opened",
    rb"PK\x03\x04": "is a zip file whose name does not end in .zip",
    rb".{257}ustar": "is a tar archive, whose files are named as in tar://*.csv::FILE",
    rb"SQLite format": "is a database",
    rb"\x89PNG|\xff\xd8\xff|%PDF": "is a picture or a document",
    rb"RD[XA][23]\n|X\n\x00\x00": "holds objects of R",
    rb"\s*<(\?xml|!(?i:doctype)|(?i:html))": "is HTML or XML",
}
_TYPED = (open_text, open_workbook)
_KEYED = (open_npz, open_mat, open_mat73, open_hdf5, open_zarr)
_HEEDED_BY: dict[str, tuple[str, tuple[Opener, ...]]] = {
    "delimiter": ("text tables", (open_text,)),
    "encoding": ("text", (open_text, open_arff, open_json, open_libsvm, open_statistical)),
    **dict.fromkeys(("decimal", "header", "first_row", "footer"), ("text and sheets", _TYPED)),
    "layout": ("text, sheets and arrays", (*_TYPED, open_npy, *_KEYED)),
    "key": ("workbooks and files of several arrays", (open_workbook, *_KEYED)),
    "allow_missing_chunks": ("other programs' Zarr stores", (open_zarr,)),
}
"""The options that only some formats heed: those in words, and their openers."""
_FOR_ANY_FILE = {"encoding", "decimal", "allow_missing_chunks"}


@contextmanager
def open_file(
    file: InputFile, request: Request, opener: Opener | None = None
) -> Iterator[OpenFile]:
    """The open file. Any failure while it is read becomes an error that names it."""
    opener = opener or detect(file)
    with file.errors(), ExitStack() as cleanup:
        yield _with_new_names(opener(file, replace(request, cleanup=cleanup)), request.options)


def _with_new_names(table: OpenFile, options: ReadOptions) -> OpenFile:
    """A column without a name of its own is renamed by its number.

    Columns of one name are told apart by any option that gives the number of one. A later file may
    have them elsewhere, so the recipe says what became of each in turn.
    """
    repeats = {name for name, n in Counter(table.names or ()).items() if name and n > 1}
    if not (repeats or options.rename):
        return table
    own = table.names or [""] * table.width
    old = [name or str(i + 1) for i, name in enumerate(own)]
    new = [renamed(name, options.rename) for name in old]
    inherited = options.recipe.get("rename", {})
    numbers, settled = set(",".join(options.named_columns).split(",")) - {*inherited}, {}
    for name in sorted(repeats):
        places = [i for i, other in enumerate(old) if other == name]
        names = options.recipe.get("repeated", {}).get(name, ())
        if len(names) != len(places):
            names = [
                options.rename.get(str(i + 1), f"{name} ({nth})")
                if str(i + 1) in numbers
                else new[i]
                for nth, i in enumerate(places, 1)
            ]
        settled[name] = names
        for i, title in zip(places, names, strict=True):
            new[i] = title
    if new == old:
        return table
    facts = table.facts | ({"repeated": settled} if settled else {})
    return replace(table, names=new, old_names=old, facts=facts)


def with_each_sheet(files: Sequence[InputFile], options: ReadOptions) -> list[InputFile]:
    found = []
    for file in files:
        several = takes_several(file.key or options.key, options) and detect(file) is open_workbook
        found += each_sheet(file, options) if several else [file]
    return found


def detect(file: InputFile) -> Opener:
    if file.is_zarr:
        return open_zarr if read_header(file.location) is None else open_stored
    with file.errors(), file.open() as (stream, _):
        start = stream.read(2**14)
    if not start:
        raise InputError(f"{file} is empty.")
    for magic, opener in _MAGIC.items():
        if re.match(magic, start, re.DOTALL):
            return opener
    for magic, what in _REFUSED.items():
        if re.match(magic, start, re.DOTALL):
            raise InputError(f"{file} {what}. Save the table as CSV, Parquet or NPZ.")
    name = str(file).lower().partition("::")[0]
    if name.endswith(".mat") and b"\0" in start:
        return open_mat  # version 4 has no signature
    text = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")  # ASCII, in any encoding
    if re.match(rb"(?i)(\s*+%[^\r\n]*+)*+\s*@relation\s", text) or name.endswith(".arff"):
        return open_arff
    if re.match(rb'\s*(\{\s*"|\[\s*[]{[])', text) or (
        name.endswith((".json", ".jsonl", ".ndjson")) and re.search(rb'\{\s*"', text)
    ):
        return open_json
    return open_libsvm if looks_like_libsvm(text) else open_text


def takes_key(opener: Opener) -> bool:
    return opener in (*_KEYED, open_workbook, open_libsvm)


def refuse_idle_options(
    options: ReadOptions,
    inputs: Sequence[str],
    beside: Sequence[str] = (),
    *,
    exempt: Collection[str] = (),
) -> None:
    """Refuse an option that no input heeds. Answers and labels ``beside`` them heed only some."""
    given = {name: getattr(options, name) for name in _HEEDED_BY if name not in exempt}
    idle = {name for name, value in given.items() if value is not None and value is not False}
    if options.weight or options.task == "regression":  # any format may hold those as text
        idle.discard("decimal")
    renames = {} if "rename" in exempt else {fold(new): old for old, new in options.rename.items()}
    if not inputs or not (idle or renames):
        return

    def files() -> Iterator[tuple[InputFile, bool]]:
        for path in [*inputs, *beside]:
            yield from ((f, path in inputs) for f in find_files(path, options.storage_options))

    try:
        for file, is_input in files():
            opener, heeded = detect(file), idle if is_input else idle & _FOR_ANY_FILE
            idle = idle - {name for name in heeded if opener in _HEEDED_BY[name][1]}
            if file.is_zarr:  # beside a store of windows, --rename is for the raw recordings
                renames = {}
            if renames and is_input:
                with open_file(file, Request(options, [file]), opener) as table:
                    names = {*map(fold, table.names or ())}
                    renames = {new: renames[new] for new in renames.keys() - names}
            if not (idle or renames):
                return
    except InputError:  # reading will say so, unless it skips the file
        return
    where = " or ".join(str(Location.parse(path)) for path in inputs)
    if not idle:
        raise InputError(
            f"--rename finds no column {quoted(min(renames.values()))} in {where}. Only a column "
            "without a name of its own goes by its number."
        )
    raise InputError(
        f"--{min(idle).replace('_', '-')} does not apply to {where}: it is for "
        f"{_HEEDED_BY[min(idle)][0]}. Leave it out."
    )
