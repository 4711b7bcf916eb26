"""CSV, TSV and space-separated text.

Arrow converts a block of plain numbers in one go. Any other block is cut into cells and converted
row by row, which is slower, accepts what people type, and knows the line of every fault.
"""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa

from emfs_dask.data.readers.decoding import TextBlock, read_blocks
from emfs_dask.data.readers.dialect import first_rows, parse, sniff, split_rows, unpadded
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.grid import Converter, Row, open_grid
from emfs_dask.data.readers.header import find_grid
from emfs_dask.data.readers.opened import Column, FileRows, OpenFile, Request

_USUAL_MISSING = ["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None", "?", "#N/A"]
_TERMINATOR = re.compile(r"; *$", re.MULTILINE)


def open_text(file: InputFile, request: Request) -> OpenFile:
    options = request.options
    with closing(read_blocks(file, options.encoding)) as opening:
        text = "".join(block.text for block in islice(opening, 2))
    hint = re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE)  # as Excel understands it
    line = max(2 if hint else 1, options.header or 1)
    text = _without_lines(text, line - 1)
    given = options.delimiter or (hint[1] if hint else None)
    terminated = given != ";" and _lines_end_in_semicolons(text)
    text = _TERMINATOR.sub("", text) if terminated else text
    delimiter, sample = sniff(text, given, line, file, one_column=request.one_column)
    grid = find_grid(sample, file, request, delimiter, quotes_first_cells='\n"' in text)
    sample = [row for row in sample if row.line >= grid.start][: 1 + 2**14 // grid.width]
    late_cells = (cell for row in sample[-5:] for cell in enumerate(row.cells))
    booleans = {i for i, cell in late_cells if cell.lower() in ("true", "false")}

    def blocks(size: int = 0) -> Iterator[TextBlock]:
        for block in read_blocks(file, options.encoding, size):
            if block.line < grid.start:
                rest = _without_lines(block.text, grid.start - block.line)
                block = replace(block, text=rest, line=grid.start)
            if terminated:
                block = replace(block, text=_TERMINATOR.sub("", block.text))
            if re.search(f'[^\n "{re.escape(delimiter)}]', block.text):
                yield block

    def rows() -> Iterator[Row]:
        for block in blocks(2**18):  # small, since cells take far more room than their text
            yield from split_rows(block.text, delimiter, block.line, file)

    def pieces(converter: Converter) -> Generator[FileRows, None, None]:
        if converter.decimal is None:
            converter.look_for_decimal(converter.data_rows(sample))
        for block, following in pairwise(chain(blocks(), [None])):
            assert block is not None
            piece = _convert(block, delimiter, converter, booleans)
            if following is None and len(piece.rows):
                tail = _without_lines(block.text, piece.rows[-1] - block.line)
                for last in first_rows(tail, delimiter, piece.rows[-1], file)[:1]:
                    converter.refuse_summary(last)
            yield piece

    is_empty = (
        not sample and not _without_lines(text, grid.start - line).strip() and file.size < 2**16
    )
    return replace(open_grid(file, request, grid, rows, pieces), is_empty=is_empty)


def _lines_end_in_semicolons(text: str) -> bool:
    """Whether a semicolon ends each line of cells that something else separates."""
    lines = [line for line in text.split("\n", 50)[:-1] if line.strip()]
    ended = sum(bool(re.fullmatch(r"([^;,\t]*+[,\t]){2}[^;]*; *", line)) for line in lines)
    return 2 * ended > len(lines)


def _without_lines(text: str, count: int) -> str:
    return "".join(text.split("\n", count)[count:])


def _convert(
    block: TextBlock, delimiter: str, converter: Converter, booleans: set[int]
) -> FileRows:
    text, file = block.text, converter.file
    has_marks = "." in text or ('"' if delimiter == "," else ",") in text
    if converter.decimal is None and has_marks:
        converter.look_for_decimal(
            converter.data_rows(first_rows(text, delimiter, block.line, file))
        )
    may_be_thousands = converter.decimal is None and delimiter == ";" and "." in text
    if not may_be_thousands and (piece := _convert_plain(block, delimiter, converter, booleans)):
        return piece
    rows = converter.data_rows(split_rows(text, delimiter, block.line, file))
    return converter.convert(list(rows), block.done)


def _convert_plain(
    block: TextBlock, delimiter: str, converter: Converter, booleans: set[int]
) -> FileRows | None:
    """None if the block has anything but rows of plain numbers, each on a line of its own."""
    text = unpadded(block.text, delimiter)
    features, width = converter.features, converter.grid.width
    types = {i: pa.bool_() if i in booleans else pa.float64() for i in features}
    # A comment or a repeated header fails to be a row of numbers, unless no numbers are asked for.
    if not features and (width > 1 or "#" in text):
        return None
    if not types.keys().isdisjoint(converter.side):
        return None
    try:
        table = parse(
            text + delimiter * (width - 1) + "\n",
            delimiter,
            width,
            types | dict.fromkeys(converter.side, pa.string()),
            null_values=_USUAL_MISSING,
            decimal_point=converter.decimal or ".",
        )
    except pa.ArrowInvalid:
        return None
    n_lines = text.count("\n")
    if len(table) != n_lines + 1:  # an open quote swallows the empty row that was added
        return None
    x = np.empty((len(features), n_lines))
    for place in range(len(x)):
        x[place] = table.column(place).cast(pa.float64()).to_numpy()[:n_lines]
    filled = np.ones(n_lines, dtype=bool)
    if (suspects := np.flatnonzero(np.isnan(x).all(axis=0))).size:
        lines = text.split("\n")
        filled[suspects] = [bool(lines[i].strip(f'\t "{delimiter}')) for i in suspects]
    side: dict[Column, pa.Array] = {
        i: table[str(i)].combine_chunks()[:n_lines].filter(filled) for i in converter.side
    }
    rows = block.line + np.flatnonzero(filled)
    x = x.T if filled.all() else x.T[filled]
    return FileRows(x, side, rows, block.done, decimal=converter.decimal)
