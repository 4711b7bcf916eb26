"""The first pass over the rows: it checks them, and counts domains, classes and column moments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from dask.delayed import Delayed

from emfs_dask.engine.digest import digest_of, hash_rows, hash_values
from emfs_dask.engine.graph import Graph
from emfs_dask.engine.rows import Piece, Rows, Vocabulary, as_dense, is_target_id, load_pieces
from emfs_dask.engine.runner import Runner
from emfs_dask.errors import InputError
from emfs_dask.model.base import steps

MOST_CLASSES = 10_000
MOST_DOMAINS = 1_000
_MOMENT_CELLS = 2**18


@dataclass(frozen=True)
class Moments:
    """The count of some rows, and each column's mean, sum of squared deviations and range."""

    count: int
    mean: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray) -> Moments:
        def of_few(few: np.ndarray) -> Moments:
            mean = few.mean(axis=0, dtype=np.float64)
            deviations = few - mean
            squares = np.einsum("ij,ij->j", deviations, deviations)
            return cls(len(few), mean, squares, few.min(axis=0), few.max(axis=0))

        step = max(16, _MOMENT_CELLS // x.shape[1])
        return reduce(cls.merge, (of_few(x[rows]) for rows in steps(0, len(x), step)))

    def merge(self, other: Moments) -> Moments:
        count = self.count + other.count
        shift = other.mean - self.mean
        return Moments(
            count,
            self.mean + shift * (other.count / count),
            self.squares + other.squares + shift**2 * (self.count * other.count / count),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.squares / self.count)


@dataclass(frozen=True)
class Census:
    """What the first pass found. Sources are in the order of their codes."""

    vocabulary: Vocabulary
    sources: list[Moments]
    target: Moments | None
    class_counts: np.ndarray
    """(sources, classes) rows; (sources, 1) for regression."""
    outputs: Moments | None
    """The moments of a regression's outputs."""
    block_counts: np.ndarray
    """(blocks, 2): the source rows and the target rows of each block."""
    rows_digest: int
    """Changes with any row's values, place or domain, but not with the blocks. 0 unless asked."""
    labels_digest: int

    @property
    def domains(self) -> list[Moments]:
        return self.sources + ([self.target] if self.target else [])

    @property
    def n_source_rows(self) -> int:
        return sum(source.count for source in self.sources)

    @property
    def class_shares(self) -> np.ndarray:
        return self.class_counts.sum(axis=0) / self.n_source_rows


@dataclass
class _Tally:
    moments: dict[Any, Moments] = field(default_factory=dict)
    labels: Counter[tuple[Any, Any]] = field(default_factory=Counter)
    outputs: list[Moments] = field(default_factory=list)
    block_counts: list[tuple[int, int]] = field(default_factory=list)
    rows_digest: int = 0
    labels_digest: int = 0


def take_census(
    runner: Runner,
    rows: Rows,
    *,
    classify: bool,
    digest: bool = False,
    names: Sequence[str] | None = None,
) -> tuple[Rows, Census]:
    """Return the rows with their vocabulary, and the census. ``names`` are for error messages."""

    def build(graph: Graph) -> Delayed:
        task = graph.tasks("census", partial(_tally_block, classify, digest, names))
        return graph.tree(graph.tasks("merge", _merge), [task(r) for r in graph.references(rows)])

    tally: _Tally = runner.run("Checking the rows", build)
    targets = [domain for domain in tally.moments if is_target_id(domain)]
    sources = _sorted([domain for domain in tally.moments if domain not in targets], "domain ids")
    if not sources:
        raise InputError("Every row belongs to the target. A fit needs labelled source rows.")
    if len(targets) > 1:
        raise InputError(
            f"sample_domain names {len(targets)} targets, {sorted(targets)}, but one fit has one "
            "target. Fit a model for each."
        )
    if classify:
        classes = _sorted(list({label for _, label in tally.labels}), "labels")
        counts = np.array([[tally.labels[source, c] for c in classes] for source in sources])
    else:
        classes, counts = None, np.array([[tally.moments[source].count] for source in sources])
    census = Census(
        Vocabulary(sources, classes),
        [tally.moments[source] for source in sources],
        tally.moments[targets[0]] if targets else None,
        counts,
        tally.outputs[0] if tally.outputs else None,
        np.array(tally.block_counts),
        tally.rows_digest,
        tally.labels_digest,
    )
    return rows.with_vocabulary(census.vocabulary), census


def require_finite(x: np.ndarray, name: str, first_row: int, names: Sequence[str] | None) -> None:
    finite = np.isfinite(x)
    if finite.all():
        return
    row, column = np.unravel_index(finite.argmin(), finite.shape)
    what = "NaN" if np.isnan(x[row, column]) else "infinity, or a number too large for float32,"
    raise InputError(
        f"{name} contains {what} at row {first_row + row} (counting from 0), column "
        f"{column if names is None else repr(names[column])}. Fill or drop such values first: "
        "with sklearn.impute.SimpleImputer, or with --missing on the command line."
    )


def _tally_block(
    classify: bool, digest: bool, names: Sequence[str] | None, reference: Any
) -> _Tally:
    pieces = load_pieces(reference)
    tally = _merge([_tally_piece(piece, classify, digest, names) for piece in pieces])
    n_target = sum(int(piece.is_target.sum()) for piece in pieces)
    tally.block_counts = [(sum(len(piece.x) for piece in pieces) - n_target, n_target)]
    return tally


def _tally_piece(piece: Piece, classify: bool, digest: bool, names: Sequence[str] | None) -> _Tally:
    require_finite(piece.x, piece.name, piece.first_row, names)
    _require_few(len(piece.ids), 0)
    ids = [_plain(domain) for domain in piece.ids]
    tally = _Tally()
    for number, domain in enumerate(ids):
        own = piece.x if len(ids) == 1 else piece.x[piece.id_of_row == number]
        tally.moments[domain] = Moments.of(own)
    places = piece.first_row + np.arange(len(piece.x))
    if digest:
        hashes = hash_rows(piece.x) ^ hash_values(ids)[piece.id_of_row]
        tally.rows_digest = digest_of(hashes, places)
    if piece.source_y is None:
        return tally
    if classify:
        codes, distinct = pd.factorize(piece.source_y)
        _require_labels(piece, codes >= 0)
        labels = [_plain(label) for label in distinct]
        _require_classes(labels)
        pairs = piece.id_of_row[~piece.is_target] * len(labels) + codes
        for pair, count in zip(*np.unique(pairs, return_counts=True), strict=True):
            tally.labels[ids[pair // len(labels)], labels[pair % len(labels)]] = int(count)
        hashes = hash_values(labels)[codes]
    else:
        try:
            outputs = as_dense(piece.source_y).reshape(len(piece.source_y), -1)
        except ValueError as error:
            raise InputError(f"A regression needs numbers in y: {error}.") from None
        _require_labels(piece, np.isfinite(outputs).all(axis=1))
        tally.outputs = [Moments.of(outputs)]
        hashes = hash_rows(outputs)
    if digest:
        tally.labels_digest = digest_of(hashes, places[~piece.is_target])
    return tally


def _merge(tallies: Sequence[_Tally]) -> _Tally:
    merged = _Tally()
    for tally in tallies:
        for domain, moments in tally.moments.items():
            known = merged.moments.get(domain)
            merged.moments[domain] = known.merge(moments) if known else moments
        merged.labels.update(tally.labels)
        merged.outputs += tally.outputs
        merged.block_counts += tally.block_counts
    _require_few(len(merged.moments), len({label for _, label in merged.labels}))
    merged.outputs = [reduce(Moments.merge, merged.outputs)] if merged.outputs else []
    merged.rows_digest = sum(tally.rows_digest for tally in tallies) % 2**64
    merged.labels_digest = sum(tally.labels_digest for tally in tallies) % 2**64
    return merged


def _require_labels(piece: Piece, present: np.ndarray) -> None:
    if not present.all():
        row = piece.first_row + np.flatnonzero(~piece.is_target)[present.argmin()]
        raise InputError(
            f"Row {row} (counting from 0) of {piece.name} is a source row, but its y is missing, "
            "NaN or infinity. Drop it, or give it to the target."
        )


def _require_classes(labels: list[Any]) -> None:
    for label in labels:
        if isinstance(label, float) and not label.is_integer():
            raise InputError(
                f"Unknown label type: y holds {label}, which is continuous or infinity and not a "
                "class. EMFSRegressor predicts numbers."
            )
        if not isinstance(label, str | int | float):
            raise InputError(
                f"Unknown label type: y holds {label!r}. Use strings, integers or booleans."
            )
    _require_few(0, len(labels))


def _require_few(n_domains: int, n_classes: int) -> None:
    if n_domains > MOST_DOMAINS:
        raise InputError(f"There are more than {MOST_DOMAINS:,} domains. Is that column an id?")
    if n_classes > MOST_CLASSES:
        raise InputError(f"There are more than {MOST_CLASSES:,} classes. Is that column an id?")


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def _sorted(values: list[Any], what: str) -> list[Any]:
    try:
        return sorted(values)
    except TypeError:
        kinds = sorted({type(value).__name__ for value in values})
        raise InputError(f"The {what} mix types: {', '.join(kinds)}. Use one type.") from None
