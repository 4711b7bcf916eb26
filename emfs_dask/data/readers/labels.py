"""Labels come back as they were typed, and still compare across formats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emfs_dask.errors import InputError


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


def as_labels(column: pa.Array, where: str, *, as_text: bool = False) -> np.ndarray:
    """A column as objects that JSON can hold, with None for an empty cell."""
    if pa.types.is_nested(column.type):
        raise InputError(f"{where} holds lists or records, where one value a row is needed.")
    if pa.types.is_null(column.type):
        return np.full(len(column), None, dtype=object)
    encoded = column.dictionary_encode()
    distinct = [_plain(value) for value in encoded.dictionary.to_pylist()]
    if as_text:
        distinct = [None if value is None else str(value) for value in distinct]
    return np.array([*distinct, None], dtype=object)[encoded.indices.fill_null(-1).to_numpy()]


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
