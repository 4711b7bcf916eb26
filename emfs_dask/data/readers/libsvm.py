"""The sparse text format of libsvm: a label, then ``index:value`` pairs."""

from __future__ import annotations

import io
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from emfs_dask.data.readers.decoding import Block, open_blocks
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.table import (
    Column,
    FileRows,
    OpenFile,
    Request,
    as_floats,
    batch_rows,
    check_width,
    quoted,
)
from emfs_dask.errors import InputError

_LINE = re.compile(rb"([^\s:,]+\s+)?(qid:\d+\s+)?(\d+:[-+.\w]+(\s+|$))+")
_INDEX = re.compile(r"(?<!\S)([0-9]+):")


def looks_like_libsvm(start: bytes) -> bool:
    lines = [line.partition(b"#")[0].strip() for line in start.splitlines()]
    if len(lines) == 1 or not any(lines[:-1]):
        lines = [lines[-1].rsplit(None, 1)[0] if lines[-1].count(b":") > 1 else lines[-1], b""]
    several = [line for line in lines[:-1] if len(line.split()) > 1]
    return bool(several) and bool(_LINE.fullmatch(several[0]))


@contextmanager
def open_libsvm(file: InputFile, request: Request) -> Iterator[OpenFile]:
    if "libsvm" not in request.memo:
        request.memo["libsvm"] = _extent(request)
    first, width = request.memo["libsvm"]
    check_width(width, file)

    def pieces(features: list[int], side: list[Column]) -> Generator[FileRows, None, None]:
        step = batch_rows(width)
        with open_blocks(file, request.options.encoding) as blocks:
            for block in blocks:
                numbers, labels, pairs = _split(block)
                for start in range(0, len(numbers), step):
                    part = slice(start, start + step)
                    x = _dense(pairs[part], numbers[part], first, width, file)
                    others = {
                        i: pa.array(labels[part], pa.string())
                        if isinstance(i, str)
                        else pa.array(x[:, i])
                        for i in side
                    }
                    rows = np.array(numbers[part])
                    yield FileRows(as_floats(x[:, features]), others, rows, block.done)

    yield OpenFile(
        None,
        width,
        pieces,
        vectors=["label"],
        implied={"label": "label"},
        renamable=True,
        facts={"first_index": first},
    )


def _extent(request: Request) -> tuple[int, int]:
    """The first column's index and the number of columns, which no one line tells."""
    recipe = request.options.recipe
    if "first_index" in recipe:  # an index beyond the source's is an extra column
        return recipe["first_index"], len(recipe["header"])
    lowest, highest = 1, 0
    for file in request.files:
        with file.errors(), open_blocks(file, request.options.encoding) as blocks:
            for block in blocks:
                found = [int(i) for i in set(_INDEX.findall(re.sub("#.*", "", block.text)))]
                lowest, highest = min([lowest, *found]), max([highest, *found])
    return lowest, max(highest + 1 - lowest, request.n_features or 0)


def _split(block: Block) -> tuple[list[int], list[str], list[str]]:
    numbers, labels, pairs = [], [], []
    for number, line in enumerate(block.text.split("\n"), block.line):
        if words := line.partition("#")[0].split(None, 1):
            labelled = ":" not in words[0]
            numbers.append(number)
            labels.append(words[0] if labelled else "")
            pairs.append(" ".join(words[labelled:]))
    return numbers, labels, pairs


def _dense(
    pairs: list[str], numbers: list[int], first: int, width: int, file: InputFile
) -> np.ndarray:
    from sklearn.datasets import load_svmlight_file  # slow to import

    text = "".join(f"0 {line}\n" for line in pairs)
    try:
        matrix = load_svmlight_file(io.BytesIO(text.encode()), zero_based=first == 0)[0]
    except (ValueError, OverflowError) as error:
        if len(pairs) == 1:
            raise InputError(
                f"{file}, row {numbers[0]}: {quoted(pairs[0])} is not a list of index:value pairs "
                f"with indices rising from {first} ({error})."
            ) from None
        half = len(pairs) // 2  # halve the lines until the faulty one is alone
        _dense(pairs[:half], numbers[:half], first, width, file)
        _dense(pairs[half:], numbers[half:], first, width, file)
        raise
    matrix.resize(len(pairs), width)
    return matrix.toarray()
