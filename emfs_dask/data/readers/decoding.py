"""From bytes in an unknown encoding to blocks of whole lines."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from emfs_dask.data.readers.files import InputFile
from emfs_dask.errors import InputError

BLOCK_CHARACTERS = 2**21
LONGEST_LINE = 2**25
_LONGEST_QUOTE = 2**17
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_UTF8 = re.compile("[\udc80-\udcff]+")
# Western European words have one or two accented letters in a row; other alphabets have more.
_NOT_WESTERN = re.compile("[\udc80-\udcff]{4}|[\udc81\udc8d\udc8f\udc90\udc9d]")


@dataclass(frozen=True)
class Block:
    """Whole lines, each ending in a newline, and the number of the first."""

    text: str
    line: int
    done: float


@contextmanager
def open_blocks(file: InputFile, encoding: str | None) -> Iterator[Iterator[Block]]:
    """The file's text, never cut inside a quoted cell."""
    with file.open() as opened:
        chosen = _choose_encoding(opened.stream.read(4096), encoding)
    errors = "surrogateescape" if chosen is None else "strict"

    def blocks() -> Iterator[Block]:
        line = 1
        while text := _read_lines(stream, file):
            if not text.isascii():
                text = _repair(text, file, line).replace("\ufeff", "")
            text = text.rstrip("\x1a")  # the end-of-file mark of DOS
            if "\0" in text:
                raise InputError(
                    f"{file} is damaged, or is not text or any other format that emfs reads. "
                    "If it is text, name its encoding with --encoding."
                )
            yield Block(text if text.endswith("\n") else text + "\n", line, opened.done())
            line += text.count("\n")

    with (
        file.open() as opened,
        io.TextIOWrapper(opened.stream, chosen or "utf-8", errors) as stream,
    ):
        try:
            yield blocks()
        except UnicodeError:
            raise InputError(
                f"{file} is not valid {chosen} text. Name its encoding with --encoding."
            ) from None


def _choose_encoding(start: bytes, given: str | None) -> str | None:
    """None stands for UTF-8 with Windows-1252 wherever that fails."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    if given is not None:
        return given
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 50:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _read_lines(stream: io.TextIOWrapper, file: InputFile) -> str:
    parts = [stream.read(BLOCK_CHARACTERS), stream.readline(LONGEST_LINE)]
    quotes, extra = parts[0].count('"') + parts[1].count('"'), 0
    while quotes % 2 and parts[-1] and extra < _LONGEST_QUOTE and len(parts[-1]) < LONGEST_LINE:
        parts.append(stream.readline(LONGEST_LINE))
        quotes += parts[-1].count('"')
        extra += len(parts[-1])
    if len(parts[-1]) >= LONGEST_LINE:
        raise InputError(f"{file} has a line of more than {LONGEST_LINE:,} characters.")
    return "".join(parts)


def _repair(text: str, file: InputFile, line: int) -> str:
    if "\0" not in text and (foreign := _NOT_WESTERN.search(text)):
        line += text.count("\n", 0, foreign.start())
        raise InputError(
            f"{file}, row {line}: the text is neither UTF-8 nor Windows-1252. "
            "Name its encoding with --encoding, such as cp1251 or shift_jis."
        )
    return _NOT_UTF8.sub(
        lambda run: run[0].encode(errors="surrogateescape").decode("cp1252", "replace"), text
    )
