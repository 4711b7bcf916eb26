"""Finding the rows that answers are about: those of a file, and those that a run remembers."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from emfs_dask.data.answers import Answer, as_label, make_key, read_answers, with_classes
from emfs_dask.data.cells import listing
from emfs_dask.data.predictions import numbered
from emfs_dask.data.readers import ReadOptions, label_text, match_labels
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.estimators.answers import MOST_ANSWERS, within_limit
from emfs_dask.estimators.base import Estimator
from emfs_dask.model.rows import finite_rows
from emfs_dask.storage.upgrade import Tree
from emfs_dask.table.arrays import as_dense
from emfs_dask.table.columns import Coded, Matrix
from emfs_dask.workflows.targets import TargetRows, read_at

_KEY_DIGITS, _RECORDED_DIGITS = 10, 24


@dataclass(frozen=True)
class AnswerFiles:
    """What ``--answers``, ``--new-class`` and ``--use-labels`` gave."""

    paths: Sequence[str] = ()
    new_classes: Sequence[str] = ()
    use_labels: bool = False

    def read(self, options: ReadOptions, *, regression: bool) -> list[Answer]:
        """The lines as they were typed. It is quick, so a faulty file stops a command early."""
        if self.new_classes and regression:
            raise InputError("A regression has no classes. Leave out --new-class.")
        if self.new_classes and not (self.paths or self.use_labels):
            raise InputError("--new-class needs --answers, with some rows of that class.")
        answers = read_answers(self.paths, options, regression=regression)
        if self.paths and all(answer.label is None for answer in answers):
            raise InputError(
                f"{listing(self.paths)} has no answer yet. Fill in the column 'label', and save it."
            )
        return answers

    def read_for(self, model: Estimator, options: ReadOptions) -> list[Answer]:
        """The lines, with labels as a fitted model has them."""
        classes, count = classes_of(model), model.model_.outputs.count
        return self.as_labels(self.read(options, regression=classes is None), classes, count)

    def as_labels(
        self, answers: list[Answer], classes: Sequence[Any] | None, n_outputs: int
    ) -> list[Answer]:
        """Each label as one of the classes, or a new one. A regression has None for classes."""
        if classes is None:
            for answer in answers:
                if answer.label is not None and np.size(answer.label) != n_outputs:
                    raise InputError(
                        f"{answer.where} has {np.size(answer.label)} output(s), but the model has "
                        f"{n_outputs}, whose answers go in {listing(numbered('label', n_outputs))}."
                    )
            return answers
        known = list(classes)
        for name in match_labels(self.new_classes, known):
            if name not in known:
                known.append(_typed_like(name, classes))
        return list(with_classes(answers, known, "If it is a new one, give --new-class NAME."))


@dataclass(frozen=True)
class Located:
    """An answer, with the position of its row in a store and that row's target."""

    answer: Answer
    position: int
    target: Any


def classes_of(model: Estimator) -> list[Any] | None:
    """None for a regression."""
    return list(model.classes_.tolist()) if is_classifier(model) else None


def row_keys(rows: TargetRows, positions: np.ndarray, *, audit: bool) -> list[str]:
    """A key holds the row's number and a digest of its features, so it fits no other data.

    An audit is random only among the rows that it was drawn from, so its keys cover their number.
    """
    distinct, places = np.unique(positions, return_inverse=True)
    numbers, targets = rows.row_numbers(distinct), read_at(rows.column, distinct)
    contexts = [str(rows.sizes[target]) for target in targets] if audit else None
    digests = _digests(rows.matrix_at(distinct), contexts)
    keys = [
        make_key(int(n), digest, audit=audit) for n, digest in zip(numbers, digests, strict=True)
    ]
    return [keys[place] for place in places]


def _digests(matrix: Matrix, contexts: Sequence[str] | None = None) -> Iterator[str]:
    """Of each row's features, whatever the file's format."""
    is_numeric = np.isin(np.arange(matrix.shape[1]), list(matrix.categories), invert=True)
    for i, row in enumerate(map(as_dense, matrix.values)):
        texts = [own[int(row[c])] if row[c] >= 0 else "" for c, own in matrix.categories.items()]
        context = "\0".join([*texts, contexts[i] if contexts else ""])
        numeric = np.nan_to_num(row[is_numeric].astype("<f4"), posinf=0) + np.float32(0)
        yield hashlib.sha256(numeric.tobytes() + context.encode()).hexdigest()


def locate(answers: Sequence[Answer], rows: TargetRows) -> list[Located]:
    """Those of the answers that are about these rows."""
    if not answers:
        return []
    positions = rows.positions_of(np.array([answer.row for answer in answers], dtype=np.int64))
    is_audit = np.array([answer.is_audit for answer in answers])
    fits = positions >= 0
    for audit in (False, True):
        if len(own := np.flatnonzero((positions >= 0) & (is_audit == audit)).tolist()):
            keys = row_keys(rows, positions[own], audit=audit)
            fits[own] = [answers[i].key in (None, key) for i, key in zip(own, keys, strict=True)]
    found = np.flatnonzero(fits).tolist()
    targets = read_at(rows.column, positions[found])
    return [Located(answers[i], int(positions[i]), t) for i, t in zip(found, targets, strict=True)]


def require_located(answers: Iterable[Answer], found: Iterable[Located], data: str) -> None:
    """Refuse answers that are about none of the rows."""
    located = {one.answer for one in found}
    given = [answer for answer in answers if answer.label is not None]
    if lost := [answer for answer in given if answer not in located]:
        first = lost[0]
        problem = "is not among the usable rows of" if first.key is None else "is not that row of"
        raise InputError(
            f"{first.where}: row {first.row:,} {problem} {data}. {len(lost):,} of the "
            f"{len(given):,} answers are for other data. Give the data that `emfs ask` was given, "
            "in the same order and read with the same options."
        )
    if keyless := [answer for answer in given if answer.key is None]:
        warnings.warn(
            f"{keyless[0].where}: without the column 'key', nothing shows that these answers are "
            f"about {data}. Their rows count from 1, without the header.",
            AdaptationWarning,
            stacklevel=1,
        )


def one_for_each_row(found: Iterable[Located]) -> list[Located]:
    """The answered rows in order. A row that is listed twice must have one label."""
    by_position: dict[int, Located] = {}
    for one in found:
        if one.answer.label is not None:
            first = by_position.setdefault(one.position, one).answer
            if first.label != one.answer.label:
                raise InputError(
                    f"{one.answer.where}: row {first.row:,} is {label_text(one.answer.label)!r} "
                    f"here, but {label_text(first.label)!r} in {first.where}. Keep one of them."
                )
    return [by_position[position] for position in sorted(by_position)]


def answered_rows(answers: Sequence[Answer], rows: TargetRows) -> list[Located]:
    """The answered rows, all of which must be among ``rows``. Each gets the key of a chosen row."""
    found = locate(answers, rows)
    require_located(answers, found, rows.title)
    if not (found := one_for_each_row(found)):
        return []
    keys = row_keys(rows, np.array([one.position for one in found]), audit=False)
    return [replace(f, answer=replace(f.answer, key=k)) for f, k in zip(found, keys, strict=True)]


def labels_as_answers(
    files: AnswerFiles, rows: TargetRows, model: Estimator, n_typed: int
) -> list[Located]:
    """The input's own labels, or a sample of each target's that leaves room for typed answers."""
    labels, most = rows.store.labels, max(1, MOST_ANSWERS - n_typed)
    places = targets = codes = np.zeros(0, dtype=np.int64)
    n_labels = n_partial = 0
    for some in rows.store.slices() if labels is not None else ():
        assert labels is not None
        if isinstance(labels, Coded):
            own = labels.codes[some]
        else:
            has_value = np.isfinite(np.column_stack([labels[some]]))
            own = has_value.all(axis=1) - 1
            n_partial += int((has_value.any(axis=1) & (own < 0)).sum())
        new = np.flatnonzero(own >= 0)
        places, codes = np.r_[places, some.start + new], np.r_[codes, own[new]]
        targets, n_labels = np.r_[targets, rows.column.codes[some][new]], n_labels + len(new)
        kept = within_limit(places, targets, codes if len(codes) else None, most)
        places, targets, codes = places[kept], targets[kept], codes[kept]
    if not n_labels:
        raise InputError(
            f"--use-labels finds no label in {rows.title}. Name their column with --label, or for "
            "recordings give --intervals."
        )
    drawn = f"{len(places):,} drawn at random from " if len(places) < n_labels else ""
    current_progress().note(f"Using {drawn}the {n_labels:,} labels of {rows.title}.")
    if n_partial:
        current_progress().note(f"warning: {n_partial:,} row(s) lack an output, and are not used.")
    numbers, keys = rows.row_numbers(places).tolist(), row_keys(rows, places, audit=False)
    answers = [
        Answer(number, key, as_label(label), f"{rows.title}, row {number:,}")
        for number, key, label in zip(numbers, keys, read_at(labels, places).tolist(), strict=True)
    ]
    answers = files.as_labels(answers, classes_of(model), model.model_.outputs.count)
    found = zip(answers, places.tolist(), targets, strict=True)
    return [Located(a, at, rows.column.values[t]) for a, at, t in found if a.label is not None]


def note_answers(typed: Sequence[Answer], used: Sequence[Located]) -> None:
    """Say what a fit takes from the files."""
    if not typed:
        return
    note = current_progress().note
    n_empty = len({answer.row for answer in typed}) - len(used)
    note(f"Using {len(used):,} answer(s)." + f" {n_empty:,} row(s) have none." * (n_empty > 0))
    if n_audited := len({a.row for a in typed if a.is_audit and a.label is not None}):
        note(
            f"warning: {n_audited:,} of the answers are an audit's. The model learns from them, so "
            "they can no longer give its accuracy. Draw another with `emfs ask --audit`."
        )


def label_arguments(found: Sequence[Located], classes: Sequence[Any] | None) -> dict[str, Any]:
    """The ``y_target`` and ``new_classes`` of a fit."""
    labels = {one.position: one.answer.label for one in found}
    new = [] if classes is None else [c for c in dict.fromkeys(labels.values()) if c not in classes]
    return ({"y_target": labels} if labels else {}) | ({"new_classes": new} if new else {})


def shares_by_class(shares: Mapping[str, float], classes: Sequence[Any]) -> dict[Any, float]:
    """The shares' classes were typed as text, but a file's classes may be numbers."""
    return dict(zip(match_labels(shares, classes), shares.values(), strict=True))


def _typed_like(name: str, classes: Sequence[Any]) -> Any:
    """A model's classes are all of one type."""
    if all(isinstance(known, str) for known in classes):
        return name
    try:
        return int(name)
    except ValueError:
        raise InputError(
            f"The classes are whole numbers, so --new-class must be one too, not {name!r}."
        ) from None


# The answers in a run's record. None is ever deleted: its ``state`` says whether it is "used",
# "waiting" for its row to be in the target again, or "replaced".


def _recalled(entry: Tree, where: str = "") -> Answer:
    return Answer(entry["row"], entry["key"], as_label(entry["label"]), where)


def in_force(recorded: Iterable[Tree]) -> list[Tree]:
    return [entry for entry in recorded if entry["state"] != "replaced"]


def with_replaced(answers: Sequence[Tree], earlier: Iterable[Tree]) -> list[Tree]:
    """``answers``, after whichever of the ``earlier`` ones they do not repeat."""

    def content(entry: Tree) -> tuple[Any, ...]:
        return entry["target"], entry["key"], as_label(entry["label"])

    others = {content(own): own for own in earlier}
    for own in answers:
        others.pop(content(own), None)
    return [*(own | {"state": "replaced"} for own in others.values()), *answers]


def as_recorded(used: Sequence[Located], rows: TargetRows) -> list[Tree]:
    used = sorted(used, key=lambda one: one.position)
    if not used:
        return []
    positions = np.array([one.position for one in used])
    numbers, digests = rows.row_numbers(positions).tolist(), _digests(rows.matrix_at(positions))
    return [
        {
            "target": one.target,
            "row": row,
            "key": make_key(row, digest, audit=False),
            "label": one.answer.label,
            "digest": digest[:_RECORDED_DIGITS],
            "state": "used",
        }
        for one, row, digest in zip(used, numbers, digests, strict=True)
    ]


def merge_answers(
    recorded: Sequence[Tree], new: Sequence[Located], rows: TargetRows
) -> tuple[list[Located], list[Tree]]:
    """The answers to adapt to ``rows`` with, and all that the record then holds.

    An earlier answer counts wherever its row now is, unless a new one is about the same row.
    """
    found = _follow(recorded, rows)
    # Where two targets had answers about a row, as after pooling, the row's own target's counts.
    order = sorted(found, key=lambda i: recorded[i]["target"] == found[i].target)
    used = {one.position: one for one in [*map(found.__getitem__, order), *new]}
    kept, replaced, n_waiting = [], [], 0
    for i, entry in enumerate(recorded):
        if entry["state"] == "replaced":
            replaced.append(entry)
        elif entry["target"] not in rows.sizes:
            kept.append(entry)
        elif i not in found:
            kept.append(entry | {"state": "waiting"})
            n_waiting += 1
        elif used[found[i].position].answer.label != as_label(entry["label"]):
            replaced.append(entry)
    note = current_progress().note
    if len(used) > len(new):
        note(f"Using {len(used) - len(new):,} earlier answer(s) about these rows.")
    if n_waiting:
        note(
            f"warning: {n_waiting:,} earlier answer(s) are about rows that are not among these. "
            "The run keeps them, and they count again whenever their rows are."
        )
    answers = list(used.values())
    return answers, with_replaced(kept + as_recorded(answers, rows), replaced)


def learnt_from(recorded: Sequence[Tree], rows: TargetRows, positions: np.ndarray) -> np.ndarray:
    """A mask of the rows that have an answer in the record, or are windows that overlap one."""
    answers = [_recalled(own) for own in in_force(recorded)]
    taught = np.array([one.position for one in locate(answers, rows)], dtype=np.int64)
    found = np.isin(positions, taught)
    if len(taught) and "first_row" in rows.origin.numbers:
        ours, theirs = (
            rows.describe(own)
            .reindex(columns=["recording", "start", "end"])
            .fillna({"recording": 0})
            for own in (positions, taught)
        )
        for recording, start, end in theirs.itertuples(index=False):
            overlaps = (ours["start"] < end) & (ours["end"] > start)
            found |= (overlaps & (ours["recording"] == recording)).to_numpy()
    return found


def _follow(recorded: Sequence[Tree], rows: TargetRows) -> dict[int, Located]:
    """By its place in the record, each answer whose row is where it was, or has moved."""
    answers = {i: _recalled(e, str(i)) for i, e in enumerate(recorded) if e["state"] != "replaced"}
    found = {int(one.answer.where): one for one in locate(list(answers.values()), rows)}
    missing = {i for i in answers.keys() - found.keys() if recorded[i]["target"] in rows.sizes}
    # Only within its own target: another's row may have the same features and another label.
    wanted: dict[tuple[Any, str], list[int]] = {}
    for i in sorted(missing):
        target, digest = recorded[i]["target"], recorded[i]["digest"]
        wanted.setdefault((target, digest[:_KEY_DIGITS]), []).append(i)
    taken = {one.position for i, one in found.items() if recorded[i]["target"] == one.target}
    for some in rows.store.slices():
        if not missing:
            break
        matrix = replace(rows.store.matrix, values=rows.store.x[some])
        stored = zip(rows.column[some].tolist(), _digests(matrix), strict=True)
        for position, (target, digest) in enumerate(stored, some.start):
            for i in wanted.get((target, digest[:_KEY_DIGITS]), ()):
                is_free = i in missing and position not in taken
                if is_free and digest.startswith(recorded[i]["digest"]):
                    found[i] = Located(answers[i], position, target)
                    missing.remove(i)
                    taken.add(position)
    for target in {recorded[i]["target"] for i in missing}:
        own = {i: answer for i, answer in answers.items() if recorded[i]["target"] == target}
        found |= _at_gaps(own, found, rows, target)
    return found


def _at_gaps(
    answers: Mapping[int, Answer], found: Mapping[int, Located], rows: TargetRows, target: Any
) -> dict[int, Located]:
    """A target's other answers, if each one's row has a gap and the found ones have not moved.

    Such a row had a value there when it was answered, such as the mean that a stored row holds.
    """
    numbers = np.array([answer.row for answer in answers.values()], dtype=np.int64)
    places = dict(zip(answers, rows.positions_of(numbers).tolist(), strict=True))
    held = {found[i].position for i in answers if i in found}
    lost = {i: place for i, place in places.items() if i not in found and place >= 0}
    if not held or not lost or held != {places[i] for i in answers if i in found}:
        return {}
    positions = np.unique([*lost.values()])
    is_other = read_at(rows.column, positions) != target
    if (finite_rows(rows.matrix_at(positions).values) | is_other).any():
        return {}
    return {i: Located(answers[i], at, target) for i, at in lost.items() if at not in held}
