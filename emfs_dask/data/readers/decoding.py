"""From a file's bytes to blocks of whole lines."""

from __future__ import annotations

import codecs
import io
import math
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import IO

import charset_normalizer

from emfs_dask.data.readers.files import InputFile
from emfs_dask.errors import InputError

BLOCK_CHARACTERS = 2**21
LONGEST_LINE = 2**25
_LONGEST_QUOTE = 2**17
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Nearly any bytes are valid Windows-1252. Another alphabet shows as four accented letters in a
# row, and a passage of UTF-8 as pairs that start with an accented A.
_NOT_WINDOWS_1252 = re.compile(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]")


@dataclass(frozen=True)
class TextBlock:
    """Whole lines, the number of the first, and the share of the file that has been read."""

    text: str
    line: int
    done: float


def read_blocks(
    file: InputFile, encoding: str | None, size: int = 0
) -> Generator[TextBlock, None, None]:
    """The file's text, with a newline after each line. No block ends inside a quoted cell."""
    line, text, size = 1, "", size or BLOCK_CHARACTERS
    with file.open() as (stream, raw):
        try:
            for more in _decode(stream, encoding, size):
                text += more.replace("\ufeff", "")  # each of several joined files has its mark
                if "\0" in text:
                    raise _not_text(file)
                # A short remainder waits for the file's last line, which may have no newline.
                if len(text) > size // 2 and (end := _end_of_last_row(text)):
                    yield TextBlock(text[:end], line, min(1.0, raw.tell() / file.size))
                    line, text = line + text.count("\n", 0, end), text[end:]
                if len(text) > LONGEST_LINE:
                    raise InputError(f"{file} has a line of over {LONGEST_LINE:,} characters.")
        except UnicodeDecodeError as error:
            if b"\0" in error.object:
                raise _not_text(file) from None
            line += text.count("\n") + error.object.count(b"\n", 0, error.start)
            name = "Windows-1252" if error.encoding == "charmap" else error.encoding
            raise InputError(
                f"{file}, row {line}: this is not valid {encoding or name} text. Name the "
                "encoding with --encoding, such as cp1251 or shift_jis, or save the file as UTF-8."
            ) from None
    if text := text.rstrip("\x1a"):  # the end-of-file mark of DOS
        yield TextBlock(text.removesuffix("\n") + "\n", line, 1.0)


def read_lines(file: InputFile, encoding: str | None) -> Iterator[tuple[int, str, float]]:
    """Each line that is not blank: its number, its text, and the share that has been read."""
    for block in read_blocks(file, encoding):
        lines = enumerate(block.text.split("\n"), block.line)
        yield from ((number, text, block.done) for number, text in lines if text.strip())


def _decode(stream: IO[bytes], given: str | None, size: int) -> Iterator[str]:
    """The first bytes that are not plain ASCII decide the encoding, however late they come."""
    encoding, decoder = None, codecs.getincrementaldecoder("ascii")()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    while data := stream.read(size):
        if encoding is None and (given or _is_wide(data) or not data.isascii()):
            marked = data.startswith((codecs.BOM_UTF8, *_UTF16_MARKS))
            data += b"" if _is_wide(data) else stream.readline(LONGEST_LINE)  # whole characters
            encoding = given if given and not marked else _detect(data)
            decoder = codecs.getincrementaldecoder(encoding)()
        if encoding == "cp1252" and not given and (garbled := _NOT_WINDOWS_1252.search(data)):
            raise UnicodeDecodeError("Windows-1252", data, *garbled.span(), "garbled")
        yield newlines.decode(decoder.decode(data))
    yield newlines.decode(decoder.decode(b"", final=True), final=True)


def _is_wide(data: bytes) -> bool:
    """Whether characters take two or four bytes, as in UTF-16 and UTF-32."""
    return data.startswith(_UTF16_MARKS) or 0 in data[:100]


def _detect(data: bytes) -> str:
    wide = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
    sample, encodings = (data[:1024], wide) if _is_wide(data) else (data, ["utf_8", "cp1252"])
    # A table of numbers is not prose, so no encoding is ruled out for looking unlike prose.
    matches = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=32, threshold=math.inf, cp_isolation=encodings
    )
    found = [match.encoding for match in matches]
    return "utf_8" if "utf_8" in found else (*found, "cp1252")[0]


def _not_text(file: InputFile) -> InputError:
    return InputError(
        f"{file} is damaged, or is not text or any other format that emfs reads. "
        "If it is text, name its encoding with --encoding."
    )


def _end_of_last_row(text: str) -> int:
    """The last line end that is outside quotes. A quote that stays open for long is a stray one."""
    end = last = text.rfind("\n") + 1
    quotes = text.count('"', 0, end) if '"' in text else 0
    while quotes % 2 and last - end < _LONGEST_QUOTE:
        start = text.rfind("\n", 0, end - 1) + 1
        quotes, end = quotes - text.count('"', start, end), start
    return last if quotes % 2 else end
