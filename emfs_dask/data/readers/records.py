"""Text with one record after another: Weka's ARFF, JSON and libsvm."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import dropwhile, islice
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from emfs_dask.data.cells import matches, quoted, tidy
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.grid import open_grid
from emfs_dask.data.readers.header import Grid, Row
from emfs_dask.data.readers.opened import (
    Column,
    FileRows,
    OpenFile,
    Request,
    add_elements,
    batch_rows,
    check_width,
    column_of,
    uneven_list,
)
from emfs_dask.data.readers.text import (
    BLOCK_CHARACTERS,
    LONGEST_LINE,
    read_blocks,
    read_lines,
    read_text,
)
from emfs_dask.errors import InputError

# ARFF. SciPy's parser lacks sparse rows and text, and loads a file whole.

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_ARFF_CELL = re.compile(rf"""(?:^|,)((?:{_QUOTED}|[^,'"{{}}])*+)""")
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_QUOTED}|[^\s{{]++)\s*"
    r"(?:\{(.*)\}|(?:numeric|real|integer|string|date)\b.*)",
    re.IGNORECASE,
)


def open_arff(file: InputFile, request: Request) -> OpenFile:
    names: list[str] = []
    nominal: dict[int, list[str]] = {}

    def lines() -> Iterator[tuple[int, str, float]]:
        for line, text, done in read_lines(file, request.options):
            if not (text := text.strip()).startswith("%"):
                yield line, text, done

    @contextmanager
    def placed(line: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise InputError(f"{file}, row {line}: this is not valid ARFF. {error}") from None

    for start, text, _ in lines():
        with placed(start):
            if names and text.lower().startswith("@data"):
                break
            if attribute := _ATTRIBUTE.fullmatch(text):
                if attribute[2] is not None:
                    nominal[len(names)] = list(map(_unquoted, _arff_cells(attribute[2])))
                names.append(tidy(_unquoted(attribute[1])))
            elif not text.lower().startswith("@relation"):
                raise ValueError("An attribute is numeric, nominal, a string or a date.")
    else:
        raise InputError(f"{file} is not valid ARFF: it has no line @data.")
    zeros = [nominal.get(i, "0")[0] for i in range(len(names))]
    allowed = {i: {"", *values} for i, values in nominal.items()}

    def rows() -> Iterator[Row]:
        for line, text, done in dropwhile(lambda found: found[0] <= start, lines()):
            with placed(line):
                cells = _arff_row(text, zeros)
                if unknown := [cells[i] for i in allowed if cells[i] not in allowed[i]]:
                    raise ValueError(f"{quoted(unknown[0])} is not among its attribute's values.")
            yield Row(line, cells, done=done)

    table = open_grid(file, request, Grid(names, len(names), strict=True), rows)
    categorical = (i for i in nominal if allowed[i] - {"", "0", "1"})  # 0 and 1 are numbers
    return replace(table, categorical=frozenset(categorical))


def _arff_row(text: str, zeros: list[str]) -> list[str]:
    """A sparse row, such as ``{1 7, 3 sun}``, has ``zeros`` in the places that it leaves out."""
    if text[0] + text[-1] != "{}":
        cells = list(map(_unquoted, _arff_cells(text)))
        if len(cells) != len(zeros):
            raise ValueError(f"It has {len(cells):,} values for {len(zeros):,} attributes.")
        return cells
    cells = zeros.copy()
    for pair in filter(None, _arff_cells(text[1:-1])):
        place, *value = pair.split(None, 1)
        if not (value and place.isdecimal() and int(place) < len(cells)):
            raise ValueError(f"{quoted(pair)} is not an attribute's index and a value.")
        cells[int(place)] = _unquoted(value[0])
    return cells


def _arff_cells(text: str) -> list[str]:
    cells = _ARFF_CELL.findall(f" {text}") if re.search("['\"{}]", text) else f" {text}".split(",")
    if ",".join(cells)[1:] != text:
        raise ValueError("It has a weight, a stray brace or an unclosed quotation mark.")
    return [cell.strip() for cell in cells]


def _unquoted(cell: str) -> str:
    """A bare ``?`` is a missing value. Between quotes, a backslash escapes as in Java."""
    if not cell.startswith(("'", '"')):
        return "" if cell == "?" else cell
    if not re.fullmatch(_QUOTED, cell):
        raise ValueError(f"A comma is missing in {quoted(cell)}.")
    escape = r"\\(?:([nrt]|u[0-9a-fA-F]{4})|(.))"
    return re.sub(escape, lambda found: found[2] or json.loads(f'"{found[0]}"'), cell[1:-1])


# JSON Lines, and arrays of such objects


_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # labels and ids stay as typed
_FIRST, _NEXT = re.compile(r"\s*\[\s*"), re.compile(r"\s*,\s*")
_EMPTY: tuple[Any, ...] = (None, [])


def open_json(file: InputFile, request: Request) -> OpenFile:
    """A key ``v`` with lists of numbers gives the columns ``v[0]``, ``v[1]`` and so on."""
    first_values: dict[str, Any] = {}
    n_rows = 0
    for _, record, _ in _json_records(file, request):  # any line may bring a new key
        n_rows += 1
        first_values |= {k: v for k, v in record.items() if first_values.get(k) in _EMPTY}
        check_width(len(first_values), file)
    if not first_values:
        raise InputError(f"{file} has no rows.")
    keys, names = list(first_values), list(map(tidy, first_values))
    aside = (*request.options.drop, *request.options.keep)
    lists = {
        i: add_elements(names, i, len(value), file)
        for i, value in enumerate(first_values.values())
        if _is_list_of_numbers(value) and not matches(aside, names[i])
    }
    is_nested = all(isinstance(value, dict | list) for value in first_values.values())
    # A source of one line, such as {"a": [1, 2], "b": [3, 4]}, is a whole table stored by columns.
    if is_nested and (not lists or (n_rows == 1 and request.columns is None)):
        raise InputError(f"{file} is nested JSON. Save it as an array of flat objects.")

    def rows() -> Iterator[Row]:
        for line, record, done in _json_records(file, request):
            values = [record.get(key) for key in keys]
            for i, places in lists.items():
                elements = [None] * len(places) if values[i] in _EMPTY else values[i]
                elements = elements if isinstance(elements, list) else [elements]
                if len(elements) != len(places):
                    raise uneven_list(file, line, names[i], len(elements), len(places))
                values += elements
            yield Row(line, list(map(_as_typed, values)), done=done)

    table = open_grid(file, request, Grid(names, len(names), strict=True), rows)
    return replace(table, lists=lists, index=table.index.union(*lists.values()))


def _is_list_of_numbers(value: Any) -> bool:
    is_list = isinstance(value, list) and len(value) > 0
    return is_list and all(isinstance(element, int | float | None) for element in value)


def _json_records(file: InputFile, request: Request) -> Iterator[tuple[int, dict[str, Any], float]]:
    """Each object after its line, or its number in an array."""
    with closing(read_text(file, request.options, 2**14)) as parts:
        is_array = next((text.lstrip()[0] for text, _ in parts if text.strip()), "") == "["
    texts = _json_elements(file, request) if is_array else read_lines(file, request.options)
    for line, text, done in texts:
        try:
            record = _DECODER.decode(text)
        except json.JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            each = "element of the array" if is_array else "line"
            raise InputError(f"{file}, row {line}: each {each} must be one whole JSON object.")
        if nested := [key for key, value in record.items() if isinstance(value, dict | list)]:
            with_numbers = json.loads(text)
            record |= {key: with_numbers[key] for key in nested}
        yield line, record, done


def _json_elements(file: InputFile, request: Request) -> Iterator[tuple[int, str, float]]:
    """The text of an array's elements, of which the decoder is given a few at a time."""
    text, number = "", 1
    for more, done in read_text(file, request.options, BLOCK_CHARACTERS):
        text, at = text + more, 0
        with suppress(json.JSONDecodeError):  # the element goes on in the next part
            while start := (_FIRST if number == 1 else _NEXT).match(text, at):
                at = _DECODER.raw_decode(text, start.end())[1]
                yield number, text[start.end() : at], done
                number += 1
        if len(text := text[at:]) > LONGEST_LINE:
            break
    if "".join(text.split()) != ("[]" if number == 1 else "]"):
        raise InputError(f"{file}, row {number}: the JSON array is damaged or cut short here.")


def _as_typed(value: Any) -> str:
    if value is None or value != value:  # Python writes a missing label as NaN
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


# libsvm


_LIBSVM_LINE = re.compile(rb"([^\s:,]+\s+)?(qid:\d+\s+)?(\d+:[-+.\w]+(\s+|$))+")
_INDEX = re.compile(r"(?<!\S)([0-9]+):")
_FIRST_INDEX = {"zero-based": 0, "one-based": 1}
_BATCH_CHARACTERS = 2**22

_LibsvmRow = tuple[int, str, str, float]
"""A row's line, label and pairs, and the share of the file that has been read."""


def looks_like_libsvm(start: bytes) -> bool:
    lines = [line.partition(b"#")[0].strip() for line in start.splitlines()] or [b""]
    if len(lines) == 1 or not any(lines[:-1]):
        lines = [lines[-1].rsplit(None, 1)[0] if lines[-1].count(b":") > 1 else lines[-1], b""]
    several = [line for line in lines[:-1] if len(line.split()) > 1]
    return bool(several) and bool(_LIBSVM_LINE.fullmatch(several[0]))


def open_libsvm(file: InputFile, request: Request) -> OpenFile:
    if "libsvm" not in request.memo:
        request.memo["libsvm"] = _extent(file, request)
    first, width = request.memo["libsvm"]
    first = _stated_first_index(file, request, first)
    check_width(width, file)

    def pieces(features: list[int], side: list[Column]) -> Generator[FileRows, None, None]:
        for part in _libsvm_batches(_libsvm_rows(file, request)):
            lines, labels, pairs, done = zip(*part, strict=True)
            x = _parse_pairs(pairs, lines, first, width, file)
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
    top = "".join(text for _, text, _ in islice(read_lines(file, request.options), 5))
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
            for block in read_blocks(other, request.options):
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


def _libsvm_rows(file: InputFile, request: Request) -> Iterator[_LibsvmRow]:
    for line, text, done in read_lines(file, request.options):
        if words := text.partition("#")[0].split(None, 1):
            label = "" if ":" in words[0] else words.pop(0)
            yield line, label, " ".join(words), done


def _libsvm_batches(rows: Iterator[_LibsvmRow]) -> Iterator[list[_LibsvmRow]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[2])
        if size >= _BATCH_CHARACTERS or len(batch) == batch_rows(1):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _parse_pairs(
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
        _parse_pairs(pairs[:half], lines[:half], first, width, file)
        _parse_pairs(pairs[half:], lines[half:], first, width, file)
        raise
    matrix.resize(len(pairs), width)
    return sparse.csr_array(matrix)
