"""Names and numbers as people type them, and how messages show them."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from emfs_dask.errors import InputError

_MOST_LISTED = 8
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "<na>", "\\n", "?", "-", "--", "."}
    | {"\u2013", "\u2014", "#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!"}
)
_WORDS = {"true": 1.0, "false": 0.0, **dict.fromkeys(MISSING, math.nan)} | {
    sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_SPACES = " \u00a0\u202f\u2009'\u2019"  # thousands separators that cannot be a decimal mark
_TO_ASCII = {0x2212: "-"} | {0xFF00 + i: chr(0x20 + i) for i in range(11, 26)}  # full-width forms
_FRACTION = re.compile(r"-?[0-9]+[.,][0-9]*(e[+-]?[0-9]+)?")
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"


def tidy(name: str) -> str:
    """A name without stray spaces and invisible characters."""
    return " ".join(name.replace("\ufeff", "").replace("\u200b", "").split())


def fold(name: str) -> str:
    """What two spellings of one name have in common."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def name_key(name: str) -> str:
    """`fold`, by which also ``900``, ``900,0`` and ``9.0e+02`` are the name of one wavelength."""
    name = fold(name)
    if _FRACTION.fullmatch(name):
        return repr(float(name.replace(",", "."))).removesuffix(".0")
    return name


def renamed(name: str, renames: Mapping[str, str]) -> str:
    """The new name, if there is one. A later entry wins."""
    return next((new for old, new in reversed([*renames.items()]) if fold(old) == fold(name)), name)


def matches(specs: Iterable[str], *names: str) -> bool:
    """Whether an option's values give one of ``names``: as it is, in a list, or by a pattern."""
    parts = {fold(part) for spec in specs for part in (spec, *spec.split(","))}
    return any(
        name == part or fnmatchcase(name, part) for name in map(fold, names) for part in parts
    )


def listing(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    names = list(names)
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(quoted(name) for name in names[:_MOST_LISTED]) + more


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _number(mark: str, separators: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{3}})+"
    return re.compile(
        rf"[+-]?(?:(?:[0-9]+|{grouped})(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}"
    )


# None is a file that has shown no decimal mark yet, where 1,234 must not pass as a thousand.
_NUMBER = {
    ".": _number(".", "," + _SPACES),
    ",": _number(",", "." + _SPACES),
    None: _number(".", _SPACES),
}
_TO_PYTHON = {
    ".": str.maketrans("", "", "," + _SPACES),
    ",": str.maketrans(",", ".", "." + _SPACES),
    None: str.maketrans("", "", _SPACES),
}


def parse_number(cell: str, decimal: str | None) -> float | None:
    """The cell's value, NaN if it says that it is missing, or None if it is text."""
    cell = cell.strip()
    if not cell.isascii():
        cell = cell.translate(_TO_ASCII)
    if _NUMBER[decimal].fullmatch(cell):
        return float(cell.translate(_TO_PYTHON[decimal]))
    return _WORDS.get(cell.lower())


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    if is_missing(cell):
        return False
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def is_text(cell: str) -> bool:
    return parse_number(cell, ".") is None and parse_number(cell, ",") is None


def decimal_evidence(
    cells: Iterable[str], delimiter: str | None = None
) -> tuple[str | None, str | None]:
    """The mark that most cells can only be read with, or else a cell that reads two ways.

    ``1,234`` is such a cell. ``1.234`` is one only between semicolons.
    """
    votes = {".": 0, ",": 0}
    ambiguous = None
    for cell in cells:
        if ("." in cell or "," in cell) and not is_missing(cell):
            marks = [mark for mark in votes if parse_number(cell, mark) is not None]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and (ambiguous is None or ("," in cell and "," not in ambiguous)):
                ambiguous = cell.strip()
            if max(votes.values()) == 100:
                break
    if any(votes.values()):
        return max(votes, key=votes.__getitem__), None
    return None, ambiguous if ambiguous and ("," in ambiguous or delimiter == ";") else None


def ambiguous_number(file: object, cell: str) -> InputError:
    fraction, thousands = ",." if "," in cell else ".,"
    return InputError(
        f"{file}: {cell} could be a decimal fraction or a number of thousands, and no other cell "
        f"settles it. Give --decimal '{fraction}' for a fraction, or --decimal '{thousands}' for "
        "thousands."
    )
