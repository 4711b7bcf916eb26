"""``y_target``: finding the labelled rows of each target, and coding their labels."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emfs_dask.deferred import da
from emfs_dask.emfs.answers import Answers
from emfs_dask.engine.columns import take
from emfs_dask.engine.progress import current_progress
from emfs_dask.engine.sample import Purpose, draw_places, first_drawn, uniform_per_row
from emfs_dask.errors import InputError
from emfs_dask.estimators.columns import complete_rows
from emfs_dask.estimators.frames import recode
from emfs_dask.estimators.inputs import Inputs, as_column, is_dict
from emfs_dask.model.categories import is_target_id, plain_id
from emfs_dask.model.rows import filled, require_same_order
from emfs_dask.model.schema import Outputs
from emfs_dask.table.arrays import as_dask, in_memory
from emfs_dask.table.columns import Matrix
from emfs_dask.table.table import Part, Table

MOST_ANSWERS = 2000
"""For one target. They are solved for on the driver, in time that grows with their cube."""
LEAST_OF_A_CLASS = 5
_MOST_READ = 2**21  # labels of one input, which is over the limit for the most targets


class TargetLabels(NamedTuple):
    """What ``y_target`` says of one input, before its rows are read and its labels coded."""

    part: Part
    matrix: Matrix
    """It has the names and the categories of the part's columns."""
    rows: np.ndarray
    """The sorted positions of the labelled rows."""
    labels: list[Any]


def given_labels(y_target: Any, inputs: Inputs, rows: Any) -> list[TargetLabels]:
    """``rows`` is the input that ``y_target`` is about. If it is a dict, so is ``y_target``."""
    if y_target is None:
        return []
    holders = list(zip(inputs.parts, inputs.matrices, strict=True))
    wanted = [(holders[-1], rows, y_target)]
    if is_dict(rows):
        named = {part.domain: (part, matrix) for part, matrix in holders if part.y is None}
        if not isinstance(y_target, Mapping) or not set(map(plain_id, y_target)) <= set(named):
            raise InputError(
                "With a dict of targets, y_target is a dict from some of their names, "
                f"{list(named)}, to that target's labels."
            )
        tables = {plain_id(name): table for name, table in rows.items()}
        given = {plain_id(name): y for name, y in y_target.items() if y is not None}
        wanted = [(named[name], tables[name], y) for name, y in given.items()]
    for _, table, y in wanted:
        require_same_order(table, y_target=y)
    return [
        TargetLabels(part, matrix, *labelled_rows(y, part.x.shape[0], most=_MOST_READ))
        for (part, matrix), _, y in wanted
    ]


def labelled_rows(
    y: Any, n_rows: int, name: str = "y_target", most: int | None = None
) -> tuple[np.ndarray, list[Any]]:
    """The sorted positions and their labels, from a dict or a column with gaps.

    Of more than ``most``, that many are drawn at random.
    """
    most = most or n_rows
    if isinstance(y, Mapping):
        for key in y:
            if isinstance(key, bool) or not (
                isinstance(key, int | np.integer) and 0 <= key < n_rows
            ):
                raise InputError(
                    f"{name} has the key {key!r}, but its keys are positions of rows, from 0 to "
                    f"{n_rows - 1:,}."
                )
        rows = np.array(sorted(k for k in y if not np.all(pd.isna(y[k]))), dtype=np.intp)
        rows = draw_places(rows, most, seed=0)
        return rows, [y[row] for row in rows.tolist()]
    if isinstance(y, pd.Series) and len(y) != n_rows:
        raise InputError(
            f"{name} has {len(y):,} rows, but its target has {n_rows:,}. For a few labels, give a "
            "dict from the position of a row to its label."
        )
    column = as_column(y, name, n_rows, flat=False)
    if in_memory(column):
        rows = np.flatnonzero(pd.notna(column).reshape(n_rows, -1).any(axis=1))
    elif len(column.shape) == 1:
        rows = da.flatnonzero(complete_rows(column))
    else:  # a row that has only some of its outputs is refused later, and not passed over
        rows = da.flatnonzero(da.notnull(as_dask(column)).any(axis=1))
    rows = draw_places(rows, most, seed=0)
    return rows, take(column, rows).tolist() if len(rows) else []


def gather_answers(
    given: Sequence[TargetLabels], table: Table, outputs: Outputs
) -> list[Answers | None]:
    """An entry for each of the table's targets."""
    classes, n_outputs = outputs.coded_classes, outputs.count
    found: list[Answers | None] = [None] * len(table.targets)
    for part, matrix, rows, labels in given:
        if len(rows) == 0:
            continue
        codes = _target_numbers(part, rows, table.targets)
        y = as_outputs(labels, n_outputs) if classes is None else _codes(labels, rows, classes)
        if np.bincount(codes).max() > MOST_ANSWERS:
            kept = within_limit(rows, codes, None if classes is None else y)
            rows, codes, y = rows[kept], codes[kept], y[kept]
            current_progress().note(f"A target takes {MOST_ANSWERS:,} labels, drawn at random.")
        x = take(part.x, rows, as_sparse_rows=bool(table.schema.reduction))
        x = recode(replace(matrix, values=x), table.schema.categories).values
        whole = None if table.fills is None else filled(x, table.fills, len(table.sources) + codes)
        x = table.schema.encode(x, np.float32, whole)
        if not (is_whole := np.isfinite(x).all(axis=1)).all():
            raise InputError(
                f"y_target labels row {rows[is_whole.argmin()]} of {part.name}, which lacks a "
                'value. Leave that label out, or fill the gap with missing="mean".'
            )
        for code in np.unique(codes).tolist():
            found[code] = Answers(x[codes == code], y[codes == code])
    return found


def within_limit(
    rows: np.ndarray, targets: np.ndarray, classes: np.ndarray | None, most: int = MOST_ANSWERS
) -> np.ndarray:
    """A mask of ``most`` random rows of each target. No class is lost, however rare."""
    numbers = uniform_per_row(rows, 0, Purpose.SAMPLE)
    if classes is not None:
        numbers[
            first_drawn(rows, LEAST_OF_A_CLASS, 0, targets * (classes.max() + 1) + classes)
        ] -= 1
    return pd.Series(numbers).groupby(targets).rank(method="first").to_numpy() <= most


def with_new_classes(outputs: Outputs, new_classes: Any, given: Sequence[TargetLabels]) -> Outputs:
    """Each of the ``new_classes`` that the model lacks must label a row."""
    if isinstance(new_classes, str) or not np.iterable(new_classes):
        raise InputError(f"new_classes is a list of labels, not {new_classes!r}.")
    if outputs.classes is None:
        if list(new_classes):
            raise InputError("A regression has no new_classes.")
        return outputs
    classes = outputs.classes.tolist()
    answers = [label for own in given for label in own.labels]
    added = [label for label in dict.fromkeys(map(_plain, new_classes)) if label not in classes]
    for label in added:
        if label not in answers:
            raise InputError(f"new_classes names {label!r}, but y_target gives it to no row.")
        if isinstance(label, str) != isinstance(classes[0], str):
            raise InputError(f"The new class {label!r} is of another type than {classes[0]!r}.")
        if isinstance(label, float) and not label.is_integer():
            raise InputError(f"The new class {label!r} is continuous. Use a whole number.")
    if not added:
        return outputs
    # A column with NaN for the unlabelled rows holds integer classes as floats.
    added = [int(label) for label in added] if isinstance(classes[0], int) else added
    merged = np.sort(np.append(outputs.classes, added))
    return Outputs(len(merged), merged, [*outputs.new_classes, *added])


def _target_numbers(part: Part, rows: np.ndarray, targets: Sequence[Any]) -> np.ndarray:
    ids = (
        take(part.domain, rows) if getattr(part.domain, "shape", ()) else [part.domain] * len(rows)
    )
    ids = [plain_id(_plain(value)) for value in ids]
    for row, value in zip(rows.tolist(), ids, strict=True):
        if value not in targets or (part.y is not None and not is_target_id(value)):
            raise InputError(
                f"y_target labels row {row} of {part.name}, which belongs to no target. It is for "
                "the rows of X_target, or those with a negative sample_domain."
            )
    return np.array([targets.index(value) for value in ids])


def _codes(labels: Sequence[Any], rows: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    labels = [_plain(np.ravel(label)[0] if np.shape(label) == (1,) else label) for label in labels]
    for row, label in zip(rows.tolist(), labels, strict=True):
        if np.ndim(label) or label not in classes:
            texts = {str(known).lower(): known for known in classes}
            near = difflib.get_close_matches(str(label).lower(), texts, n=1)
            hint = f"Did you mean {texts[near[0]]!r}?" if near else f"They are {classes[:20]}."
            raise InputError(
                f"y_target gives row {row} the label {label!r}, which is none of the classes. "
                f"{hint} If it is a new class, name it in new_classes."
            )
    return np.array([classes.index(label) for label in labels])


def as_outputs(labels: Sequence[Any], n_outputs: int, name: str = "y_target") -> np.ndarray:
    try:
        y = np.array(labels, dtype=float).reshape(len(labels), -1)
    except (TypeError, ValueError) as error:
        raise InputError(f"A regression needs numbers in {name}: {error}.") from None
    if y.shape[1] != n_outputs or not np.isfinite(y).all():
        raise InputError(f"{name} needs {n_outputs} finite number(s) for each row that it labels.")
    return y


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
