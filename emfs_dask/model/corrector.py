"""`correct`: some domains' rows as the source would have them, in the input's container."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from emfs_dask.errors import AdaptationWarning
from emfs_dask.model.layout import Layout, grid_of
from emfs_dask.model.rows import column_names, column_order, layout_of, other_frame, read_rows
from emfs_dask.model.schema import Schema

if TYPE_CHECKING:
    from emfs_dask.model.fitted import FittedModel


class Corrector:
    """For the rows of the domains with these ``names``, all at once or a part at a time.

    Attributes
    ----------
    schema : by which to read them. A gap is no error here.
    changed : the positions of the source's columns that change in any of the domains
    """

    def __init__(self, model: FittedModel, names: Sequence[Any]) -> None:
        self._model, self._names = model, names
        self.schema = replace(model.schema_for(names), missing="drop")
        self.changed = sorted({c for name in names for c in model.changed_by(model.route(name))})

    def warn_of_uncorrected(self) -> None:
        model = self._model
        for name in self._names:
            if why := model.correction(model.route(name)).held_back:
                message = model.titled(model.target_named(name), why)
                warnings.warn(message, AdaptationWarning, stacklevel=4)

    def __call__(self, X: Any, ids: Any) -> Any:
        """Of an array or a frame in memory."""
        corrected = self.values(read_rows(X, self.schema), ids)
        return _in_container_of(X, corrected, self.changed, self.schema)

    def values(self, x: Any, ids: Any) -> np.ndarray:
        """Of rows as `FittedModel.apply` takes them. Gaps and the codes of categories stay."""
        model, numeric = self._model, self.schema.numeric
        out = np.array(x.toarray() if hasattr(x, "toarray") else x, dtype=np.float64)
        routes, offsets = model.routes(ids, len(out)), self.schema.encoded_offsets[: len(numeric)]
        for route in np.unique(routes).tolist():
            correction, result = model.correction(route), model.result(route)
            own = out[routes == route]
            if result.transfer:
                columns = list(result.transfer.columns)
                own[:, columns] = result.as_source(own)[:, columns]
            if moved := list(correction.columns):
                own[:, numeric[moved]] = (correction(own[:, numeric] - offsets) + offsets)[:, moved]
            out[routes == route] = own
        return out


def _in_container_of(X: Any, corrected: np.ndarray, changed: Sequence[int], schema: Schema) -> Any:
    """``X`` with the ``changed`` ones of the source's ``corrected`` columns. All others stay."""
    frame = X if hasattr(X, "iloc") else other_frame(X)
    layout = layout_of(X if frame is None else frame, schema, "X")
    if layout:
        corrected[:, layout.absent] = np.nan
    if frame is None:
        return _as_array(X, corrected, changed, is_whole=layout is not None)
    labels = list(frame.columns)
    columns = _columns(labels, changed, schema, layout)
    new = {own.column: place for place, own in enumerate(columns) if own.column is not None}
    replaced = {*range(len(labels))} - {own.place for own in columns}
    if frame is not X:
        import narwhals

        kinds = frame.schema.dtypes()
        is_narrow = {kinds[place] for place in replaced} == {narwhals.Float32()}
        values = corrected.astype("f4" if is_narrow else "f8")
        made = narwhals.from_dict(
            {str(columns[place].label): values[:, column] for column, place in new.items()},
            backend=narwhals.get_native_namespace(frame),
        )
        gaps = (
            made.columns[place]
            for place, column in enumerate(new)
            if np.isnan(values[:, column]).any()
        )
        for column in map(narwhals.col, gaps):  # a gap is null here
            made = made.with_columns(narwhals.when(~column.is_nan()).then(column))
        kept = frame.select(own.label for own in columns if own.column is None)
        both = narwhals.concat([kept, made], how="horizontal") if kept.columns else made
        return (both if new else frame).select(str(own.label) for own in columns).to_native()
    import pandas as pd

    kinds = set(X.dtypes.iloc[list(replaced)])
    kind = kinds.pop() if len(kinds) == 1 else np.dtype("f8")
    values = pd.DataFrame(corrected[:, list(new)], index=X.index)
    values = values.astype(kind) if kind.kind == "f" and kind.itemsize >= 4 else values
    others = {own.place: place for place, own in enumerate(columns) if own.column is None}
    out = pd.concat([own for own in (X.iloc[:, list(others)], values) if own.shape[1]], axis=1)
    out = out.iloc[:, np.argsort([*others.values(), *new.values()])]
    return out.set_axis(X.columns if layout is None else [own.label for own in columns], axis=1)


@dataclass(frozen=True)
class _Column:
    """Of the result: the input's at a ``place``, or else a corrected ``column``."""

    label: Any
    place: int | None = None
    column: int | None = None


def _columns(
    labels: list[Any], changed: Sequence[int], schema: Schema, layout: Layout | None
) -> list[_Column]:
    """In the input's order. If it has other columns, the source's stand where its first one did."""
    found = [_Column(label, place) for place, label in enumerate(labels)]
    read = schema if layout is None else layout.schema
    places = column_order(labels, read, "X") or range(read.n_columns)
    matched = range(schema.n_columns) if layout is None else layout.matched
    own = dict(zip(matched, places, strict=False))
    for column in own.keys() & changed:
        found[own[column]] = _Column(labels[own[column]], None, column)
    if layout is None:
        return found
    titles: list[Any] = list(schema.titles)
    if not isinstance(labels[places[-1]], str):  # wavelengths as numbers stay numbers
        for column, number in grid_of(titles).items():
            titles[column] = int(number) if column_names([number])[0].isdigit() else number
    sources = [found[own[c]] if c in own else _Column(t, None, c) for c, t in enumerate(titles)]
    first, taken = min(places), set(places)
    return [
        *found[:first],
        *sources,
        *(found[p] for p in range(first, len(found)) if p not in taken),
    ]


def _as_array(X: Any, corrected: np.ndarray, changed: Sequence[int], *, is_whole: bool) -> Any:
    if hasattr(X, "tocsr"):
        dense = _as_array(X.toarray(), corrected, changed, is_whole=is_whole)
        return type(X.tocsr())(dense).asformat(X.format)
    given = np.ma.filled(X.astype(float), np.nan) if np.ma.is_masked(X) else np.asarray(X)
    if given.dtype.kind not in "biuf":
        given = np.array(X, dtype=object)
    dtype = given.dtype if given.dtype in (object, np.float32) else np.float64
    if is_whole:
        return corrected.astype(dtype)
    out = given.astype(dtype)
    out[:, list(changed)] = corrected[:, list(changed)]
    return out
