"""``check``, ``calibrate`` and ``suggest``, which work on a bounded sample of one domain's rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from emfs_dask.checking.audit import Audit, audit_classes, audit_outputs
from emfs_dask.checking.seen import answered_among, row_keys, source_among
from emfs_dask.checking.signs import LEAST_ROWS, read_signs
from emfs_dask.checking.verdict import Check, Evidence, counted, judge, listed
from emfs_dask.emfs.answers import choose_rows
from emfs_dask.emfs.plan import sample_rows
from emfs_dask.engine.columns import count_values, take
from emfs_dask.engine.runner import compute
from emfs_dask.engine.sample import sample_places
from emfs_dask.errors import InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.answers import MOST_ANSWERS, as_outputs, labelled_rows
from emfs_dask.estimators.inputs import as_ids
from emfs_dask.estimators.matrices import known_lengths
from emfs_dask.estimators.reduction import sampled_row_cells
from emfs_dask.estimators.rowwise import answer_of, map_rows, matrix_for
from emfs_dask.model.base import ROW_STEP, steps
from emfs_dask.model.categories import MOST_INDICATORS, category_text, plain_id
from emfs_dask.model.conformal import class_nonconformity
from emfs_dask.model.fitted import FittedModel, RowFunction
from emfs_dask.model.novelty import is_unknown
from emfs_dask.model.profile import HeldOutClasses, HeldOutOutputs
from emfs_dask.model.result import Result
from emfs_dask.model.rows import find_gaps, finite_rows, require_finite, require_same_order
from emfs_dask.model.schema import Schema
from emfs_dask.table.block import blanked
from emfs_dask.table.columns import Matrix

_SAMPLE_ROWS = 5000  # give any share of the rows to within 1.5 points
_LABELLED_ROWS = 20_000
_CELLS, _LEAST_WIDE_ROWS = 2**23, 256  # a wide table gives fewer rows
_NOTABLE_CELLS = 0.1  # of a column


class _Drawn(NamedTuple):
    """A sample of a batch together with its labelled rows, in memory.

    Attributes
    ----------
    raw : the sample as it was given
    sample : its whole rows, encoded
    x, labels : the encoded rows whose labels count, and those labels
    notes : on the labels that do not
    measured : ``x`` before any transfer by standards. None if it had other columns then.
    """

    domain: Any
    n_rows: int
    raw: Any
    sample: np.ndarray
    x: np.ndarray
    labels: list[Any]
    notes: list[str]
    measured: np.ndarray | None


def _draw(model: FittedModel, X: Any, y: Any, sample_domain: Any) -> _Drawn:
    require_same_order(X, y=y)
    matrix, name = batch_of(model, X, sample_domain)
    n_rows, widest = matrix.shape[0], sampled_row_cells(model.schema, matrix.values)
    most, notes = max(_LEAST_WIDE_ROWS, _CELLS // widest), []
    sampled = sample_places(n_rows, min(most, _SAMPLE_ROWS), seed=0)
    labelled = np.zeros(0, dtype=np.intp)
    labels: list[Any] = []
    if y is not None:
        most = min(most, _LABELLED_ROWS)
        labelled, labels = labelled_rows(y, n_rows, "y", most=most)
        if len(labelled) == most < n_rows:
            notes.append(f"At most {most:,} labelled rows count, which are drawn at random.")
        elif not labels:
            notes.append("y holds no label.")
    rows = np.union1d(sampled, labelled)
    raw, x = _rows_at(model, matrix, rows, name)
    is_whole = np.isfinite(x).all(axis=1)
    in_sample, has_label = (np.isin(rows, some) for some in (sampled, labelled))

    keys, result = row_keys(x), model.result(model.route(name))
    source, counts = result.profile and result.profile.keys, has_label
    as_source = x
    if model.schema.missing == "mean":  # the fit filled a source row's gaps with the sources' means
        as_source = _rows_at(
            model.only(None), replace(matrix, values=raw), np.arange(len(x)), None
        )[1]
    is_source = source_among(as_source, source) if source else np.zeros(len(x), dtype=bool)
    for left_out, why in [
        (~is_whole, "lacking a value"),
        (answered_among(keys, has_label, model.answered), "used by the fit"),
        (is_source, "of the source, which the model learnt from"),
    ]:
        if n_left_out := int((counts & left_out).sum()):
            notes.append(f"Left out: {counted(n_left_out, 'labelled row')} {why}.")
        counts = counts & ~left_out
    labels = list(compress(labels, counts[has_label]))
    sample, x = x[in_sample & is_whole], x[counts]
    measured = None if result.bridge else x
    if labels and result.transfer and not result.bridge:
        labelled_raw = replace(matrix, values=raw[counts])
        measured = map_rows(model.as_measured(name), lambda x, _: x, labelled_raw)
    return _Drawn(name, n_rows, raw[in_sample], sample, x, labels, notes, measured)


def check_batch(model: FittedModel, X: Any, y: Any = None, sample_domain: Any = None) -> Check:
    name, n_rows, raw, sample, x, labels, notes, measured = _draw(model, X, y, sample_domain)
    route, n_sources = model.route(name), len(model.sources)
    result, domain = model.result(route), min(route, n_sources)
    profile, classes = result.profile, model.outputs.coded_classes
    signs = unknown = None
    if profile and len(sample) >= LEAST_ROWS:
        signs = read_signs(profile, result.model.scores, sample, domain, result.temperature)
        if result.transfer and classes is None:  # centring would undo what the standards measured
            signs = replace(signs, disagreement=0.0)
    if profile and profile.novelty and len(sample):
        unknown = is_unknown(_in_steps(model.novelties, sample, route))
    audit = _audit(result, domain, classes, x, measured, labels, notes) if labels else None
    return judge(
        Evidence(
            n_rows,
            profile,
            signs,
            audit,
            model.schema.encoded_names(),
            classes,
            result.warning if route >= n_sources else None,
            result.held_back if route >= n_sources else None,
            _other_columns(result, classes) + _odd_cells(model.schema, raw) + notes,
            route < n_sources,
            unknown,
        )
    )


class Nonconformity(NamedTuple):
    """How badly a model predicts the labelled rows of one domain, and notes on the labels."""

    domain: Any
    values: np.ndarray
    notes: list[str]


def nonconformity_of(model: FittedModel, X: Any, y: Any, sample_domain: Any) -> Nonconformity:
    """The labels count as they do in `check_batch`."""
    name, _, _, _, x, labels, notes, _ = _draw(model, X, y, sample_domain)
    route, outputs = model.route(name), model.outputs
    if not labels:
        found = np.zeros((0, 1 if outputs.classes is not None else outputs.count))
    elif outputs.classes is None:
        found = np.abs(_in_steps(model.scores, x, route) - as_outputs(labels, outputs.count, "y"))
    else:
        codes = _class_codes(labels, outputs.classes.tolist(), notes)
        found = class_nonconformity(_in_steps(model.probabilities, x, route), codes)
    return Nonconformity(name, np.sort(found, axis=0), notes)  # no order tells whose each is


def _in_steps(function: RowFunction, x: np.ndarray, route: int) -> np.ndarray:
    routes = np.full(len(x), route)
    return np.concatenate([function(x[some], routes[some]) for some in steps(0, len(x), ROW_STEP)])


def _audit(
    result: Result,
    domain: int,
    classes: Sequence[Any] | None,
    x: np.ndarray,
    measured: np.ndarray | None,
    labels: list[Any],
    notes: list[str],
) -> Audit:
    profile, scores = result.profile, _in_steps(result.model.scores, x, domain)
    held, unadapted = profile.held_out if profile else None, None
    if profile and profile.unadapted and measured is not None:
        unadapted = _in_steps(profile.unadapted.scores, measured, domain)
    if classes is None:
        assert not isinstance(held, HeldOutClasses)
        truth = as_outputs(labels, scores.shape[1], "y")
        if (floor := result.floor) is not None:  # as in a prediction
            scores = np.maximum(scores, floor)
            unadapted = None if unadapted is None else np.maximum(unadapted, floor)
        return audit_outputs(truth, scores, unadapted, held)
    assert not isinstance(held, HeldOutOutputs)
    truth = _class_codes(labels, classes, notes)
    probabilities = special.softmax(scores / result.temperature, axis=1)
    before = None if unadapted is None else unadapted.argmax(axis=1)
    return audit_classes(truth, probabilities, before, held.accuracy if held else None)


def _class_codes(labels: list[Any], classes: Sequence[Any], notes: list[str]) -> np.ndarray:
    """A class that the model lacks gets -1: the batch may really have it, and then it errs."""
    if any(np.size(label) != 1 for label in labels):
        raise InputError("y needs one class for each row that it labels.")
    labels = [np.ravel(label).tolist()[0] for label in labels]
    codes = {label: code for code, label in enumerate(classes)}
    spellings = {_spelling(label): label for label in classes}
    unknown = [label for label in dict.fromkeys(labels) if label not in codes]
    for label in unknown:
        if _spelling(label) in spellings:
            meant = spellings[_spelling(label)]
            raise InputError(f"y has the label {label!r}, but the model's class is {meant!r}.")
    found = np.array([codes.get(label, -1) for label in labels])
    if unknown:
        names = listed([repr(label) for label in unknown])
        if (found < 0).all():
            known = listed([repr(label) for label in classes])
            raise InputError(f"y has only {names}, but the model's classes are {known}.")
        notes.append(
            f"The model has no class {names}, so it is wrong on "
            f"{counted(int((found < 0).sum()), 'labelled row')}. Is that a misspelling?"
        )
    return found


def _spelling(label: Any) -> str:
    return category_text(plain_id(label)).strip().lower()


def _other_columns(result: Result, classes: Sequence[Any] | None) -> list[str]:
    """What the target lacks is among the things held back, which a regression's verdict gives."""
    notes = [result.held_back] if result.absent and classes and result.held_back else []
    if result.transfer:
        how = (
            "bridge its own columns to the source's"
            if result.bridge
            else "map it to the source's instrument"
        )
        notes.append(f"The target has standards, which {how}.")
    return notes


def _odd_cells(schema: Schema, raw: Any) -> list[str]:
    """What encoding hides: cells that are filled in or dropped, and categories that are new."""
    unseen = np.zeros(raw.shape[1])
    for column, values in schema.categories.items():
        # A longer list with no effects is a stored model's, which has only the commonest values.
        if len(values) <= MOST_INDICATORS or column in schema.effects:
            unseen[column] = (raw[:, column] == len(values)).mean()
    names, notes = schema.names or [f"x{column}" for column in range(raw.shape[1])], []
    for what, shares in [
        ("Categories that the source never had are in", unseen),
        ("Values are missing in", np.bincount(find_gaps(raw)[1]) / raw.shape[0]),
    ]:
        worst = np.argsort(-shares, kind="stable")[: (shares >= _NOTABLE_CELLS).sum()]
        if found := [f"{names[c]!r} ({shares[c]:.0%} of the rows)" for c in worst]:
            notes.append(f"{what} {listed(found)}.")
    return notes


def suggest_rows(
    model: FittedModel, X: Any, n: int, sample_domain: Any, answered: Any, seed: int
) -> np.ndarray:
    count = settings.whole_number("n", n, MOST_ANSWERS)
    matrix, name = batch_of(model, X, sample_domain)
    n_rows, result = matrix.shape[0], model.result(model.route(name))
    taken = np.array(list(answered))
    if len(taken) and (
        taken.dtype.kind not in "iu" or not 0 <= taken.min() <= taken.max() < n_rows
    ):
        raise InputError(f"answered holds positions of rows, from 0 to {n_rows - 1:,}.")
    if len(result.answered):
        mask = answer_of(model, matrix, name) >= 0
        (used,) = compute(mask.nonzero()[0])
        taken = np.append(taken, used[:MOST_ANSWERS])
    taken = taken.astype(np.intp)
    most = max(sample_rows(sampled_row_cells(model.schema, matrix.values)), count + len(taken))
    rows = np.union1d(sample_places(n_rows, most, seed), taken)
    _, x = _rows_at(model, matrix, rows, name)
    is_whole = np.isfinite(x).all(axis=1)
    rows, x = rows[is_whole], x[is_whole].astype(np.float32)
    if len(rows) == 0:
        raise InputError("Every row that was sampled lacks a value, so none can be suggested.")
    is_taken = np.isin(rows, taken) | np.isin(row_keys(x), result.answered)
    return rows[
        choose_rows(
            result, x, is_taken, count, classify=model.outputs.classes is not None, seed=seed
        )
    ]


def batch_of(model: FittedModel, X: Any, sample_domain: Any) -> tuple[Matrix, Any]:
    """The rows with the fit's columns, and the one id that they all have, or None."""
    matrix = matrix_for(model, X, sample_domain)
    matrix = replace(matrix, values=known_lengths(matrix.values))
    is_named = sample_domain is not None and model.takes_domains
    ids = as_ids(sample_domain, matrix.shape[0]) if is_named else None
    if not getattr(ids, "shape", ()):
        return matrix, ids
    found = count_values(ids)
    if len(found) != 1 or found.total() < matrix.shape[0]:
        raise InputError(
            f"This takes one domain at a time, but sample_domain has {len(found)} ids, and "
            f"{matrix.shape[0] - found.total():,} rows with none. Give each domain's rows apart."
        )
    return matrix, next(iter(found))


def _rows_at(
    model: FittedModel, batch: Matrix, rows: np.ndarray, domain_id: Any
) -> tuple[Any, np.ndarray]:
    """The sorted ``rows`` of the batch in memory: as given, and encoded as a prediction sees them.

    An encoded row that ``missing="drop"`` leaves out is NaN.
    """
    raw = take(batch.values, rows, as_sparse_rows=bool(model.schema.reduction))
    raw = blanked(raw, model.result(model.route(domain_id)).absent)
    if model.schema.missing == "error":  # here, so that the error counts the batch's own rows
        first = int(finite_rows(raw).argmin())
        require_finite(raw[[first]], "X", rows[first], model.schema.titles)
    return raw, map_rows(model, lambda x, routes: x, replace(batch, values=raw), domain_id)
