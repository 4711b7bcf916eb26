"""The sparse text format of libsvm: a label, then ``index:value`` pairs."""

from __future__ import annotations

import io
import re
from collections.abc import Generator, Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
from scipy import sparse

from emfs_dask.data.readers.decoding import read_blocks, read_lines
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.names import quoted
from emfs_dask.data.readers.opened import (
    Column,
    FileRows,
    OpenFile,
    Request,
    batch_rows,
    check_width,
    column_of,
)
from emfs_dask.errors import InputError

_LINE = re.compile(rb"([^\s:,]+\s+)?(qid:\d+\s+)?(\d+:[-+.\w]+(\s+|$))+")
_INDEX = re.compile(r"(?<!\S)([0-9]+):")
_FIRST_INDEX = {"zero-based": 0, "one-based": 1}
_BATCH_CHARACTERS = 2**22

_Row = tuple[int, str, str, float]
"""A row's line, label and pairs, and the share of the file that has been read."""


def looks_like_libsvm(start: bytes) -> bool:
    lines = [line.partition(b"#")[0].strip() for line in start.splitlines()] or [b""]
    if len(lines) == 1 or not any(lines[:-1]):
        lines = [lines[-1].rsplit(None, 1)[0] if lines[-1].count(b":") > 1 else lines[-1], b""]
    several = [line for line in lines[:-1] if len(line.split()) > 1]
    return bool(several) and bool(_LINE.fullmatch(several[0]))


def open_libsvm(file: InputFile, request: Request) -> OpenFile:
    if "libsvm" not in request.memo:
        request.memo["libsvm"] = _extent(file, request)
    first, width = request.memo["libsvm"]
    first = _stated_first_index(file, request, first)
    check_width(width, file)

    def pieces(features: list[int], side: list[Column]) -> Generator[FileRows, None, None]:
        for part in _batches(_rows(file, request)):
            lines, labels, pairs, done = zip(*part, strict=True)
            x = _parse(pairs, lines, first, width, file)
            others = {i: pa.array(labels if isinstance(i, str) else column_of(x, i)) for i in side}
            yield FileRows(x[:, features], others, np.array(lines), done[-1])

    return OpenFile(
        None,
        width,
        pieces,
        vectors=["label"],
        implied={"label": "label"},
        renamable=True,
        facts={"first_index": first},
    )


def _stated_first_index(file: InputFile, request: Request, default: int) -> int:
    """What ``FILE::zero-based`` says, or else the comment that scikit-learn writes."""
    if file.key is not None and file.key not in _FIRST_INDEX:
        raise InputError(f"{file} holds one table. Only ::zero-based or ::one-based may follow it.")
    top = "".join(text for _, text, _ in islice(read_lines(file, request.options.encoding), 5))
    comment = re.search(r"# Column indices are (\w+-based)", top)
    return _FIRST_INDEX.get(file.key or (comment[1] if comment else ""), default)


def _extent(file: InputFile, request: Request) -> tuple[int, int]:
    """The first column's index and the number of columns, which no one line tells."""
    recipe, expected = request.options.recipe, request.n_features or 0
    if "first_index" in recipe:  # an index beyond the source's is an extra column
        return recipe["first_index"], len(recipe["header"])
    lowest, highest = 1, 0
    for other in request.files:
        with other.errors():
            for block in read_blocks(other, request.options.encoding):
                found = [int(i) for i in set(_INDEX.findall(re.sub("#.*", "", block.text)))]
                lowest, highest = min([lowest, *found]), max([highest, *found])
    both_fit = lowest == 1 and highest < expected
    first = _stated_first_index(file, request, -1 if both_fit else lowest)
    if first < 0:
        raise InputError(
            f"{file} has no index 0 and none above {highest:,}, so its {expected:,} columns could "
            "be numbered from 0 or from 1. Add ::zero-based or ::one-based to its name. "
            "scikit-learn starts at 0, and libsvm's own tools at 1."
        )
    return first, max(highest + 1 - first, expected)


def _rows(file: InputFile, request: Request) -> Iterator[_Row]:
    for line, text, done in read_lines(file, request.options.encoding):
        if words := text.partition("#")[0].split(None, 1):
            label = "" if ":" in words[0] else words.pop(0)
            yield line, label, " ".join(words), done


def _batches(rows: Iterator[_Row]) -> Iterator[list[_Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[2])
        if size >= _BATCH_CHARACTERS or len(batch) == batch_rows(1):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _parse(
    pairs: Sequence[str], lines: Sequence[int], first: int, width: int, file: InputFile
) -> sparse.csr_array:
    from sklearn.datasets import load_svmlight_file  # slow to import

    text = "".join(f"0 {row}\n" for row in pairs)
    try:
        matrix = load_svmlight_file(io.BytesIO(text.encode()), zero_based=first == 0)[0]
    except (ValueError, OverflowError) as error:
        if len(pairs) == 1:
            advice = " If they start at 0, add ::zero-based to the names of source and target."
            raise InputError(
                f"{file}, row {lines[0]}: {quoted(pairs[0])} is not a list of index:value pairs "
                f"with indices rising from {first} ({error}).{advice if first else ''}"
            ) from None
        half = len(pairs) // 2  # halve the lines until the faulty one is alone
        _parse(pairs[:half], lines[:half], first, width, file)
        _parse(pairs[half:], lines[half:], first, width, file)
        raise
    matrix.resize(len(pairs), width)
    return sparse.csr_array(matrix)
