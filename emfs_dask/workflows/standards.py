"""``--standards``: two files of the same samples, paired by their ids."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.data.cells import is_text, listing, name_key, quoted
from emfs_dask.data.readers import Batch, ReadOptions, read_batches
from emfs_dask.data.readers.columns import Finder, feature_titles, named_like_no_measurement
from emfs_dask.data.readers.files import FILE_COLUMN
from emfs_dask.data.readers.outside import as_ids
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.estimators.standards import MOST_STANDARDS
from emfs_dask.model.layout import grid_of
from emfs_dask.table.arrays import as_dense
from emfs_dask.table.columns import Matrix
from emfs_dask.workflows.routing import as_typed
from emfs_dask.workflows.targets import first_file, holds_recordings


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
    if holds_recordings(paths[0], options, recipe):
        raise InputError(
            "--standards takes rows of the model's features, not recordings. Cut each one with "
            "`emfs windows`, and give those stores."
        )
    options = replace(options, label=None, domain=None).for_target(reader)
    options = replace(options, missing="pass", keeps_all=True)
    with first_file(paths[0], options) as (one, _), first_file(paths[1], options) as (other, _):
        bridge = _bridge(other, options, one.titles)
    batches = _read(paths[0], options)
    first = next(batches)
    options = replace(options, recipe={**reader, "bridges": [bridge] if bridge else []})
    theirs = list(_bounded(_read(paths[1], options), on_target))
    titles = _id_columns(first, theirs[0], options)
    their_ids = {title: _ids(theirs, title) for title in titles}
    keys = {title: own for title, own in their_ids.items() if own.is_unique and own.all()}
    if titles and not keys:
        ids = their_ids[titles[0]]
        twice = ids[ids.duplicated() | (ids == "")].iloc[0]
        raise InputError(
            f"{on_target} has no column that tells its samples apart: {quoted(titles[0])} "
            f"{f'has {quoted(twice)} twice' if twice else 'has an empty cell'}. Keep one row for "
            "each standard, such as the mean of its replicates. If that column is no id, --drop it."
        )
    ours = list(_bounded((_among(batch, keys) for batch in chain([first], batches)), on_source))
    tables = _joined(ours), _joined(theirs)
    if not keys:
        current_progress().note("The standards have no ids, so their rows are paired in order.")
        return Paired(tables, bridge)
    places = _pairing({title: _ids(ours, title) for title in keys}, keys, (on_source, on_target))
    rows = places[places >= 0], np.flatnonzero(places >= 0)
    left, right = (
        replace(own, values=own.values[at]) for own, at in zip(tables, rows, strict=True)
    )
    return Paired((left, right), bridge)


def _read(path: str, options: ReadOptions) -> Iterator[Batch]:
    """With the columns that may be ids as the kept ones. Several files' names are among them."""
    with first_file(path, options) as (finder, n_files):
        finder.many([options.id] if options.id else [], "--id", required=True)
    keep = (*[FILE_COLUMN] * (n_files > 1), *options.keep)
    if options.id:
        drop = (*options.drop, *options.keep)
        keep = (options.id,)
        options = replace(options, keeps_all=False, drop=drop)
    for batch in read_batches(path, replace(options, keep=keep)):
        if options.id:  # which may be a place, such as first, with another name in each file
            batch = replace(batch, kept=batch.kept.select([0]).rename_columns([options.id]))
        yield batch


def _bridge(finder: Finder, options: ReadOptions, on_source: Sequence[str]) -> list[str] | None:
    """The target's own measurements, or None if the setting of ``columns`` finds the source's.

    A column that is ``on_source`` too, and is no numeric feature there, describes the sample.
    """
    recipe, table = options.recipe, finder.table
    if not (table.names and isinstance(recipe["columns"], list)):
        return None
    beside = {*recipe.get("categorical", ()), *recipe.get("dates", ())}
    has = [finder.by_name(name) is not None for name in recipe["columns"] if name not in beside]
    if options.columns == "interpolate" and grid_of(finder.titles):
        return None
    if any(has) if options.columns == "shared" else all(has):
        return None
    about_samples = {*map(name_key, on_source)} - {*map(name_key, recipe["columns"])}
    about_samples.update(map(name_key, beside))
    own = {
        column: title
        for column, title in feature_titles(finder, options).items()
        if name_key(title) not in about_samples and not named_like_no_measurement(title)
    }
    with closing(table.pieces([], [*own])) as pieces:
        cells = next((piece.side for piece in pieces if len(piece.rows)), {})
    notes = {c for c in cells if (text := str(cells[c][0].as_py() or "")) and is_text(text)}
    return [title for column, title in own.items() if column not in notes]


def _id_columns(ours: Batch, theirs: Batch, options: ReadOptions) -> list[str]:
    """Those that both files have, and that are no features or labels."""
    if options.id:
        return [options.id]
    spare = []
    for batch in (ours, theirs):
        others = [*batch.recipe["features"], *np.ravel(batch.recipe["label"] or [])]
        spare.append({*map(name_key, batch.kept.column_names)} - {*map(name_key, others)})
    both = spare[0] & spare[1]
    shared = [title for title in theirs.kept.column_names if name_key(title) in both]
    if not shared and any(spare):
        raise InputError(
            "The standards are paired by an id, but their files share none of "
            f"{listing(sorted(spare[0] | spare[1]))}. Give the "
            "column one name in both. To pair the rows in order, --drop it."
        )
    return shared


def _ids(batches: Sequence[Batch], title: str) -> pd.Series:
    """Of the rows in ``x``."""
    found = []
    for batch in batches:
        names = [*map(name_key, batch.kept.column_names)]
        if name_key(title) not in names:
            raise InputError(f"{batch.file} lacks the column {quoted(title)}.")
        cells = batch.kept.column(names.index(name_key(title))).combine_chunks()
        found.append(as_ids([cells])[~batch.dropped])
    return pd.Series(np.concatenate(found))


def _among(batch: Batch, ids: Mapping[str, pd.Series]) -> Batch:
    """Its rows that have one of these ids, or all if there are none."""
    if not ids:
        return batch
    rows = np.any([_ids([batch], title).isin(own) for title, own in ids.items()], axis=0)
    kept = batch.kept.filter(~batch.dropped).filter(rows)
    return replace(batch, x=batch.x[rows], kept=kept, dropped=np.zeros(rows.sum(), dtype=bool))


def _pairing(
    ours: Mapping[str, pd.Series], theirs: Mapping[str, pd.Series], files: tuple[str, str]
) -> np.ndarray:
    """For each of the target's rows, its place among the source's, or -1."""
    found = {}
    for title, ids in theirs.items():
        own = ours[title][ours[title].isin(ids)]
        if len(own) and own.is_unique:
            found[title] = np.append(own.index, -1)[pd.Index(own).get_indexer(ids)]
    if not found:
        raise InputError(
            f"The standards cannot be paired by {listing(theirs)}: {files[0]} "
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
        alone = theirs[title][places < 0]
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
