"""CSV, TSV and space-separated text: from bytes to blocks of lines, to cells, to numbers.

Arrow converts a block of plain numbers in one go. Any other block is cut into cells and converted
row by row, which is slower, accepts what people type, and knows the line of every fault.
"""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, pairwise, takewhile
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from emfs_dask.data.cells import fold, is_text
from emfs_dask.data.options import ReadOptions
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.grid import FOOTER_ROWS, Converter, name_footer, open_grid
from emfs_dask.data.readers.header import SAMPLE_ROWS, Row, find_grid, usual_width
from emfs_dask.data.readers.opened import Column, FileRows, OpenFile, Request, check_width
from emfs_dask.data.readers.transposed import is_transposed, open_transposed
from emfs_dask.decoding import encoding_of
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError

BLOCK_CHARACTERS = 2**21
LONGEST_LINE = 2**25
_LONGEST_QUOTE = 2**17
_DELIMITERS = "\t;|, "  # in order of preference, the rarest in ordinary text first
_SAMPLE_CHARACTERS = 2**17
_QUOTED = r'"(?:[^"]++|"")*+"'
_USUAL_MISSING = ["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None", "?", "#N/A"]
_BARE_NA = "<NA>"
_TERMINATOR = re.compile(r"; *$", re.MULTILINE)


# From bytes to blocks of lines


@dataclass(frozen=True)
class TextBlock:
    """Whole lines, the number of the first, and the share of the file that has been read."""

    text: str
    line: int
    done: float


def read_text(
    file: InputFile, options: ReadOptions, size: int
) -> Generator[tuple[str, float], None, None]:
    """Parts of the file's text, each with the share of the file that has been read."""
    line = 1
    with file.open() as (stream, raw):
        try:
            for text in _decode(file, stream, options, size):
                if "\0" in text:
                    raise _not_text(file, options)
                line += text.count("\n")
                # Each of several joined files has its byte-order mark.
                yield text.replace("\ufeff", ""), min(1.0, raw.tell() / file.size)
        except UnicodeDecodeError as error:
            if b"\0" in error.object:
                raise _not_text(file, options) from None
            line += error.object.count(b"\n", 0, error.start)
            name = options.encoding or error.encoding.replace("charmap", "single-byte")
            raise InputError(
                f"{file}, row {line}: this is not valid {name} text. Save the file as UTF-8."
                + (" Or correct --encoding." if options.encoding else "")
                + options.unless_given("encoding", "Or give --encoding, such as shift_jis.")
            ) from None


def read_blocks(
    file: InputFile, options: ReadOptions, size: int = 0
) -> Generator[TextBlock, None, None]:
    """The file's text, with a newline after each line. No block ends inside a quoted cell."""
    line, text, size = 1, "", size or BLOCK_CHARACTERS
    for more, done in read_text(file, options, size):
        text += more
        # A short remainder waits for the file's last line, which may have no newline.
        if len(text) > size // 2 and (end := _end_of_last_row(text)):
            yield TextBlock(text[:end], line, done)
            line, text = line + text.count("\n", 0, end), text[end:]
        if len(text) > LONGEST_LINE:
            raise InputError(f"{file} has a line of over {LONGEST_LINE:,} characters.")
    if text := text.rstrip("\x1a"):  # the end-of-file mark of DOS
        yield TextBlock(text.removesuffix("\n") + "\n", line, 1.0)


def read_lines(file: InputFile, options: ReadOptions) -> Iterator[tuple[int, str, float]]:
    """Each line that is not blank: its number, its text, and the share that has been read."""
    for block in read_blocks(file, options):
        lines = enumerate(block.text.split("\n"), block.line)
        yield from ((number, text, block.done) for number, text in lines if text.strip())


def _decode(file: InputFile, stream: IO[bytes], options: ReadOptions, size: int) -> Iterator[str]:
    """The first block that is not plain ASCII decides the encoding, however late it comes."""
    encoding = options.encoding
    decoder = codecs.getincrementaldecoder(encoding or "ascii")()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    while data := stream.read(size):
        if encoding is None and not data.isascii():
            data += stream.readline(LONGEST_LINE)
            whole = data + bytes(-len(data) % 4)  # the rest of a newline of two or four bytes
            encoding = encoding_of(whole, options.recipe.get("encoding"))
            decoder = codecs.getincrementaldecoder(encoding)()
            if encoding == "cp1252" != options.recipe.get("encoding"):
                current_progress().note(
                    f"{file} is not Unicode, and is read as Windows-1252. If it is in another code "
                    "page, such as Cyrillic or Polish text has, give --encoding."
                )
        yield newlines.decode(decoder.decode(data))
    yield newlines.decode(decoder.decode(b"", final=True), final=True)


def _not_text(file: InputFile, options: ReadOptions) -> InputError:
    return InputError(
        f"{file} is damaged, or is not text or any other format that "
        "emfs reads."
        + options.unless_given("encoding", "If it is text, give --encoding, such as utf-16-le.")
    )


def _end_of_last_row(text: str) -> int:
    """The last line end that is outside quotes. A quote that stays open for long is a stray one."""
    end = last = text.rfind("\n") + 1
    quotes = text.count('"', 0, end) if '"' in text else 0
    while quotes % 2 and last - end < _LONGEST_QUOTE:
        start = text.rfind("\n", 0, end - 1) + 1
        quotes, end = quotes - text.count('"', start, end), start
    return last if quotes % 2 else end


# From lines to cells


class UnclosedQuoteError(InputError):
    """A fault of the file, or a sign that the delimiter being tried is the wrong one."""


def unpadded(text: str, delimiter: str) -> str:
    """Text without the spaces that align its columns, or that stand before a quoted cell."""
    if delimiter != " ":
        padded = rf"(^|{re.escape(delimiter)}) *({_QUOTED})"
        has_padding = '"' in text and ' "' in text
        return re.sub(padded, r"\1\2", text, flags=re.MULTILINE) if has_padding else text
    if not re.search(r"^ |\t| [ \n]|\n ", text):
        return text
    return "\n".join(
        " ".join(re.findall(rf"{_QUOTED}\S*|\S+", line) if '"' in line else line.split())
        for line in text.split("\n")
    )


def split_rows(text: str, delimiter: str, first_line: int, file: object) -> Iterator[Row]:
    """The rows, whatever their widths. An empty line is none, but a line of delimiters is one."""
    text = unpadded(text, delimiter)
    lines, start, edge = text.split("\n"), 0, re.escape(delimiter)
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))
    for cells in csv.reader(io.StringIO(text), delimiter=delimiter):
        check_width(len(cells), file)
        content = "".join(cells)
        end = start + 1 + content.count("\n")
        if "\n" in content:  # a stray quote must not swallow the rows below it
            closed = rf"(^|{edge}){_QUOTED}(?= *({edge}|\Z))"
            if "\n" in re.sub(closed, "", "\n".join(lines[start:end])):
                raise UnclosedQuoteError(
                    f"{file}, row {first_line + start}: a quotation mark opens a cell and is "
                    f"never closed, or the cell is longer than {_LONGEST_QUOTE:,} characters."
                )
        if content.strip() or _has_cells(lines[start], delimiter):
            yield Row(first_line + start, cells, end - start)
        start = end


def _has_cells(line: str, delimiter: str) -> bool:
    return delimiter in line or '"' in line


def first_rows(text: str, delimiter: str, first_line: int, file: object) -> list[Row]:
    """A sample of at least 20 lines, up to any unclosed quote."""
    lines = text.split("\n", 2 * SAMPLE_ROWS)[:-1]
    head = "\n".join(lines[: max(20, text.count("\n", 0, _SAMPLE_CHARACTERS))]) + "\n"
    rows: list[Row] = []
    with suppress(UnclosedQuoteError):
        rows.extend(split_rows(head, delimiter, first_line, file))
    return [row for row in rows if not row.is_blank][:SAMPLE_ROWS]


def sniff(
    text: str, given: str | None, first_line: int, file: object, *, one_column: bool
) -> tuple[str, list[Row]]:
    """The delimiter, and the first rows. In a file of labels, only quoted cells end at a space."""
    has_phrases = one_column and '" "' not in text
    candidates = given or [d for d in _DELIMITERS if d in text and not (has_phrases and d == " ")]
    samples = {one: first_rows(text, one, first_line, file) for one in candidates}
    scores = {one: _score(rows) for one, rows in samples.items()}
    best = given or (max(scores, key=scores.__getitem__) if any(scores.values()) else "\t")
    return best, samples.get(best) or first_rows(text, best, first_line, file)


def _score(rows: Sequence[Row]) -> float:
    """High if the delimiter cuts most lines into equally many cells, and those are numbers."""
    width = usual_width(rows) if rows else 0
    if width < 2:
        return 0.0
    usual = [row for row in rows if len(row.cells) == width]
    cells = [cell for row in usual[-30:] for cell in row.cells[:50] if cell.strip()]
    numbers = sum(not is_text(cell) for cell in cells) / max(1, len(cells))
    reach = usual[-1].line  # a wrong delimiter soon meets a quote that seems unclosed
    return reach * len(usual) / len(rows) * (numbers + 0.01)


# From cells to numbers


def open_text(file: InputFile, request: Request) -> OpenFile:
    options = request.options
    with closing(read_blocks(file, options)) as opening:
        text = "".join(block.text for block in islice(opening, 2))
    hint = re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE)  # as Excel understands it
    line = max(2 if hint else 1, options.header or 1)
    text = _without_lines(text, line - 1)
    given = options.delimiter or (hint[1] if hint else None)
    terminated = given != ";" and _lines_end_in_semicolons(text)
    text = _TERMINATOR.sub("", text) if terminated else text
    delimiter, sample = sniff(text, given, line, file, one_column=request.one_column)
    # A model with categories that was fitted without this has learnt NA as one of them.
    as_text = options.recipe.get("categorical") and not options.recipe.get("bare_na")
    bare_na = not as_text and _quotes_all_text(text, delimiter)

    def blocks(start: int, size: int = 0) -> Iterator[TextBlock]:
        for block in read_blocks(file, options, size):
            if block.line < start:
                block = TextBlock(_without_lines(block.text, start - block.line), start, block.done)
            if terminated:
                block = replace(block, text=_TERMINATOR.sub("", block.text))
            if bare_na and "NA" in block.text:
                block = replace(block, text=_marking_bare_na(block.text, delimiter))
            if re.search(f'[^\n "{re.escape(delimiter)}]', block.text):
                yield block

    def rows(start: int) -> Iterator[Row]:
        # The blocks are small, since cells take far more room than their text.
        for block in _above_footer(blocks(start, 2**18), request, delimiter, file):
            yield from split_rows(block.text, delimiter, block.line, file)

    if is_transposed(sample, request):
        return open_transposed(file, request, sample, rows, delimiter)
    grid = find_grid(sample, file, request, delimiter, quotes_first_cells='\n"' in text)
    sample = [row for row in sample if row.line >= grid.start][: 1 + 2**14 // grid.width]
    sample = list(takewhile(lambda row: not row.starts_footer(options.footer), sample))
    late_cells = (cell for row in sample[-5:] for cell in enumerate(row.cells))
    booleans = {i for i, cell in late_cells if cell.lower() in ("true", "false")}

    def pieces(converter: Converter) -> Generator[FileRows, None, None]:
        if converter.decimal is None:
            converter.look_for_decimal(converter.data_rows(sample))
        body = _above_footer(blocks(grid.start), request, delimiter, file)
        recent: deque[tuple[TextBlock, int]] = deque(maxlen=2)
        for block, following in pairwise(chain(body, [None])):
            assert block is not None
            piece = converter.with_blanks(_convert(block, delimiter, converter, booleans))
            recent.extend((block, first) for first in piece.rows[-FOOTER_ROWS:][:1])
            if following is None:
                ends = ((_without_lines(own.text, at - own.line), at) for own, at in recent)
                tail = [row for end, at in ends for row in split_rows(end, delimiter, at, file)]
                converter.refuse_summary(list(converter.data_rows(tail))[-FOOTER_ROWS:])
            if bare_na:
                side = {i: pc.if_else(pc.equal(c, _BARE_NA), "", c) for i, c in piece.side.items()}
                piece = replace(piece, side=side)
            yield piece

    is_empty = not (sample or _without_lines(text, grid.start - line).strip()) and file.size < 2**16
    table = open_grid(file, request, grid, partial(rows, grid.start), pieces)
    facts = table.facts | ({"bare_na": True} if bare_na else {})
    return replace(table, is_empty=is_empty, facts=facts)


def _above_footer(
    blocks: Iterator[TextBlock], request: Request, delimiter: str, file: object
) -> Iterator[TextBlock]:
    """As `above_footer`. Only a block that has the footer's first letters is cut into cells."""
    footer = request.options.footer
    sign = re.split(r'[*?[" ]', fold(footer or ""))[0]
    for block in blocks:
        if footer and sign in block.text.casefold():
            rows = split_rows(block.text, delimiter, block.line, file)
            if first := next((row for row in rows if row.starts_footer(footer)), None):
                later = (split_rows(own.text, delimiter, own.line, file) for own in blocks)
                name_footer(first, chain(rows, chain.from_iterable(later)), request, file)
                kept = block.text.split("\n", first.line - block.line)[:-1]
                block = replace(block, text="".join(f"{line}\n" for line in kept))
        if block.text:
            yield block


def _quotes_all_text(text: str, delimiter: str) -> bool:
    """As R does, whose NA without quotes is then no text."""
    if not text.startswith('"'):
        return False
    bare = "".join(text[: text.find("\n") + 2**14].split('"')[::2])
    return not any(map(is_text, re.split(rf"\n|{re.escape(delimiter)}", bare)[:-1]))


def _marking_bare_na(text: str, delimiter: str) -> str:
    edge = re.escape(delimiter)
    cell = re.compile(rf"NA(?<![^\n{edge}]NA)(?![^\n{edge}])")
    parts = text.split('"')  # every other part is outside the quotes
    outside = cell.sub(_BARE_NA, '"'.join(parts[::2]))
    parts[::2] = outside.split('"')
    return '"'.join(parts)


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
    name = (converter.grid.header or ["#"])[-1].partition(" ")[0]
    if not features and ("#" in text or (width > 1 and name in text)):
        return None
    if not types.keys().isdisjoint(converter.side):
        return None
    types |= dict.fromkeys(converter.side, pa.string())
    data = (text + delimiter * (width - 1) + "\n").encode()
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=len(data) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types={names[i]: kind for i, kind in types.items()},
                include_columns=[names[i] for i in types],
                null_values=[*_USUAL_MISSING, _BARE_NA, *converter.words],
                decimal_point=converter.decimal or ".",
            ),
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
    suspects = np.flatnonzero(np.isnan(x).all(axis=0)).tolist()
    lines = text.split("\n") if suspects else []
    filled[suspects] = [bool(lines[i].strip(f'\t "{delimiter}')) for i in suspects]
    blank = [block.line + i for i in suspects if not filled[i] and _has_cells(lines[i], delimiter)]
    side: dict[Column, pa.Array] = {
        i: table[str(i)].combine_chunks()[:n_lines].filter(filled) for i in converter.side
    }
    rows = block.line + np.flatnonzero(filled)
    x = x.T if filled.all() else x.T[filled]
    return FileRows(x, side, rows, block.done, decimal=converter.decimal, blank=blank)
