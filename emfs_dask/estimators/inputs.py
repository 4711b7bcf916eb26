"""The arguments of ``fit`` as parts of a table: their shapes checked, and unused rows left out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
import zarr
from sklearn.utils import column_or_1d

from emfs_dask.deferred import da, is_dask_array
from emfs_dask.engine.columns import factorize, select, take_rows
from emfs_dask.engine.progress import current_progress
from emfs_dask.engine.runner import compute
from emfs_dask.errors import InputError
from emfs_dask.estimators.columns import complete_rows
from emfs_dask.estimators.frames import is_dask_frame
from emfs_dask.estimators.matrices import as_matrix, checked_zarr, known_lengths, like_source
from emfs_dask.model.categories import TARGET_ID, is_one_id, is_target_id, plain_id
from emfs_dask.model.rows import require_same_order
from emfs_dask.model.schema import Outputs
from emfs_dask.storage.arrays import StoredArray
from emfs_dask.storage.rows import RowStore
from emfs_dask.table.arrays import Derived, as_dask, derive, in_memory
from emfs_dask.table.columns import Coded, Matrix
from emfs_dask.table.groups import group_keys
from emfs_dask.table.table import Part, Table


@dataclass(frozen=True)
class Inputs:
    """Labels and domains are still as the user gave them.

    Attributes
    ----------
    parts : X, and then the targets that are not among its rows
    matrices : the names and categories of each part's columns
    used : a NumPy or Dask mask of the rows of X that are in its part; None if all are
    """

    parts: tuple[Part, ...]
    matrices: tuple[Matrix, ...]
    used: Any = None

    def outputs(self, table: Table, y: Any) -> Outputs:
        """With the classes in the type that ``y`` has."""
        labels = self.parts[0].y
        if table.classes is None:
            names = [plain_id(name) for name in getattr(y, "columns", [])]
            return Outputs(table.n_outputs, flat=len(labels.shape) == 1, names=names)
        dtype: Any = getattr(labels, "dtype", np.dtype(object))
        if dtype.kind in "OT":
            dtype = object if isinstance(table.classes[0], str) else None
        return Outputs(table.n_outputs, np.array(table.classes, dtype=dtype))


def gather_inputs(
    X: Any,
    y: Any,
    X_target: Any = None,
    sample_domain: Any = None,
    sample_weight: Any = None,
    *,
    classify: bool = True,
    target_domain: Any = None,
    groups: Any = None,
    columns: str = "same",
) -> Inputs:
    """Check the shapes. Values are checked later, wherever the rows are."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    require_same_order(
        X, y=y, sample_domain=sample_domain, sample_weight=sample_weight, groups=groups
    )
    matrices = [as_matrix(X, "X")]
    x = known_lengths(matrices[0].values)
    labels = as_column(y, "y", x.shape[0], flat=classify)
    domain = 0 if sample_domain is None else as_ids(sample_domain, x.shape[0])
    weights, keys = _as_weights(sample_weight, x.shape[0]), as_groups(X, groups, x.shape[0])
    parts = [Part("X", x, labels, domain, weights, group=keys)]
    targets = gather_targets(
        X_target, target_domain, lambda x, name, _: like_source(matrices[0], x, name, columns)
    )
    return Inputs((*parts, *targets.parts), (*matrices, *targets.matrices))


def gather_targets(X_target: Any, names: Any, read: Callable[[Any, str, Any], Matrix]) -> Inputs:
    """A dict of targets, or one table with ``names``: one for all rows, or one for each.

    ``read`` gets each table, what messages call it, and its names.
    """
    if X_target is None:
        if names is not None:
            raise InputError("target_domain names the targets in X_target, but there is none.")
        return Inputs((), ())
    tables = [("X_target", X_target, TARGET_ID if names is None else names)]
    if is_dict(X_target):
        if names is not None or not X_target:
            raise InputError("A dict of targets has one or more, and its keys are their names.")
        tables = [(f"X_target[{name!r}]", x, plain_id(name)) for name, x in X_target.items()]
        if len({name for *_, name in tables}) < len(tables) or None in X_target:
            raise InputError(f"Each target needs a name of its own, not {list(X_target)}.")
    parts, matrices = [], []
    for title, table, ids in tables:
        require_same_order(table, target_domain=ids)
        matrices.append(read(table, title, ids))
        x = known_lengths(matrices[-1].values)
        ids = plain_id(ids) if is_one_id(ids) else as_column(ids, "target_domain", x.shape[0])
        parts.append(Part(title, x, None, ids))
    return Inputs(tuple(parts), tuple(matrices))


def marked_targets(given: Inputs) -> tuple[Matrix | None, Any]:
    """The rows of X that negative ids mark, with those ids."""
    part, matrix = given.parts[0], given.matrices[0]
    if (is_source := source_mask(part.domain)) is None:
        return None, None
    marked = replace(matrix, values=select(part.x, ~is_source))
    return marked, select(part.domain, ~is_source)


def is_dict(X_target: Any) -> bool:
    return isinstance(X_target, Mapping) and not in_memory(X_target)  # a DOK matrix is a dict too


def usable_rows(inputs: Inputs, *, use_target: bool, missing: str) -> Inputs:
    """Without rows of weight 0, those that ``missing`` leaves out, and an unused target."""
    first, *others = inputs.parts
    is_source = source_mask(first.domain)
    source_needs, masks = [], [] if use_target or is_source is None else [is_source]
    if getattr(first.weight, "shape", ()):
        source_needs.append(_lazy_or_held(first.weight) != 0)
    if missing != "error":
        source_needs.append(complete_rows(first.y))
    masks += [need if is_source is None else need | ~is_source for need in source_needs]
    if missing == "drop":
        masks.append(complete_rows(first.x))
        others = [complete_part(part) for part in others if use_target]
    first, used = _kept(first, reduce(and_, masks)) if masks else (first, None)
    parts = (first, *others) if use_target else (first,)
    if first.x.shape[0] == 0:
        raise InputError(
            f"{first.name} has no rows to fit on: each has a negative sample_domain, a weight of "
            "zero or a missing value."
        )
    return Inputs(parts, inputs.matrices[: len(parts)], used)


def complete_part(part: Part) -> Part:
    """A target without the rows that lack a value. Some must be left."""
    complete, _ = _kept(part, complete_rows(part.x))
    if complete.x.shape[0] == 0:
        raise InputError(f"{part.name} has no rows to fit on: each has a missing value.")
    return complete


def as_column(values: Any, name: str, n_rows: int | None, *, flat: bool = True) -> Any:
    """One value, or with ``flat=False`` one or several, for each row. Lazy input stays lazy."""
    if is_dask_frame(values):
        from dask.dataframe.utils import make_meta

        values = values.map_partitions(_plain_values, meta=_plain_values(make_meta(values)))
    elif isinstance(values, zarr.Array):
        values = checked_zarr(values, name)
    elif not (is_dask_array(values) or isinstance(values, Coded | StoredArray | Derived)):
        values = _plain_values(values)
    values = known_lengths(values)
    if flat and len(values.shape) == 2 and values.shape[1] == 1:
        values = column_or_1d(values, warn=True) if in_memory(values) else as_dask(values)[:, 0]
    if not 1 <= len(values.shape) <= (1 if flat else 2):
        raise InputError(f"{name} should be a 1d array, but its shape is {values.shape}.")
    if n_rows is not None and values.shape[0] != n_rows:
        raise InputError(f"{name} has {values.shape[0]:,} rows, but X has {n_rows:,}.")
    return values


def as_ids(sample_domain: Any, n_rows: int) -> Any:
    """A column of domain ids, or one id for all rows."""
    if is_one_id(sample_domain):
        return plain_id(sample_domain)
    return as_column(sample_domain, "sample_domain", n_rows)


def as_groups(X: Any, groups: Any, n_rows: int) -> Any:
    """The `group_keys` of the rows, or None. Overlapping windows bring their own."""
    if groups is None and (is_dask_array(X) or isinstance(X, RowStore)):
        groups = getattr(X, "groups", None)
    if groups is None:
        return None
    return as_keys(as_column(groups, "groups", n_rows))


def as_keys(column: Any) -> Any:
    """The `group_keys` of a column of ids. A lazy one stays lazy."""
    if isinstance(column, Coded):
        keys = group_keys(np.array([*column.values, None], dtype=object))
        return derive(keys.take, column.codes, float)
    return derive(group_keys, column, float)


def source_mask(domain: Any) -> Any:
    """A NumPy or Dask mask of the rows that are not the target's; None if that is all of them."""
    if isinstance(domain, Coded) and not any(map(is_target_id, domain.values)):
        return None
    if not getattr(domain, "shape", ()):
        if is_target_id(domain):
            raise InputError("Every row belongs to the target. A fit needs labelled source rows.")
        return None
    if in_memory(domain):
        mask = _is_source(domain)
    else:
        mask = as_dask(domain).map_blocks(_is_source, meta=np.zeros(0, dtype=bool))
    return None if compute(mask.all())[0] else mask


def _kept(part: Part, keep: Any) -> tuple[Part, Any]:
    n_left_out = part.x.shape[0] - int(compute(keep.sum())[0])
    if n_left_out == 0:
        return part, None
    current_progress().note(f"{n_left_out:,} rows of {part.name} take no part in the fit.")
    # An error about a row counts the rows that are left, and its name for them says so.
    return take_rows(replace(part, name=f"{part.name} (less its unused rows)"), keep), keep


def _as_weights(weights: Any, n_rows: int) -> Any:
    if weights is None:
        return 1.0
    if np.isscalar(weights):
        weights = np.full(n_rows, weights)
    if len(getattr(weights, "shape", ())) > 1:
        raise InputError(f"sample_weight should be a 1d array, but its shape is {weights.shape}.")
    column = as_column(weights, "sample_weight", n_rows)
    try:
        return column.astype(float) if isinstance(column, np.ndarray | da.Array) else column
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}.") from None


def _lazy_or_held(values: Any) -> Any:
    return values if in_memory(values) else as_dask(values)


def _is_source(ids: np.ndarray) -> np.ndarray:
    codes, distinct = factorize(ids)
    return np.array([*(not is_target_id(value) for value in distinct), True])[codes]


def _plain_values(values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        as_given = np.array(values, dtype=object)
        if not all(isinstance(value, str) for value in as_given.ravel()):
            return as_given  # NumPy would turn the other values, NaN among them, into text
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported.")
    return array
