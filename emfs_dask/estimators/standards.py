"""``standards``: reading the paired samples, learning their `Transfer`, and validating it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from emfs_dask.emfs.source import SourceFit
from emfs_dask.engine.columns import take
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.estimators.matrices import as_matrix, fitted_matrix, known_lengths
from emfs_dask.model.layout import grid_of, listed
from emfs_dask.model.profile import HeldOutOutputs
from emfs_dask.model.result import Result
from emfs_dask.model.rows import (
    column_labels,
    column_names,
    names_or_width,
    require_same_order,
    width_of,
)
from emfs_dask.model.schema import Schema
from emfs_dask.model.transfer import Transfer
from emfs_dask.solvers.standards import (
    Variation,
    between_other_columns,
    between_same_columns,
    is_one_sample,
)
from emfs_dask.table.block import blanked
from emfs_dask.table.columns import Matrix

MOST_STANDARDS = 2000
_LEAST_FOR_A_BRIDGE = 3
_SOURCE_ROWS, _N_FOLDS = 1000, 5
_SWAPPED = 3  # times as far from the nearest source rows
_LEAST_AGREEMENT, _MOST_ERRORS, _LEAST_DEVIATIONS = 0.7, 1.5, 0.25
"""Left-out standards should get one class on both instruments this often. Or their outputs should
differ by at most so many held-out errors, or else by at most so many deviations."""


class _Learnt(NamedTuple):
    """Once for all the targets that have the same columns."""

    transfer: Transfer
    left_out: np.ndarray | None
    """What the standards become if each is left out of the transfer."""
    seem_swapped: bool


@dataclass(frozen=True, eq=False)
class Standards:
    """The same samples, row by row.

    Attributes
    ----------
    ours : on the source's instrument, in the source's columns
    theirs : on the target's, in the same columns unless it ``is_bridge``
    names : of a bridge's columns, if they have names
    """

    schema: Schema
    source: SourceFit
    ours: np.ndarray
    theirs: np.ndarray
    is_bridge: bool
    names: list[str] | None

    @classmethod
    def read(
        cls, pair: Any, schema: Schema, source: SourceFit, sources: Sequence[Any]
    ) -> Standards:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(
                "standards is a pair of tables, (on_source, on_target), with the same samples in "
                "the same order. For several targets it may be a dict of pairs by their names."
            )
        if schema.reduction or not len(schema.numeric):
            raise InputError(
                "standards need numeric columns, and a table that is not wide and sparse."
            )
        require_same_order(pair[0], on_target=pair[1])
        beside = [*schema.categories, *schema.dates]
        lenient = replace(schema, optional=sorted({*schema.optional, *beside}))
        ours = _rows(fitted_matrix(lenient, pair[0], "standards[0]"))
        names, is_bridge = None, not _has_source_columns(pair[1], schema)
        if is_bridge:
            theirs, names = _measurements(pair, schema)
        else:
            theirs = _rows(fitted_matrix(lenient, pair[1], "standards[1]"))
        if len(ours) != len(theirs):
            raise InputError(
                f"The standards have {len(ours):,} rows on the source and {len(theirs):,} on the "
                "target. Give the same samples, in the same order."
            )
        # A pair that is given twice would vouch for itself when it is left out.
        first = np.sort(np.unique(np.hstack([ours, theirs]), axis=0, return_index=True)[1])
        ours, theirs = ours[first], theirs[first]
        if is_bridge and (len(ours) < _LEAST_FOR_A_BRIDGE or not theirs.size):
            raise InputError(
                f"Other columns must hold numbers, of at least {_LEAST_FOR_A_BRIDGE} samples."
            )
        return cls(schema, source, _pooled(ours, schema, source, sources), theirs, is_bridge, names)

    @cached_property
    def bridge(self) -> Transfer | None:
        return self.transfer(()) if self.is_bridge else None

    def transfer(self, absent: Sequence[int]) -> Transfer:
        """For a target that lacks these columns."""
        return self._learnt(absent).transfer

    def doubt(self, result: Result, title: str) -> str | None:
        """What standards that are left out in turn say of the target's model, if that is bad."""
        n_rows, (transfer, left_out, seem_swapped) = len(self.ours), self._learnt(result.absent)
        if self.is_bridge:
            current_progress().note(
                f"{title}The standards bridge {self.theirs.shape[1]:,} columns to the source's"
                + (f": {listed(self.names)}." if self.names else ".")
            )
        elif seem_swapped:
            return (
                "The standards on the target are far more like the source's rows than those on the "
                "source are. Check that the source's come first."
            )
        if left_out is None or result.profile is None:
            return None
        rows, schema = np.vstack([self.ours, self.ours]), self.schema
        rows[n_rows:, list(transfer.columns)] = left_out
        x = schema.encode(rows, np.float64, np.nan_to_num(rows))
        x = blanked(x, np.flatnonzero(schema.encoded_from(result.absent)).tolist())
        ours, theirs = np.split(result.model.scores(x, np.full(len(x), self.source.n_sources)), 2)
        if isinstance(held := result.profile.held_out, HeldOutOutputs):
            gaps = np.sqrt(np.square(ours - theirs).mean(axis=0))
            most = np.maximum(
                _MOST_ERRORS * np.array(held.errors), _LEAST_DEVIATIONS * np.array(held.deviations)
            )
            worst = int((gaps / most).argmax())
            is_bad = gaps[worst] > most[worst]
            found = (
                f"their predictions differ between the instruments by {gaps[worst]:.3g} (RMS), "
                f"where the error on held-out source rows is {held.errors[worst]:.3g}"
            )
        else:
            same = int((ours.argmax(axis=1) == theirs.argmax(axis=1)).sum())
            is_bad, found = (
                same < _LEAST_AGREEMENT * n_rows,
                f"{same} get one class on both instruments",
            )
        said = f"If the {n_rows} standards are left out in turn, {found}."
        if is_bad:
            return f"{said} Check that they are paired rightly, or measure more of them."
        current_progress().note(title + said)
        return None

    def _seem_swapped(self, rows: np.ndarray, places: np.ndarray) -> bool:
        """``rows`` are the source's, in the numeric columns at these ``places``."""
        spreads = self.source.prepared.embedding.target_spreads[places]
        ours, theirs = (
            np.median(
                cdist(own[:, self.schema.numeric[places]] / spreads, rows / spreads).min(axis=1)
            )
            for own in (self.ours, self.theirs)
        )
        return bool(_SWAPPED * theirs < ours)

    @cached_property
    def _by_absent(self) -> dict[tuple[int, ...], _Learnt]:
        return {}

    def _learnt(self, absent: Sequence[int]) -> _Learnt:
        schema = self.schema
        places = np.flatnonzero(~np.isin(schema.numeric, absent))
        columns = schema.numeric[places].tolist()
        if (known := self._by_absent.get(key := tuple(columns))) is not None:
            return known
        ours, theirs = (
            self.ours[:, columns],
            self.theirs if self.is_bridge else self.theirs[:, columns],
        )
        titles = [schema.titles[column] for column in columns]
        _require_whole(ours, titles, "source")
        _require_whole(
            theirs, (self.names or range(theirs.shape[1])) if self.is_bridge else titles, "target"
        )
        rows = _source_rows(self.source, schema)[0][:, places]
        variation = Variation.of(rows)
        if self.is_bridge and is_one_sample(ours, variation):
            raise InputError("The standards are nearly alike. A bridge needs samples that differ.")
        learn = between_other_columns if self.is_bridge else between_same_columns
        transfer = replace(learn(ours, theirs, variation), columns=columns, names=self.names)
        left_out, folds = None, np.arange(len(ours)) % _N_FOLDS
        if len(ours) >= _N_FOLDS:
            left_out = np.empty_like(ours)
            for is_out in folds == np.arange(_N_FOLDS)[:, None]:
                left_out[is_out] = learn(ours[~is_out], theirs[~is_out], variation)(theirs[is_out])
        seem_swapped = not self.is_bridge and self._seem_swapped(rows, places)
        return self._by_absent.setdefault(key, _Learnt(transfer, left_out, seem_swapped))


def _measurements(pair: Sequence[Any], schema: Schema) -> tuple[np.ndarray, list[str] | None]:
    """The columns that a bridge starts from, and their names.

    One that both tables have beside the source's features, such as an id or the reference value,
    describes the sample. Unless all are such: then one table holds both instruments' columns.
    """
    own = as_matrix(pair[1], "standards[1]")
    numeric = np.delete(np.arange(own.shape[1]), [*own.categories, *own.dates]).tolist()
    if not own.names:
        return _rows(own)[:, numeric], None
    beside = {schema.titles[column] for column in [*schema.categories, *schema.dates]}
    about_samples = {*column_names(column_labels(pair[0]))} - {*(schema.names or ())}
    numeric = [column for column in numeric if own.names[column] not in beside]
    numeric = [column for column in numeric if own.names[column] not in about_samples] or numeric
    return _rows(own)[:, numeric], [own.names[column] for column in numeric]


def _has_source_columns(X: Any, schema: Schema) -> bool:
    """Whether the setting of ``columns`` can match them, so that they need no bridge."""
    given = names_or_width(X)
    if schema.names is None or not isinstance(given, list):
        return width_of(X) in (schema.n_columns, None)
    wanted = [schema.names[column] for column in schema.numeric]
    if schema.columns == "interpolate" and grid_of(given) and grid_of(wanted):
        return True
    return (any if schema.columns == "shared" else all)(np.isin(wanted, given))


def _rows(matrix: Matrix) -> np.ndarray:
    values = known_lengths(matrix.values)
    if values.shape[0] > MOST_STANDARDS:
        raise InputError(
            f"There are {values.shape[0]:,} standards, and the limit is {MOST_STANDARDS:,}."
        )
    return take(values, np.arange(values.shape[0])).astype(float)


def _require_whole(x: np.ndarray, titles: Sequence[object], side: str) -> None:
    for row, column in np.argwhere(~np.isfinite(x))[:1].tolist():
        if len(x) > 1 and not np.isfinite(x[:, column]).any():
            raise InputError(
                f"The standards have no value in the column {titles[column]!r} on the {side}. "
                "They need every numeric column that the target has."
            )
        raise InputError(
            f"Standard {row + 1} has no value in the column {titles[column]!r} on the {side}. "
            "Leave that sample out of the standards."
        )


def _source_rows(source: SourceFit, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """The numeric columns of some, each without its source's offset; and their sources."""
    rows = source.rows.take(np.random.default_rng(0).permutation(len(source.rows.x))[:_SOURCE_ROWS])
    origins, width = source.prepared.embedding.origins, len(schema.numeric)
    pooled = rows.x - (origins - origins[-1])[rows.domain] + schema.encoded_offsets
    return pooled[:, :width], rows.domain


def _pooled(
    ours: np.ndarray, schema: Schema, source: SourceFit, names: Sequence[Any]
) -> np.ndarray:
    """A fit removes the offsets between its sources, so the standards lose that of the nearest."""
    embedding, numeric = source.prepared.embedding, schema.numeric
    offsets = (embedding.origins[:-1] - embedding.origins[-1])[:, : len(numeric)]
    if not offsets.any():
        return ours
    rows, domains = _source_rows(source, schema)
    known = np.isfinite(ours[:, numeric]).all(axis=0)
    spreads = embedding.target_spreads[: len(numeric)][known]
    distances = cdist(
        ours[:, numeric[known]] / spreads, (rows + offsets[domains])[:, known] / spreads
    )
    nearest = min(
        np.unique(domains), key=lambda code: distances[:, domains == code].min(axis=1).mean()
    )
    current_progress().note(
        f"The standards are taken as measured on the source {names[nearest]!r}."
    )
    ours[:, numeric] -= offsets[nearest]
    return ours
