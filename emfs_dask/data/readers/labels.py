"""Labels and categories stay as they were typed, and still compare across formats."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emfs_dask.data.readers.cells import is_missing, parse_number
from emfs_dask.errors import InputError
from emfs_dask.storage.rows import MOST_CATEGORIES

# Without leading zeros, since 007 is a code that differs from 7.
_NUMERAL = re.compile(r"[+-]?(0|[1-9][0-9]{0,30})(\.[0-9]+([eE][+-]?[0-9]{1,2})?)?")


def label_text(value: Any) -> str:
    """A label as a person would type it: MATLAB's 3.0 is ``3``."""
    return str(_plain(value))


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
        self._counts: Counter[Any] = Counter()

    def read(self, column: pa.Array, where: str, decimal: str | None) -> np.ndarray:
        """The column as objects, with None for an empty cell."""
        codes, values = distinct_values(column, where)
        if self._as_text:
            values = [None if value is None else str(value) for value in values]
        for i, count in enumerate(np.bincount(codes).tolist()):
            if values[i] is not None and len(self._counts) <= MOST_CATEGORIES:
                usual = _usual_spelling(values[i], decimal)
                values[i] = self._first_spellings.setdefault(usual, values[i])
                self._counts[values[i]] += count
        return np.array(values, dtype=object)[codes]

    def __len__(self) -> int:
        return len(self._counts)

    def look_continuous(self) -> bool:
        """Whether the values are many numbers that behave like a measurement.

        Classes recur, and many classes are usually numbered from 0 or 1. A measurement has
        values that occur only once, or more values than anyone would give classes.
        """
        counts = {str(value): n for value, n in self._counts.items() if not is_missing(str(value))}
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


def _usual_spelling(value: Any, decimal: str | None) -> str:
    """One text for the ways in which programs write a whole number or a truth value."""
    text = str(value)
    if text.lower() in ("true", "false"):
        return text.capitalize()
    numeral = text.translate(str.maketrans(",.", ".,")) if decimal == "," else text
    if _NUMERAL.fullmatch(numeral) and (number := Decimal(numeral)) == int(number):
        return str(int(number))
    return text


def _plain(value: Any) -> str | int | float | bool | None:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, float):
        if not np.isfinite(value):
            return None
        return int(value) if value.is_integer() else value
    if value is None or isinstance(value, int):
        return value
    return str(value).replace("\u00a0", " ").strip() or None


def _meaning(value: Any) -> Any:
    text = label_text(value)
    if text.lower() in ("true", "false"):
        return Decimal(text.lower() == "true")
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    return number if number.is_finite() and "_" not in text else text
