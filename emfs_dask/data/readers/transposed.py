"""Text files and sheets with a sample in each column, as genes and spectra are often saved.

The cells are turned in a temporary file, and then read as any other table's are.
"""

from __future__ import annotations

import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from emfs_dask.data.cells import (
    fold,
    is_missing,
    is_number,
    is_text,
    listing,
    matches,
    name_key,
    tidy,
)
from emfs_dask.data.readers.columns import named_like_no_measurement, words_of
from emfs_dask.data.readers.grid import SPREADS, SUMMARY, Converter, open_grid
from emfs_dask.data.readers.header import (
    Grid,
    Row,
    could_be_header,
    is_ordered,
    is_series,
    lies_apart,
    names_in,
    unsure,
    usual_width,
    without_footer,
)
from emfs_dask.data.readers.opened import OpenFile, Request, batch_rows
from emfs_dask.errors import InputError

_ANNOTATION = re.compile(r"(row |gene )?(start|end|length|m ?z|mass|rt|retention time)")


def is_transposed(top: Sequence[Row], request: Request) -> bool:
    """As --layout says. Or else as the source was, unless a row has the names of its features."""
    if request.options.layout or not request.options.recipe.get("transposed"):
        return request.options.layout == "columns"
    names = set(map(name_key, request.columns)) if isinstance(request.columns, Sequence) else set()
    shared = (names.intersection(map(name_key, row.cells)) for row in top[:20])
    return not any(len(own) > max(1, len(names) // 2) for own in shared)


def open_transposed(
    file: object,
    request: Request,
    top: Sequence[Row],
    rows_from: Callable[[int], Iterable[Row]],
    delimiter: str | None = None,
) -> OpenFile:
    """``top`` are the file's first rows. The first line may name the samples, which are rows."""
    options = request.options
    if not (top := without_footer(top, request)):
        raise InputError(f"{file} has no rows.")
    width = usual_width(top[1:] or top)
    head = top[0] if options.header else _first_line(top, width, delimiter, options.first_row)
    ids = names_in(head, delimiter)
    ids = [""] * (len(ids) == width - 1) + ids  # R writes no name above the names of the rows
    start = max(options.first_row or 0, head.line + head.n_lines)
    lines = Converter(file, request, Grid(None, width, start, delimiter), list, [], [])
    body = lines.data_rows(chain([replace(head, cells=ids)], rows_from(start)))
    column = _turned((row.cells[:width] for row in body), width, request)

    # Columns that describe the features are no samples.
    dropped = {*",".join(options.drop).split(","), *options.recipe.get("no_samples", ())}
    aside = [name for name in ids[1:] if name and fold(name) in set(map(fold, dropped))]
    places = [i for i in range(width) if not (i and ids[i] in aside)]
    first, *others = map(column, places[:4])
    last = [*map(str.strip, column(places[-1]))]
    names_samples = (
        _names_samples(ids, first, last) if options.header is None else options.header > 0
    )
    if names_samples is None:
        raise unsure(file, head)
    skip = int(names_samples)
    header = None
    if _names_features(first, [cells[skip:] for cells in others], skip):
        header, places = [tidy(name) for name in first], places[1:]
        header[0] = header[0] or "sample"
        if len(others) > 1 and others[1][skip:] == first[skip:]:  # each sample has them beside it
            places = [i for i in places if column(i)[skip:] != first[skip:]]
    top_samples = {i: column(i)[skip:] for i in places[:4]}
    for i, cells in top_samples.items():
        rest = [own for own in top_samples.values() if not is_ordered(own)]
        if len(cells) >= 8 and is_ordered(cells) and lies_apart(cells, rest):
            raise InputError(
                f"{file}, column {i + 1}: these look like wavelengths, and not like a sample. The "
                "features' names must be in the first column, and the same for all samples."
            )
    samples = [ids[i] for i in places if ids[i]]
    odd = [name for name in samples[:8] if _ANNOTATION.fullmatch(words_of(name))]
    odd = odd + _summaries(samples) if names_samples and len(samples) > 1 else []
    odd += _summaries(header[skip:]) if header and request.columns is None else []
    if unsettled := [name for name in odd if not matches(options.named_columns, name)]:
        names = shlex.quote(",".join(unsettled))
        raise InputError(
            f"{file} seems to have statistics or notes, named {listing(unsettled)}. Give --drop "
            f"{names} to leave them out, or --use {names} if they are samples or features."
        )

    def rows() -> Iterator[Row]:
        return (Row(i + 1, column(i), done=(i + 1) / width) for i in places)

    grid = Grid(header, len(first), 1 + bool(header), delimiter, transposed=True)
    table = open_grid(f"{file} (transposed)", request, grid, rows)
    is_id = names_samples and len(set(samples)) in (1, len(samples))
    return replace(
        table,
        index=table.index.union([0] * is_id),
        vectors=[*aside, *(name for name in odd if name in samples)],  # so that options find them
        facts=table.facts | {"transposed": True, "no_samples": aside},
    )


def _summaries(names: list[str]) -> list[str]:
    """Names such as Total, or SD at the end. One that recurs is a class."""
    found = [*filter(SUMMARY.fullmatch, names), *(n for n in names[-3:] if n.lower() in SPREADS)]
    return [name for name, count in Counter(found).items() if count == 1]


def _first_line(top: Sequence[Row], width: int, delimiter: str | None, start: int | None) -> Row:
    """Below the titles and the instrument's settings. A narrow table's look like its rows."""
    rows = [row for row in top if could_be_header(row, delimiter, width)]
    data = [row for row in top if len(row.cells) == width and row.line >= (start or 0)]
    numeric = (row for row in data if start or row.is_mostly_numbers or is_number(row.cells[0]))
    if (first := next(numeric, None)) is None:
        return (rows or top)[0]
    above = [row for row in rows if row.line < first.line]
    if width == 2 and not is_text(first.cells[0]):
        above = [row for row in above if row.line == first.line - 1 and not any(row.cells[2:])]
    # Notes may have a cell for each sample too, and then a marker on a line of its own ends them.
    lone = (row.line for row in top if len(row.cells) == 1 and not row.cells[0].startswith("#"))
    marker = max((line for line in lone if above and line < above[-1].line), default=0)
    return next((row for row in above if row.line > marker), first)


def _names_samples(ids: list[str], first: list[str], last: list[str]) -> bool | None:
    """Whether the first line does, or None if that is unclear. The others are two columns."""
    if not ids[0] or 2 * sum(map(is_text, ids[1:])) >= max(1, len(ids) - 1):
        return True
    if is_text(ids[0]) and not any(map(is_text, first[1:])):
        return True
    has_fractions = not all(cell.lstrip("-").isdecimal() or is_missing(cell) for cell in last[1:])
    return None if is_text(ids[0]) and has_fractions and _are_codes(ids[1:], least=3) else False


def _names_features(first: list[str], others: list[list[str]], skip: int) -> bool:
    """Whether the first column holds words, wavelengths or the like, and is no sample."""
    corner, cells = first[0].strip() if skip else None, first[skip:]
    if not others:
        return False
    if corner == "" or named_like_no_measurement(corner or ""):
        return True
    if 2 * sum(map(is_text, cells)) > len(cells):
        return True
    if lies_apart(cells, others) and (is_ordered(cells) or _are_codes(cells, least=2)):
        return True
    numbers = [cell for cell in cells if not is_text(cell)]
    if len(numbers) > 2 and is_series(numbers):
        return True
    if len(numbers) > 2 and is_ordered(numbers) and not all(map(is_ordered, others)):
        return True
    return bool(skip) and _are_codes(cells) and not _are_codes(others[0])


def _are_codes(cells: Sequence[str], least: int = 6) -> bool:
    return len(set(cells)) == len(cells) >= least and all(c.strip().isdecimal() for c in cells)


def _turned(rows: Iterator[list[str]], width: int, request: Request) -> Callable[[int], list[str]]:
    """Each column's cells by its position. Bands of rows wait on disk, column by column."""
    folder = request.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="emfs-"))
    path, schema = str(Path(folder, "cells")), pa.schema({"cell": pa.large_string()})
    with pa.ipc.new_file(path, schema) as writer:
        while band := list(islice(rows, batch_rows(4 * width))):
            cells = list(chain.from_iterable(zip(*band, strict=True)))
            writer.write_batch(pa.record_batch([cells], schema))
    bands = pa.ipc.open_file(request.cleanup.enter_context(pa.memory_map(path))).read_all()["cell"]
    sizes = [(band, len(band) // width) for band in bands.chunks]
    request.cleanup.callback(sizes.clear)  # Windows cannot delete a file that is still mapped
    return lambda i: [cell for band, n in sizes for cell in band.slice(i * n, n).to_pylist()]
