"""Reading a file whose columns are not the source's: fewer, on another grid, or wholly other."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from emfs_dask.data.options import Columns, ReadOptions
from emfs_dask.data.readers.columns import Finder, feature_titles
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.opened import OpenFile
from emfs_dask.model.dates import DateColumn
from emfs_dask.model.layout import Layout, find_layout
from emfs_dask.model.schema import Schema
from emfs_dask.table.arrays import as_dense
from emfs_dask.table.columns import Matrix


def own_columns(
    table: OpenFile, file: InputFile, options: ReadOptions, columns: Columns | None
) -> Columns | None:
    """``columns``, unless the file has a bridge's in their place. The model converts those."""
    finder, recipe = Finder(table, file), options.recipe

    def present(names: Sequence[str]) -> list[str]:
        return [name for name in names if finder.by_name(name) is not None]

    beside = [*recipe.get("categorical", options.categorical), *recipe.get("dates", ())]
    if isinstance(columns, Sequence) and {*columns} <= {*present(columns), *beside}:
        return columns
    bridge = next((own for own in recipe.get("bridges", ()) if present(own) == own), None)
    return [*present(beside), *bridge] if bridge else columns


def layout_in(
    table: OpenFile, file: InputFile, options: ReadOptions, columns: Columns | None
) -> Layout | None:
    """None if the file has all of the ``columns``, or if nothing allows it to lack any."""
    recipe = options.recipe
    if not (
        table.names
        and isinstance(columns, Sequence)
        and (options.columns or recipe.get("optional"))
    ):
        return None
    finder, names = Finder(table, file), list(columns)
    found = {finder.by_name(name): name for name in names}
    others = feature_titles(finder, options)
    given = [
        *(n for c, n in found.items() if c is not None),
        *(t for c, t in others.items() if c not in found),
    ]
    places = {name: place for place, name in enumerate(names)}
    schema = Schema(
        len(names),
        names,
        {
            places[name]: []
            for name in recipe.get("categorical", options.categorical)
            if name in places
        },
        dates={places[name]: DateColumn() for name in recipe.get("dates", ()) if name in places},
        columns=options.columns or "same",
        optional=range(len(names)),
    )
    if found.keys() == {None} and options.columns != "interpolate":
        return None
    layout = find_layout(given, schema, str(file))
    # For any other absent column, the reader has the better message.
    return (
        layout if layout and _may_lack(options, [names[c] for c in layout.absent]).all() else None
    )


def widened(matrix: Matrix, layout: Layout, gap: float) -> Matrix:
    """With the source's columns, and ``gap`` in the absent ones."""
    x, source = layout(as_dense(matrix.values)), layout.source
    x[np.isnan(x)] = gap
    categories = {layout.matched[place]: values for place, values in matrix.categories.items()}
    x[:, [column for column in source.categories if column not in categories]] = -1
    categories = source.categories | categories
    return Matrix(x, source.names, categories, dates=list(source.dates), absent=layout.absent)


def empty_columns(
    x: np.ndarray, domains: np.ndarray | None, names: Sequence[str], options: ReadOptions
) -> np.ndarray | None:
    """A mask of the cells of the columns in which their domain has no value among these rows.

    They may be absent for the model, which is the one to refuse or drop their rows if not.
    """
    if not (isinstance(x, np.ndarray) and (allowed := _may_lack(options, names)).any()):
        return None
    groups = np.zeros(len(x)) if domains is None else pd.factorize(domains)[0]
    gaps = pd.DataFrame(~np.isfinite(x) & allowed)
    return gaps.groupby(groups).transform("all").to_numpy() if gaps.any(axis=None) else None


def _may_lack(options: ReadOptions, names: Sequence[str]) -> np.ndarray:
    return np.isin(names, options.recipe.get("optional", [])) | (options.columns == "shared")
