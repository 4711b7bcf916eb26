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
from emfs_dask.model.layout import Layout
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
        stubs = []
        for name, absent in zip(names, _absent(table, reader), strict=True):
            pair, transfer = reader.standards_of(name), reader.kept.get(name)
            if transfer and not pair and {*transfer.columns} != {*model.schema.numeric} - {*absent}:
                raise InputError(
                    f"The target {name!r} has other columns now. Give its standards again."
                )
            transfer = pair.transfer(absent) if pair else transfer
            stubs.append(replace(model.shared, absent=absent, transfer=transfer))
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
    """``pairs`` are by the texts of the targets' names, or under None for all of them."""

    def __init__(self, model: FittedModel, source: SourceFit, standards: Any, title: str) -> None:
        self.model, self.title, schema = model, title, model.schema
        if schema.columns == "shared" and schema.reduction:
            raise InputError(
                'columns="shared" is not for a wide, sparse table. Fill in zeros instead.'
            )
        self.schema = replace(
            schema, optional=range(schema.n_columns * (schema.columns == "shared"))
        )
        given: dict[Any, Any] = {} if standards is None else {None: standards}
        if isinstance(standards, Mapping):
            given = {category_text(plain_id(name)): pair for name, pair in standards.items()}
        self.pairs: dict[str | None, Standards] = {
            name: Standards.read(pair, self.schema, source, model.sources)
            for name, pair in given.items()
        }
        self.kept = {name: own.transfer for name, own in model.targets.items()}
        self.bridged: set[Any] = set()

    def standards_of(self, name: Any) -> Standards | None:
        return self.pairs.get(category_text(name), self.pairs.get(None))

    def matrix(self, X: Any, title: str, ids: Any) -> Matrix:
        read = partial(fitted_matrix, X=X, name=title, model=self.title)
        if not (self.pairs or self.model.has_other_columns):
            return read(self.schema)
        names = [self.model.spelling(plain_id(name)) for name in distinct_ids(ids)]
        pairs = [*map(self.standards_of, names)]
        known = [self.model.targets.get(name, self.model.shared) for name in names]
        bridges = [
            pair.bridge if pair else own.bridge for pair, own in zip(pairs, known, strict=True)
        ]
        if not any(bridges):
            lacked = set.intersection(*(set(own.absent) for own in known)) if known else set()
            return read(replace(self.schema, optional=sorted({*self.schema.optional, *lacked})))
        if not all(own and own.is_like(bridges[0]) for own in bridges):
            raise InputError(
                f"The targets in {title} have other standards. Give each one's rows apart."
            )
        try:
            matrix = read(replace(self.schema, optional=()))
        except InputError:
            self.bridged.update(names)
            beside = sorted([*self.schema.categories, *self.schema.dates])
            return read(replace(self.schema, optional=beside, bridge=bridges[0]))
        if any(pairs):
            raise InputError(f"{title} has the source's columns, but standards[1] has others.")
        self.kept |= dict.fromkeys(names)
        return matrix


def _absent(table: Table, reader: _Reader) -> list[list[int]]:
    """For each target, the columns in which it has no value. That takes a pass."""
    schema, names = table.schema, [*map(reader.model.spelling, table.targets)]
    lacked = (name in reader.model.targets and reader.model.targets[name].absent for name in names)
    if not (schema.columns == "shared" or reader.bridged or any(lacked)):
        return [[] for _ in names]
    flags = (_by_rows(partial(_flag_values, schema), part) for part in table.parts)
    counts = np.sum([reduce_rows(own, partial(_count_values, len(names)), sum) for own in flags], 0)
    for name, own in zip(names, counts, strict=True):
        if not own.any():
            raise InputError(f"The target {name!r} has no value in any of the source's columns.")
    return [np.flatnonzero(own == 0).tolist() for own in counts]


def _by_rows(function: Any, part: Part) -> Any:
    return map_chunks(function, part.x if in_memory(part.x) else as_dask(part.x), part.domain, 0)


def _flag_values(schema: Schema, x: Any, codes: Any, _: int | None) -> np.ndarray:
    """Each row's target, and then 1 for each cell that is not empty."""
    x, empty = as_dense(x), Layout(schema, [])(np.zeros((1, 0)))
    flags = np.isfinite(x) & (x != empty)
    return np.column_stack([np.broadcast_to(codes, len(x)).astype(np.int16), flags])


def _count_values(n_targets: int, flags: np.ndarray) -> np.ndarray:
    by_target = pd.DataFrame(flags[:, 1:]).groupby(flags[:, 0]).max()
    return by_target.reindex(range(n_targets), fill_value=0).to_numpy(int)


def _as_source(stubs: Sequence[Result], x: Any, codes: Any, _: int | None) -> np.ndarray:
    x = np.array(as_dense(x), dtype=np.float64)
    codes = np.broadcast_to(codes, len(x))
    for code in np.unique(codes[codes >= 0]).tolist():
        x[codes == code] = stubs[code].as_source(x[codes == code])
    return x


def _cost(result: Result, model: FittedModel) -> str:
    schema, absent = model.schema, result.absent
    names = ", ".join(repr(schema.titles[column]) for column in absent[:8])
    said = (
        f"The target lacks {len(absent):,} of the {schema.n_columns:,} columns: {names}"
        f"{' and more' * (len(absent) > 8)}."
    )
    if not (result.profile and model.shared.profile):
        return said
    now, before = (
        f"{held.accuracy:.1%}" if isinstance(held, HeldOutClasses) else f"{held.error:.3g}"
        for held in (result.profile.held_out, model.shared.profile.held_out)
    )
    figure = "RMSE" if model.outputs.classes is None else "accuracy"
    return f"{said} The held-out {figure} on the source is {now} without them and {before} with."
