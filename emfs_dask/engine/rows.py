"""The rows of a fit, from any mix of inputs, cut into equal blocks that load inside tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse

from emfs_dask.errors import InputError
from emfs_dask.model.base import steps

TARGET = -1
"""The target's domain code. Tables with a row for each domain keep the target's row last."""


@dataclass(frozen=True)
class Part:
    """One input. Each field is an array in memory, a Dask array, or anything that slices rows.

    ``domain`` may also be one id for all rows. A negative id is the target, whose ``y`` is never
    looked at.
    """

    name: str
    x: Any
    y: Any
    domain: Any


@dataclass(frozen=True)
class Vocabulary:
    """The sources' ids and the classes, in the order of their codes. No classes: regression."""

    sources: Sequence[Any]
    classes: Sequence[Any] | None


class Block(NamedTuple):
    """Consecutive rows, ready for arithmetic."""

    number: int
    x: np.ndarray
    """(rows, columns) float32. It may be the caller's own array: never write into it."""
    y: np.ndarray
    """(rows,) class codes, or (rows, outputs) for regression. 0 in the target's rows."""
    domain: np.ndarray
    """(rows,) source codes, or `TARGET`."""


class Piece(NamedTuple):
    """The rows that one part gives to one block, with labels and ids as the user gave them."""

    name: str
    first_row: int
    x: np.ndarray
    source_y: np.ndarray | None
    """The labels of the rows that are not the target's."""
    ids: np.ndarray
    """The distinct domain ids."""
    id_of_row: np.ndarray
    is_target: np.ndarray


class _Unread:
    """Rows of a store, to be read by the task that needs them."""

    def __init__(self, array: Any, rows: slice) -> None:
        self.array, self.rows = array, rows


@dataclass(frozen=True)
class Rows:
    parts: tuple[Part, ...]
    block_rows: int
    vocabulary: Vocabulary | None = None
    """Known once the census has seen all rows."""

    @property
    def n_rows(self) -> int:
        return sum(part.x.shape[0] for part in self.parts)

    @property
    def n_columns(self) -> int:
        return int(self.parts[0].x.shape[1])

    @property
    def n_blocks(self) -> int:
        return -(-self.n_rows // self.block_rows)

    def with_vocabulary(self, vocabulary: Vocabulary) -> Rows:
        """These very blocks, so that what was sent to the workers is not sent again."""
        rows = replace(self, vocabulary=vocabulary)
        vars(rows)["_references"] = self._references
        return rows

    @cached_property
    def _references(self) -> list[list[list[Any]]]:
        blocks: list[list[list[Any]]] = [[] for _ in range(self.n_blocks)]
        offset = 0
        for part in self.parts:
            cuts = list(_cuts(offset, part.x.shape[0], self.block_rows))
            columns = [_split(column, cuts) for column in (part.x, part.y, part.domain)]
            for rows, *fields in zip(cuts, *columns, strict=True):
                number = (offset + rows.start) // self.block_rows
                blocks[number].append([part.name, rows.start, *fields])
            offset += part.x.shape[0]
        return blocks

    def references(self, send: Callable[[list[Any]], list[Any]]) -> list[list[list[Any]]]:
        """A task argument for each block. Arrays in memory go through ``send``, all at once."""
        fields = (field for block in self._references for piece in block for field in piece)
        held = [field for field in fields if in_memory(field)]
        sent = dict(zip(map(id, held), send(held), strict=True))
        return [
            [[sent.get(id(field), field) for field in piece] for piece in block]
            for block in self._references
        ]


def in_memory(array: Any) -> bool:
    return isinstance(array, np.ndarray) or sparse.issparse(array)


def held_bytes(parts: Sequence[Part]) -> int:
    """The size of the rows that are in the driver's memory."""
    held = [part.x for part in parts if in_memory(part.x)]
    return sum(x.nbytes if isinstance(x, np.ndarray) else 2 * x.data.nbytes for x in held)


def is_target_id(domain_id: Any) -> bool:
    return isinstance(domain_id, int | float | np.number) and bool(domain_id < 0)


def factorize_ids(domain: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the distinct ids, or -1 if it has none, and those ids.

    An id that is neither a number nor text, such as a date, becomes text, which can be saved.
    """

    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        if isinstance(value, date | np.datetime64):
            return pd.Timestamp(value).isoformat().removesuffix("T00:00:00")
        return value if isinstance(value, str | int | float | np.number | np.bool_) else str(value)

    of_row, ids = pd.factorize(domain)
    return of_row, ids if ids.dtype.kind in "biuf" else np.array([*map(plain, ids)], dtype=object)


def as_dense(x: Any, dtype: type = np.float32) -> np.ndarray:
    """A dense array. A number too large for the dtype becomes infinite, which callers check."""
    with np.errstate(over="ignore"):
        return x.astype(dtype).toarray() if sparse.issparse(x) else np.asarray(x, dtype=dtype)


def load_pieces(reference: list[list[Any]]) -> list[Piece]:
    pieces = []
    for name, first_row, x, y, domain in reference:
        x = as_dense(_read(x))
        domain = _read(domain)
        if np.ndim(domain) == 0:
            id_of_row, ids = np.zeros(len(x), dtype=np.intp), np.array([domain])
        else:
            id_of_row, ids = factorize_ids(domain)
        if (id_of_row < 0).any():
            raise InputError(f"Row {first_row + id_of_row.argmin()} of {name} has no domain.")
        is_target = np.array([is_target_id(value) for value in ids], dtype=bool)[id_of_row]
        source_y = None if is_target.all() else np.asarray(_read(y))[~is_target]
        pieces.append(Piece(name, first_row, x, source_y, ids, id_of_row, is_target))
    return pieces


def load_block(number: int, reference: list[list[Any]], vocabulary: Vocabulary) -> Block:
    pieces = load_pieces(reference)
    sources = _index(vocabulary.sources)
    domain = np.concatenate([sources.get_indexer(_index(p.ids))[p.id_of_row] for p in pieces])
    labels = [piece.source_y for piece in pieces if piece.source_y is not None]
    y: np.ndarray
    if vocabulary.classes is None:
        labels = [as_dense(values).reshape(len(values), -1) for values in labels]
        y = np.zeros((len(domain), labels[0].shape[1] if labels else 0), dtype=np.float32)
    else:
        factorized = map(pd.factorize, labels)
        classes = _index(vocabulary.classes)
        labels = [classes.get_indexer(_index(values))[codes] for codes, values in factorized]
        y = np.zeros(len(domain), dtype=np.intp)
    if labels:
        y[domain != TARGET] = np.concatenate(labels)
    x = pieces[0].x if len(pieces) == 1 else np.concatenate([piece.x for piece in pieces])
    return Block(number, x, y, domain)


def _index(values: Any) -> pd.Index:
    return pd.Index(values, dtype=object)


def _cuts(offset: int, n_rows: int, block_rows: int) -> Iterator[slice]:
    """The ranges of a part's rows that fall into each block, when ``offset`` rows precede it."""
    head = min(n_rows, -offset % block_rows)
    if head:
        yield slice(0, head)
    yield from steps(head, n_rows, block_rows)


def _split(column: Any, cuts: list[slice]) -> list[Any]:
    if not hasattr(column, "shape"):
        return [column] * len(cuts)
    if isinstance(column, da.Array):
        lengths = tuple(rows.stop - rows.start for rows in cuts)
        return list(column.rechunk((lengths, *column.shape[1:])).to_delayed().ravel())
    return [column[rows] if in_memory(column) else _Unread(column, rows) for rows in cuts]


def _read(field: Any) -> Any:
    return field.array[field.rows] if isinstance(field, _Unread) else field
