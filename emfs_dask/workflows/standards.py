"""``--standards``: two files of the same samples, paired by their ids."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.data.cells import listing, name_key, quoted
from emfs_dask.data.readers import Batch, ReadOptions, read_batches
from emfs_dask.data.readers.columns import feature_titles, named_like_no_measurement
from emfs_dask.data.readers.outside import as_ids
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.estimators.standards import MOST_STANDARDS
from emfs_dask.model.layout import grid_of
from emfs_dask.table.arrays import as_dense
from emfs_dask.table.columns import Matrix
from emfs_dask.workflows.planning import first_file
from emfs_dask.workflows.routing import as_typed


@dataclass(frozen=True)
class Paired:
    """The samples on the source and on the target, and the target's columns if they are others."""

    tables: tuple[Matrix, Matrix]
    bridge: list[str] | None

    def allowed_in(self, recipe: Mapping[str, Any]) -> dict[str, Any]:
        """A model's input recipe, by which a target with the standards' columns can be read."""
        bridges = [*filter(None, [self.bridge]), *recipe["reader"].get("bridges", ())]
        return {**recipe, "reader": {**recipe["reader"], "bridges": bridges}}


def read_standards(paths: Sequence[str], options: ReadOptions, recipe: Mapping[str, Any]) -> Paired:
    """``recipe`` is a model's input recipe. The source's file may have further samples."""
    reader, (on_source, on_target) = recipe["reader"], map(as_typed, paths)
    wanted = [options.id] if options.id else list(options.keep)
    options = replace(options, label=None, domain=None, id=None, keep=()).for_target(reader)
    options = replace(options, missing="pass")
    sides, bridge = _choose_columns(paths, options, wanted)
    options = replace(options, recipe={**reader, "bridges": [bridge] if bridge else []})
    theirs = list(
        _bounded(read_batches(paths[1], replace(options, keep=tuple(sides[1]))), on_target)
    )
    their_ids = _ids(theirs)
    batches = read_batches(paths[0], replace(options, keep=tuple(sides[0])))
    keys = [c for c in range(len(sides[1])) if their_ids[c].is_unique and their_ids[c].all()]
    if sides[1] and not keys:
        twice = their_ids[0][their_ids[0].duplicated() | (their_ids[0] == "")].iloc[0]
        raise InputError(
            f"{on_target} has no column that tells its samples apart: {quoted(sides[1][0])} "
            f"{f'has {quoted(twice)} twice' if twice else 'has an empty cell'}. Keep one row for "
            "each standard, such as the mean of its replicates."
        )
    ours = list(_bounded((_among(batch, their_ids, keys) for batch in batches), on_source))
    if not keys:
        current_progress().note("The standards have no ids, so their rows are paired in order.")
        return Paired((_joined(ours), _joined(theirs)), bridge)
    places = _pairing(_ids(ours), their_ids, keys, sides[1], (on_source, on_target))
    tables = _joined(ours), _joined(theirs)
    rows = places[places >= 0], np.flatnonzero(places >= 0)
    first, second = (
        replace(own, values=own.values[at]) for own, at in zip(tables, rows, strict=True)
    )
    return Paired((first, second), bridge)


def _choose_columns(
    paths: Sequence[str], options: ReadOptions, wanted: Sequence[str]
) -> tuple[tuple[list[str], list[str]], list[str] | None]:
    """Each file's columns that may be ids, in one order; and the target's own features, or None."""
    recipe, spare, bridge = options.recipe, list[dict[Any, str]](), None
    names = recipe["columns"] if isinstance(recipe["columns"], list) else []
    beside = {*recipe.get("categorical", ()), *recipe.get("dates", ())}
    for path in paths:
        with first_file(path, options) as (finder, n_files):
            table, own = finder.table, feature_titles(finder, options)
            found = {name: finder.by_name(name) for name in names}
            has = [column is not None for name, column in found.items() if name not in beside]
            grid = (
                grid_of(finder.titles) if options.columns == "interpolate" and table.names else {}
            )
            is_other = table.names and not (
                grid or (any if options.columns == "shared" else all)(has)
            )
            columns = (
                [c for c in own if c not in {*found.values(), *grid}]
                if table.names and names
                else []
            )
            if spare and is_other:
                ids = [
                    c
                    for c in own
                    if name_key(own[c]) in spare[0] or named_like_no_measurement(own[c])
                ]
                bridge = [t for c, t in own.items() if c not in ids and t not in {*beside, *wanted}]
                columns = ids
            columns += [*sorted(table.index), *table.vectors, *["@file"] * (n_files > 1)]
            if wanted:
                columns = finder.many(wanted, "--id", required=not options.id and len(wanted) == 1)
            titles = [c if isinstance(c, str) else finder.titles[c] for c in columns]
            spare.append({name_key(title): title for title in titles})
    shared = [key for key in spare[1] if key in spare[0]]
    if not shared and (wanted or any(spare)):
        others = [title for own in spare for title in own.values()] or wanted
        raise InputError(
            f"The standards are paired by an id, but their files share none of {listing(others)}. "
            "Give the column one name in both. To pair the rows in order, --drop it."
        )
    return ([spare[0][key] for key in shared], [spare[1][key] for key in shared]), bridge


def _ids(batches: Sequence[Batch]) -> list[pd.Series]:
    """Of the rows in ``x``, for each kept column."""
    return [
        pd.Series(
            np.concatenate(
                [as_ids([b.kept.column(c).combine_chunks()])[~b.dropped] for b in batches]
            )
        )
        for c in range(batches[0].kept.num_columns)
    ]


def _among(batch: Batch, ids: Sequence[pd.Series], keys: Sequence[int]) -> Batch:
    """Its rows that have one of these ids, or all if there are none."""
    if not keys:
        return batch
    own = _ids([batch])
    rows = np.any([own[key].isin(ids[key]) for key in keys], axis=0)
    kept = batch.kept.filter(~batch.dropped).filter(rows)
    return replace(batch, x=batch.x[rows], kept=kept, dropped=np.zeros(rows.sum(), dtype=bool))


def _pairing(
    ours: Sequence[pd.Series],
    theirs: Sequence[pd.Series],
    keys: Sequence[int],
    titles: Sequence[str],
    files: tuple[str, str],
) -> np.ndarray:
    """For each of the target's rows, its place among the source's, or -1."""
    found = {}
    for key in keys:
        own = ours[key][ours[key].isin(theirs[key])]
        if len(own) and own.is_unique:
            found[titles[key]] = np.append(own.index, -1)[pd.Index(own).get_indexer(theirs[key])]
    if not found:
        raise InputError(
            f"The standards cannot be paired by {listing(titles[key] for key in keys)}: {files[0]} "
            f"has none of the samples in {files[1]}, or has some of them twice."
        )
    # A column with no name may merely number the rows.
    found = {title: own for title, own in found.items() if not title.isdecimal()} or found
    title, places = max(found.items(), key=lambda item: (item[1] >= 0).sum())
    if any(((own != places) & (own >= 0)).any() for own in found.values()):
        raise InputError(
            f"The columns {listing(found)} pair the standards differently. Choose with --id."
        )
    if (places < 0).any():
        alone = theirs[list(titles).index(title)][places < 0]
        current_progress().note(
            f"warning: {len(alone):,} of the standards in {files[1]} are not in {files[0]}, and "
            f"are not used: {listing(alone)}."
        )
    return places


def _bounded(batches: Iterator[Batch], title: str) -> Iterator[Batch]:
    n_rows = 0
    for batch in batches:
        if (n_rows := n_rows + batch.x.shape[0]) > MOST_STANDARDS:
            raise InputError(
                f"{title} has more than {MOST_STANDARDS:,} standards, which is the limit."
            )
        yield batch


def _joined(batches: Sequence[Batch]) -> Matrix:
    """With one list of values for each categorical column."""
    x = np.vstack([as_dense(batch.x, np.float64) for batch in batches])
    categories = {}
    for column in batches[0].categories:
        cells = [
            np.array([*b.categories[column], None])[b.x[:, column].astype(int)] for b in batches
        ]
        x[:, column], values = pd.factorize(np.concatenate(cells))
        categories[column] = list(values)
    return replace(batches[0].matrix, values=x, categories=categories)
