"""Rows in memory as people give them: columns matched by name, categories coded, gaps found.

Sparse rows and frames are taken by what they can do, so their libraries are not imported.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from emfs_dask.errors import InputError
from emfs_dask.model.categories import category_codes, category_text
from emfs_dask.model.dates import date_seconds
from emfs_dask.model.layout import OTHER_COLUMNS, Layout, find_layout, require_columns
from emfs_dask.model.schema import Schema

LARGEST = float(np.finfo(np.float32).max)
"""A larger value is refused, as infinity is."""


def read_rows(X: Any, schema: Schema, name: str = "X") -> Any:
    """An array, a list of rows or any frame as the schema's columns, with categories as codes."""
    is_numeric = not (schema.categories or schema.dates)
    frame = X if hasattr(X, "iloc") else other_frame(X)
    if layout := layout_of(X if frame is None else frame, schema, name):
        return laid_out(layout, name, read_rows(X, layout.schema, name))
    if hasattr(X, "tocsr") and is_numeric:
        require_width(X.shape[1], schema, name)
        return X.tocsr()
    if frame is not None and hasattr(frame, "columns"):
        labels = list(frame.columns)
        order = column_order(labels, schema, name) or range(len(labels))
        require_width(len(order), schema, name)
        if frame is X:
            return frame_values(X.iloc[:, list(order)], schema.categories, schema.dates, name)
        columns = [(labels[place], _cells(frame.get_column(labels[place]))) for place in order]
    else:
        x = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
        if x.ndim != 2:
            raise InputError(f"{name} must have rows and columns, but its shape is {x.shape}.")
        require_width(x.shape[1], schema, name)
        if np.ma.is_masked(x):
            x = np.ma.filled(x.astype(float), np.nan)
        if x.dtype.kind in "biuf" and is_numeric:
            return x
        columns = list(zip(schema.titles, x.T, strict=True))
    return _column_values(columns, schema.categories, schema.dates, name, np.float64)


def layout_of(X: Any, schema: Schema, name: str) -> Layout | None:
    """Of a frame, a matrix with ``names``, or anything with rows and columns."""
    if not (schema.optional or schema.bridge or schema.columns == "interpolate"):
        return None
    given = names_or_width(X)
    return None if given is None else find_layout(given, schema, name)


def column_labels(X: Any) -> list[Any]:
    """Of any frame, or of a matrix with ``names``. Other rows have none."""
    frame = other_frame(X)
    return list(getattr(X if frame is None else frame, "columns", getattr(X, "names", None) or ()))


def names_or_width(X: Any) -> list[str] | int | None:
    """The columns' names, or else their number. None if X has no rows and columns."""
    return width_of(X) if is_numbered(labels := column_labels(X)) else column_names(labels)


def width_of(X: Any) -> int | None:
    shape = X.shape if hasattr(X, "shape") else np.array(X, dtype=object).shape
    return int(shape[1]) if len(shape) == 2 else None


def laid_out(layout: Layout, name: str, x: Any) -> np.ndarray:
    """Rows in the layout's order as the source's. A gap is named before it is converted."""
    x, n_matched = x.toarray() if hasattr(x, "toarray") else np.asarray(x), len(layout.matched)
    out = layout(x)
    if layout.source.missing == "error" and not np.isfinite(out[:, list(layout.converted)]).all():
        require_finite(x[:, n_matched:], name, 0, layout.schema.titles[n_matched:])
    return out


def other_frame(X: Any) -> Any:
    """A frame of polars or Arrow as one of narwhals, or else None."""
    if isinstance(X, np.ndarray | list | tuple) or not hasattr(X, "columns") or hasattr(X, "iloc"):
        return None
    import narwhals  # rows that need no frame library do not wait for it

    frame = narwhals.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, narwhals.DataFrame) else None


def _cells(column: Any) -> np.ndarray:
    """Of a column of narwhals, which would convert a time with a zone to UTC."""
    has_zone = getattr(column.dtype, "time_zone", None)
    return (column.dt.replace_time_zone(None) if has_zone else column).to_numpy()


def column_names(labels: Sequence[Any]) -> list[str]:
    return [label if isinstance(label, str) else category_text(label) for label in labels]


def is_numbered(labels: Sequence[Any]) -> bool:
    """Whether these are the labels that pandas gives to columns that have no names."""
    return all(label == place for place, label in enumerate(labels))


def column_order(labels: Sequence[Any], schema: Schema, name: str) -> list[int] | None:
    """Where the schema's columns are among those with these labels. None means as they stand."""
    given, wanted = column_names(labels), schema.names
    if schema.numbered and not any(isinstance(label, str) for label in labels):
        wanted = None if is_numbered(labels) else column_names(range(schema.n_columns))
    if wanted is None or given == wanted:
        return None
    places = {column: place for place, column in enumerate(given)}
    if absent := [place for place, column in enumerate(wanted) if column not in places]:
        if is_numbered(labels):
            return None
        require_columns(absent, Schema(len(wanted), wanted, columns=schema.columns), name)
    counts = Counter([*given, *wanted])
    if twice := [column for column in wanted if counts[column] > 2]:
        raise InputError(
            f"{name} cannot be matched by name, because a column name is repeated: {twice[0]!r}."
        )
    return [places[column] for column in wanted]


def require_width(n_columns: int, schema: Schema, name: str, model: str = "the model") -> None:
    if n_columns != schema.n_columns:
        raise InputError(
            f"{name} has {n_columns} features, but {model} is expecting {schema.n_columns} "
            f"features as input. Only names can tell which are which. {OTHER_COLUMNS}"
        )


def require_same_order(X: Any, **columns: Any) -> None:
    """Rows are matched by position, which pandas users do not expect where the indexes differ."""
    for name, column in columns.items():
        if hasattr(X, "iat") and X.ndim == 2 and hasattr(column, "iat"):
            ours, theirs = X.index, column.index
            if len(ours) != len(theirs) or ours.equals(theirs):
                continue
            if ours.isin(theirs).all() and theirs.isin(ours).all():
                raise InputError(
                    f"The rows and {name} have the same index in different orders. To match them "
                    f"by index, pass {name}.loc[X.index]. To match them by position, pass "
                    f"{name}.to_numpy()."
                )


def frame_values(
    frame: Any, categories: Mapping[int, list[str]], dates: Collection[int], name: str
) -> np.ndarray:
    """Of a pandas frame. A value that is none of its column's categories gets the next code."""
    dtype = np.float64 if dates else frame_dtype(frame)
    for place, (label, kind) in enumerate(frame.dtypes.items()):
        if kind.kind in "cmM" and place not in dates:
            raise InputError(f"Column {label!r} of {name} holds {kind}. Drop it or encode it.")
    if not (categories or dates) and (values := as_numbers(frame, dtype)) is not None:
        return values
    return _column_values(list(frame.items()), categories, dates, name, dtype)


def frame_dtype(frame: Any) -> type:
    return np.float32 if set(frame.dtypes) == {np.dtype("f4")} else np.float64


def as_numbers(cells: Any, dtype: type) -> np.ndarray | None:
    """Of an array, or of a frame or column of pandas. None if they hold anything else."""
    try:
        if isinstance(cells, np.ndarray):
            return None if cells.dtype.kind in "cmM" else cells.astype(dtype)
        return cells.to_numpy(dtype=dtype, na_value=np.nan)
    except (TypeError, ValueError):
        return None


def _column_values(
    columns: Sequence[tuple[Any, Any]],
    categories: Mapping[int, list[str]],
    dates: Collection[int],
    name: str,
    dtype: type,
) -> np.ndarray:
    out: np.ndarray = np.empty((len(columns[0][1]), len(columns)), dtype=dtype, order="F")
    for place, (label, cells) in enumerate(columns):
        title = f"Column {label!r} of {name}"
        if (known := categories.get(place)) is not None:
            out[:, place] = category_codes(cells, known, len(known), title)
        elif place in dates:
            out[:, place] = date_seconds(cells, title)
        elif (values := as_numbers(cells, dtype)) is not None:
            out[:, place] = values
        else:
            raise InputError(f"{title} holds text, but the source's is numeric.")
    return out


def find_gaps(x: Any) -> tuple[np.ndarray, ...]:
    """The rows and the columns of NaN and infinity in a dense or CSR array, row by row."""
    if isinstance(x, np.ndarray):
        return np.nonzero(~np.isfinite(x))
    entries = np.flatnonzero(~np.isfinite(x.data))
    return np.searchsorted(x.indptr, entries, side="right") - 1, x.indices[entries]


def finite_rows(x: Any) -> np.ndarray:
    if isinstance(x, np.ndarray):
        return np.asarray(np.isfinite(x).all(axis=1))
    return np.bincount(find_gaps(x)[0], minlength=x.shape[0]) == 0


def filled(x: Any, fills: np.ndarray, domain: np.ndarray) -> Any:
    """Dense or CSR rows, with their domain's row of ``fills`` in place of NaN and infinity."""
    if isinstance(x, np.ndarray):
        is_given = np.isfinite(x)
        if is_given.all():
            return x
        x, some = x.copy(order="K"), np.flatnonzero(~is_given.all(axis=0))
        rows, columns = np.nonzero(~is_given[:, some])
        x[rows, some[columns]] = fills[domain[rows], some[columns]]
        return x
    x, (rows, columns) = x.astype(np.float64), find_gaps(x)
    x.data[~np.isfinite(x.data)] = fills[domain[rows], columns]
    return x


def require_finite(x: Any, name: str, first_row: int, columns: Sequence[object]) -> None:
    """Of dense or CSR rows, as float32. ``columns`` are what the error calls those of ``x``."""
    with np.errstate(over="ignore"):
        x = x.astype(np.float32, copy=False)
    if np.isfinite(x if isinstance(x, np.ndarray) else x.data).all():
        return
    row, column = (places[0] for places in find_gaps(x))
    what = "NaN" if np.isnan(x[row, column]) else "infinity, or a number too large for float32,"
    is_empty = isinstance(x, np.ndarray) and len(x) > 1 and not np.isfinite(x[:, column]).any()
    if is_empty and what != "NaN":  # a store's gaps are infinity
        what = "a gap or infinity"
    raise InputError(
        f"{name} contains {what} at row {first_row + row} (counting from 0), column "
        f'{columns[column]!r}. Give the estimator missing="mean", "zero" or "drop" (--missing on '
        "the command line), or fill such values first."
        + ' A target that has no value there can do without it, with columns="shared".'
        * is_empty
    )
