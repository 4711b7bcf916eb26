"""Reading targets for a fitted model: their absent columns, their standards, and their gaps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.emfs.source import SourceFit
from emfs_dask.engine.columns import reduce_rows
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.estimators.inputs import Inputs, gather_targets
from emfs_dask.estimators.matrices import fitted_matrix
from emfs_dask.estimators.rowwise import distinct_ids, map_chunks
from emfs_dask.estimators.standards import Standards
from emfs_dask.estimators.tables import table_of_targets
from emfs_dask.model.categories import category_text, plain_id
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.layout import Layout, listed, require_columns
from emfs_dask.model.profile import HeldOutClasses
from emfs_dask.model.result import Result
from emfs_dask.model.schema import Schema
from emfs_dask.table.arrays import as_dask, as_dense, in_memory
from emfs_dask.table.columns import Matrix
from emfs_dask.table.table import Part, Table


@dataclass(frozen=True)
class LaterTargets:
    """Some targets, whose rows are as the source's instrument would give them.

    Attributes
    ----------
    given : with 0 in the absent columns
    names : as the model spells them
    stubs : for each, a result that has only its ``absent`` columns and its ``transfer`` yet
    standards : for each, those that came with it, or None
    """

    given: Inputs
    names: list[Any]
    stubs: list[Result]
    standards: list[Standards | None]

    @classmethod
    def read(
        cls,
        model: FittedModel,
        source: SourceFit,
        X_target: Any,
        ids: Any,
        standards: Any,
        title: str,
    ) -> LaterTargets:
        """A target that the model knows keeps its transfer, unless it gets new ``standards``."""
        reader = _Reader(model, source, standards, title)
        given = gather_targets(X_target, ids, reader.matrix)
        table = table_of_targets(given, model.schema, [])  # with no sources, its codes start at 0
        names = [model.spelling(name) for name in table.targets]
        if unused := reader.pairs.keys() - {None, *map(category_text, names)}:
            raise InputError(
                f"standards names {sorted(map(str, unused))}, but the targets are {names}."
            )
        lacked = _empty_columns(table, names) if reader.must_count else [[] for _ in names]
        stubs = [*map(reader.stub, names, lacked)]
        if any(stub.absent or stub.transfer for stub in stubs):
            xs = (_by_rows(partial(_as_source, stubs), part) for part in table.parts)
            parts = (replace(part, x=x) for part, x in zip(given.parts, xs, strict=True))
            given = replace(given, parts=tuple(parts))
        return cls(given, names, stubs, [*map(reader.standards_of, names)])

    def finished(self, results: Sequence[Result], model: FittedModel) -> list[Result]:
        """With their columns and transfers, and with what those cost."""
        found = []
        for name, stub, pair, result in zip(
            self.names, self.stubs, self.standards, results, strict=True
        ):
            result = replace(result, absent=stub.absent, transfer=stub.transfer)
            title = f"Target {name!r}: " if len(self.names) > 1 else ""
            if stub.absent:
                cost = _cost(result, model)
                current_progress().note(title + cost)
                result = replace(result, held_back=" ".join(filter(None, [cost, result.held_back])))
            if doubt := pair and pair.doubt(result, title):
                result = replace(result, warning=" ".join(filter(None, [doubt, result.warning])))
            found.append(result)
        return found


class _Reader:
    """Reads each target's rows by its new standards, or else by what the model knows of it."""

    def __init__(self, model: FittedModel, source: SourceFit, standards: Any, title: str) -> None:
        self._model, self._title, schema = model, title, model.schema
        if schema.columns == "shared":
            if schema.reduction:
                raise InputError(
                    'columns="shared" is not for a wide, sparse table. Fill in zeros instead.'
                )
            schema = replace(schema, optional=range(schema.n_columns))
        self._schema = schema
        given: dict[Any, Any] = {} if standards is None else {None: standards}
        if isinstance(standards, Mapping):
            given = {category_text(plain_id(name)): pair for name, pair in standards.items()}
        self.pairs: dict[str | None, Standards] = {
            name: Standards.read(pair, schema, source, model.sources)
            for name, pair in given.items()
        }
        """By the texts of the targets' names, or under None for all of them."""
        self._bridged: set[Any] = set()

    @property
    def must_count(self) -> bool:
        """Whether a column that is empty may have been let through."""
        lacked = any(own.absent for own in self._model.targets.values())
        return self._schema.columns == "shared" or bool(self._bridged) or lacked

    def standards_of(self, name: Any) -> Standards | None:
        return self.pairs.get(category_text(name), self.pairs.get(None))

    def matrix(self, X: Any, title: str, ids: Any) -> Matrix:
        """One table in the source's columns. ``ids`` name its targets."""
        read, schema = partial(fitted_matrix, X=X, name=title, model=self._title), self._schema
        if not (self.pairs or self._model.has_other_columns):
            return read(schema)
        names = [self._model.spelling(plain_id(name)) for name in distinct_ids(ids)]
        bridge, *others = [(self.standards_of(n) or self._known(n)).bridge for n in names]
        if not (bridge or any(others)):
            return read(replace(schema, optional=self._may_lack(names)))
        if not (bridge and all(map(bridge.is_like, others))):
            raise InputError(
                f"The targets in {title} have other standards. Give each one's rows apart."
            )
        try:
            matrix = read(replace(schema, optional=()))
        except InputError:  # it has the bridge's columns instead
            self._bridged.update(names)
            return read(replace(schema, optional=self._may_lack(names), bridge=bridge))
        if any(map(self.standards_of, names)):
            raise InputError(
                "The target has the source's columns, but its standards lack some of them."
            )
        return matrix

    def stub(self, name: Any, absent: list[int]) -> Result:
        """A result with only the target's ``absent`` columns and its transfer."""
        schema, allowed = self._schema, self._may_lack([name])
        if schema.missing == "error":
            numeric = [column for column in absent if column not in schema.categories]
            require_columns(numeric, replace(schema, optional=allowed), f"The target {name!r}")
        absent, transfer = sorted({*absent} & {*allowed}), self._known(name).transfer
        if pair := self.standards_of(name):
            transfer = pair.transfer(absent)
        elif transfer and transfer.is_bridge and name not in self._bridged:
            transfer = None  # it has the source's columns now
        elif transfer and {*transfer.columns} != {*schema.numeric} - {*absent}:
            raise InputError(
                f"The target {name!r} has other columns now. Give its standards again."
            )
        return replace(self._model.shared, absent=absent, transfer=transfer)

    def _known(self, name: Any) -> Result:
        return self._model.targets.get(name, self._model.shared)

    def _may_lack(self, names: Sequence[Any]) -> list[int]:
        """The columns that all of these targets may be without."""
        schema = self._schema
        if self._bridged.issuperset(names):
            return sorted([*schema.categories, *schema.dates])
        lacked = set.intersection(*(set(self._known(name).absent) for name in names))
        return sorted({*schema.optional, *lacked})


def _empty_columns(table: Table, names: Sequence[Any]) -> list[list[int]]:
    """For each target, the columns in which it has no value. That takes a pass."""
    schema = table.schema
    flags = (_by_rows(partial(_flag_values, schema), part) for part in table.parts)
    counts = np.sum([reduce_rows(own, partial(_count_values, len(names)), sum) for own in flags], 0)
    for name, (n_rows, *own) in zip(names, counts.tolist(), strict=True):
        if not any(own):
            raise InputError(f"The target {name!r} has no value in any of the source's columns.")
        gappy = [column for column in schema.numeric if 0 < own[column] < n_rows]
        if gappy and schema.missing == "error":
            raise InputError(
                f"The target {name!r} has no value in the column {schema.titles[gappy[0]]!r} in "
                f"{n_rows - own[gappy[0]]:,} of its {n_rows:,} rows. Make a target of each site "
                'that lacks it, or give missing="mean", "zero" or "drop" (--missing on the '
                "command line)."
            )
    return [np.flatnonzero(own == 0).tolist() for own in counts[:, 1:]]


def _by_rows(function: Any, part: Part) -> Any:
    return map_chunks(function, part.x if in_memory(part.x) else as_dask(part.x), part.domain, 0)


def _flag_values(schema: Schema, x: Any, codes: Any, _: int | None) -> np.ndarray:
    """Each row's target, and then 1 for each cell that is not empty."""
    x, empty = as_dense(x), Layout(schema, [])(np.zeros((1, 0)))
    flags = np.isfinite(x) & (x != empty)
    return np.column_stack([np.broadcast_to(codes, len(x)).astype(np.int16), flags])


def _count_values(n_targets: int, flags: np.ndarray) -> np.ndarray:
    """For each target, its rows and then the values in each column."""
    groups = pd.DataFrame(flags[:, 1:].astype(np.int32)).groupby(flags[:, 0])
    counts = pd.concat([groups.size(), groups.sum()], axis=1)
    return counts.reindex(range(n_targets), fill_value=0).to_numpy(int)


def _as_source(stubs: Sequence[Result], x: Any, codes: Any, _: int | None) -> np.ndarray:
    x = np.array(as_dense(x), dtype=np.float64)
    codes = np.broadcast_to(codes, len(x))
    for code in np.unique(codes[codes >= 0]).tolist():
        x[codes == code] = stubs[code].as_source(x[codes == code])
    return x


def _cost(result: Result, model: FittedModel) -> str:
    schema, absent = model.schema, result.absent
    names = listed(schema.titles[column] for column in absent)
    said = f"The target lacks {len(absent):,} of the {schema.n_columns:,} columns: {names}."
    if not (result.profile and model.shared.profile):
        return said
    now, before = (
        f"{held.accuracy:.1%}" if isinstance(held, HeldOutClasses) else f"{held.error:.3g}"
        for held in (result.profile.held_out, model.shared.profile.held_out)
    )
    figure = "RMSE" if model.outputs.classes is None else "accuracy"
    return f"{said} The held-out {figure} on the source is {now} without them and {before} with."
