"""The columns beside the features.

Classes and categories stay as they were typed, and still compare across formats. Weights and a
regression's labels are numbers.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emfs_dask.data.cells import decimal_evidence, fold, is_missing, listing, parse_number, quoted
from emfs_dask.data.readers.files import DATA_NAME
from emfs_dask.data.readers.opened import FileRows
from emfs_dask.decoding import decode
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.model.categories import category_text
from emfs_dask.model.dates import date_seconds, seconds_of
from emfs_dask.storage.rows import MOST_CATEGORIES


def label_text(value: Any) -> str:
    """A label as a person would type it: MATLAB's 3.0 is ``3``."""
    return str(_plain(value))


def id_text(value: Any) -> str:
    """What the spellings of an id share: ``07`` is ``7.0``, and ``a\\S1.csv`` is ``a/s1``."""
    text = "" if pd.isna(value) else DATA_NAME.sub("", fold(str(value)).replace("\\", "/"))
    return re.sub(r"^\+?0*(\d+)(\.0*)?$", r"\1", text)


def match_labels(values: Iterable[Any], classes: Iterable[Any]) -> np.ndarray:
    """``values`` as objects, each replaced by the one of ``classes`` that it means.

    The same text wins. Failing that, ``"3"``, ``3``, ``"3.0"`` and ``"+3"`` are one label, as are
    ``True`` and ``"TRUE"``, provided that only one class fits. Other values stay as they are.
    """
    by_text = {}
    by_meaning = defaultdict(list)
    for known in classes:
        known = known.item() if isinstance(known, np.generic) else known
        by_text[label_text(known)] = known
        by_meaning[_meaning(known)].append(known)

    def match(value: Any) -> Any:
        fitting = by_meaning.get(_meaning(value), [])
        return by_text.get(label_text(value), fitting[0] if len(fitting) == 1 else value)

    codes, distinct = pd.factorize(np.array(list(values), dtype=object))
    return np.array([*map(match, distinct), None], dtype=object)[codes]


def distinct_values(column: pa.Array, where: str) -> tuple[np.ndarray, list[Any]]:
    """Each row's index into the distinct values, which JSON can hold. None is an empty cell."""
    if pa.types.is_nested(column.type):
        raise InputError(f"{where} holds lists or records, where one value a row is needed.")
    if pa.types.is_null(column.type):
        return np.zeros(len(column), dtype=np.int32), [None]
    if column.type == pa.float32():  # by way of text, so that 0.1 does not become 0.10000000149
        column = column.cast(pa.string()).cast(pa.float64())
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), [_plain(value) for value in encoded.dictionary.to_pylist()]


def as_categories(
    column: pa.Array, where: str, decimal: str | None
) -> tuple[np.ndarray, list[str]]:
    """Each row's index into a list of texts, or -1 for an empty cell."""
    codes, values = distinct_values(column, where)
    texts = [None if value is None else _usual_spelling(value, decimal) for value in values]
    merged, distinct = pd.factorize(np.array(texts, dtype=object))
    return merged[codes], list(distinct)


def as_seconds(column: pa.Array, where: str) -> np.ndarray:
    """Dates as a `Matrix` holds them, with NaN for an empty cell."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        local = pc.local_timestamp(column) if getattr(column.type, "tz", None) else column
        return date_seconds(local.to_numpy(zero_copy_only=False), where)
    coded = column.dictionary_encode(null_encoding="encode")
    values = [None if is_missing(str(v)) else v for v in coded.dictionary.to_pylist()]
    return seconds_of(values, where)[coded.indices.to_numpy()]


def without(column: pa.Array, codes: Collection[str], decimal: str | None) -> pa.Array:
    """The column with an empty cell in the place of each of these values."""
    if not codes or pa.types.is_nested(column.type):
        return column
    meant, (at, values) = set(map(category_text, codes)), distinct_values(column, "")
    is_code = [value is not None and _usual_spelling(value, decimal) in meant for value in values]
    return pc.if_else(np.array(is_code, dtype=bool)[at], None, column)


def combinations(columns: list[np.ndarray]) -> np.ndarray:
    """A name such as ``north/siemens`` for each row's values, or None if one of them is empty."""

    def name(values: tuple[Any, ...]) -> str | None:
        escaped = (re.sub(r"([/\\])", r"\\\1", str(value)) for value in values)
        return None if None in values else "/".join(escaped)

    return np.array(list(map(cache(name), zip(*columns, strict=True))), dtype=object)


class Classes:
    """The values of a column of labels or domains, over all of an input's files.

    ``1``, ``1.0`` and ``+1`` are one value, which keeps the spelling that came first.
    """

    def __init__(self, *, as_text: bool) -> None:
        self._as_text = as_text
        self._first_spellings: dict[str, Any] = {}
        self.counts: Counter[Any] = Counter()

    def read(self, column: pa.Array, where: str, decimal: str | None) -> np.ndarray:
        """The column as objects, with None for an empty cell."""
        codes, values = distinct_values(column, where)
        if self._as_text:
            values = [None if value is None else str(value) for value in values]
        for i, count in enumerate(np.bincount(codes).tolist()):
            if values[i] is not None and len(self.counts) <= MOST_CATEGORIES:
                usual = _usual_spelling(values[i], decimal)
                values[i] = self._first_spellings.setdefault(usual, values[i])
                self.counts[values[i]] += count
        return np.array(values, dtype=object)[codes]

    def look_continuous(self) -> bool:
        """Whether the values are many numbers that behave like a measurement.

        Classes recur, and many classes are usually numbered from 0 or 1. A measurement has
        values that occur only once, or more values than anyone would give classes.
        """
        counts = {str(value): n for value, n in self.counts.items() if not is_missing(str(value))}
        numbers = [parse_number(text, "," if "," in text else ".") for text in counts]
        if not numbers or None in numbers:
            return False
        values, sizes = np.array(numbers), np.array(list(counts.values()))
        whole = bool((values == values.round()).all())
        if len(values) <= (20 if whole else 10):
            return False
        if sizes.mean() < 2:
            return True
        if whole and len(values) >= 0.9 * np.ptp([0, *values]):
            return False
        # Fractions are seldom codes, and neither are prices rounded to the hundred.
        may_be_codes = whole and (values % 10).any()
        return len(values) > (500 if may_be_codes else 100) or bool(np.mean(sizes == 1) >= 0.2)


def note_doubtful(classes: Collection[Any], where: object) -> None:
    """Warn of classes that may be no classes of their own."""
    alike = defaultdict(list)
    for value in map(str, classes):
        alike[fold(value).rstrip(".")].append(value)
    pairs = [own for key, own in alike.items() if len(own) > 1 and len(key) > 2]
    found = [f"{listing(own)} are different classes. Mend any typing error." for own in pairs]
    found += ["'NA' is a class. If it means no label, give --unlabelled NA."] * ("NA" in classes)
    for doubt in found[-3:]:
        current_progress().note(f"warning: In {where}, {doubt}")


def _usual_spelling(value: Any, decimal: str | None) -> str:
    """`category_text`, of a file whose decimal mark may be a comma."""
    text = str(value)
    if decimal == "," and re.search("[.,]", text):
        swapped = text.translate(str.maketrans(",.", ".,"))
        return text if (usual := category_text(swapped)) == swapped else usual
    return category_text(text)


def _plain(value: Any) -> str | int | float | bool | None:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        value = decode(value)
    if isinstance(value, float):
        if not np.isfinite(value):
            return None
        return int(value) if value.is_integer() else value
    if value is None or isinstance(value, int):
        return value
    return str(value).replace("\u00a0", " ").strip() or None


def _meaning(value: Any) -> Any:
    text = unicodedata.normalize("NFC", label_text(value))
    if text.lower() in ("true", "false"):
        return Decimal(text.lower() == "true")
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    return number if number.is_finite() and "_" not in text else text


class Quantities:
    """Reads such columns of one file, whose features may never show its decimal mark."""

    def __init__(self, decimal: str | None, delimiter: str | None) -> None:
        self._decimal = decimal
        self._delimiter = delimiter

    def read(
        self, column: pa.Array, role: str, piece: FileRows, file: object, title: str
    ) -> np.ndarray:
        """The column as float64, with NaN for a missing value."""

        def refuse(faulty: np.ndarray, problem: str) -> None:
            if faulty.any():
                row = int(faulty.argmax())
                raise InputError(
                    f"{file}, row {piece.rows[row]}, column {quoted(title)}: the {role} "
                    f"{quoted(str(column[row].as_py()))} {problem}"
                )

        self._decimal = self._decimal or piece.decimal
        numbers = self._cast(column)
        if numbers is None:
            codes, values = distinct_values(column, f"{file}, column {quoted(title)}")
            cells = ["" if value is None else str(value) for value in values]
            if self._decimal is None:
                self._decimal, unclear = decimal_evidence(cells, self._delimiter)
                if unclear:
                    refuse(
                        np.array([cell == unclear for cell in cells])[codes],
                        "could be a decimal fraction or a number of thousands. "
                        "Name the decimal mark with --decimal.",
                    )
            parsed = [parse_number(cell, self._decimal) for cell in cells]
            refuse(np.array([number is None for number in parsed])[codes], "is not a number.")
            numbers = np.array(parsed, dtype=np.float64)[codes]
        if role == "weight":
            refuse((numbers < 0) | np.isinf(numbers), "must be finite and not negative.")
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def _cast(self, column: pa.Array) -> np.ndarray | None:
        """The quick way, for numeric types and for text that Arrow reads as we would."""
        if pa.types.is_string(column.type) and (
            self._decimal == "," or (self._decimal is None and self._delimiter == ";")
        ):
            return None
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return None
