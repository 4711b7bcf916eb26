"""Questions for a person: the rows that teach most, or random ones for an audit.

It works on a snapshot of the run, so it needs neither the run's lock nor a right to write.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emfs_dask.data.answers import MOST_ANSWERS, is_unanswered, question_table
from emfs_dask.data.predictions import PredictionWriter, output_names
from emfs_dask.data.readers import ReadOptions, label_text
from emfs_dask.data.windows import WindowSettings
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.checking import suggest_rows
from emfs_dask.estimators.rowwise import was_answered
from emfs_dask.model.fitted import FittedModel
from emfs_dask.storage.location import Location
from emfs_dask.storage.upgrade import Tree
from emfs_dask.table.columns import Matrix
from emfs_dask.workflows.adapting import (
    adapt_with_answers,
    gather_answers,
    require_adaptable,
    require_source,
)
from emfs_dask.workflows.answering import (
    AnswerFiles,
    answered_rows,
    classes_of,
    learnt_from,
    row_keys,
)
from emfs_dask.workflows.display import Display
from emfs_dask.workflows.routing import Routing
from emfs_dask.workflows.runs import Snapshot
from emfs_dask.workflows.sequences import StoredRecordings
from emfs_dask.workflows.targets import TargetRows


@dataclass(frozen=True)
class Questions:
    """``n_rows`` is for each target. ``seed`` decides an audit's rows."""

    n_rows: int
    audit: bool
    seed: int


def ask(
    run: str,
    data: str | None,
    output: str,
    options: ReadOptions,
    questions: Questions,
    *,
    target_name: str | None,
    answers: AnswerFiles,
    windows: WindowSettings,
    display: Display,
) -> dict[str, Any]:
    """Write the file to fill in, and return what it holds as JSON values. The run is only read."""
    location = Location.parse(run, options.storage_options)
    origin = Snapshot.read(location)
    model, record = origin.model, origin.record
    outputs = [] if classes_of(model) else output_names(model.model_)
    if not questions.audit and not require_adaptable(model, location)._source:
        warnings.warn(
            f"{location} holds no source rows, so `emfs adapt` cannot use the answers. "
            "Give them to its run if it has one, or else to `emfs fit --answers`.",
            stacklevel=1,
        )
    given = origin.choose_input(data, options, windows)
    typed = answers.read_for(model, options)
    writer = PredictionWriter(output, inputs=[given.path], storage_options=options.storage_options)
    _refuse_filled_in(output, options)
    with given.read_temporarily(model, display) as rows, display.stages():
        routing = Routing(model.model_, rows.default_group, target_name)
        rows = rows.with_targets(routing.targets_of(rows.group_sizes))
        if questions.n_rows * len(rows.sizes) > MOST_ANSWERS:
            raise InputError(
                f"{questions.n_rows:,} rows of {len(rows.sizes):,} target(s) are more than the "
                f"{MOST_ANSWERS:,} that a file of answers may hold. Lower -n."
            )
        if typed and not questions.audit:
            adaptable = require_source(origin)
            used, _ = gather_answers(typed, record, rows)
            model = adapt_with_answers(adaptable, rows, used)
        else:
            used = answered_rows(typed, rows)
            routing.warn_of_unknown(rows.group_sizes)
        current_progress().start("Choosing rows")
        known = np.array([one.position for one in used], dtype=np.int64)
        chosen = dict(_choose(model, rows, questions, known, record.answers))
        if not len(positions := np.concatenate(list(chosen.values()))):
            raise InputError(f"Every row of {rows.title} has an answer already.")
        keys = row_keys(rows, positions, audit=questions.audit)
        numbers, about = rows.row_numbers(positions).tolist(), rows.describe(positions)
        table = question_table(numbers, about, keys, len(outputs))
    _refuse_filled_in(output, options)  # it may have been saved in the meantime
    with writer:
        writer.write_table(table)
    classes = classes_of(model)  # the answers may have added some
    return {
        "file": output if output == "-" else str(Location.parse(output)),
        "audit": questions.audit,
        "rows": len(positions),
        "targets": [{"name": name, "rows": len(own)} for name, own in chosen.items()],
        "classes": classes and list(map(label_text, classes)),
        "outputs": outputs or None,
    }


def _choose(
    model: Estimator,
    rows: TargetRows,
    questions: Questions,
    known: np.ndarray,
    recorded: Sequence[Tree],
) -> Iterator[tuple[Any, np.ndarray]]:
    """Each target's positions: the most useful first, or an audit's in the order of the draw.

    Any first part of an audit's lines is then a random sample too.
    """
    rng = np.random.default_rng([questions.seed, 1])
    enough = questions.n_rows + len(known) + len(recorded)
    for name, positions, x in rows.samples(seed=questions.seed, at_least=enough):
        own = model.model_.only(name)
        is_open = ~(np.isin(positions, known) | was_answered(own, x))
        if questions.audit:
            is_open &= ~learnt_from(recorded, rows, positions)
        n_rows = min(questions.n_rows, int(is_open.sum()))
        if questions.audit or not n_rows:
            yield name, rng.permutation(positions[is_open])[:n_rows]
            continue
        times = _times(rows, positions, rows.sizes[name], n_rows + int((~is_open).sum()))
        yield name, positions[_spread(own, x, is_open, times, n_rows, questions.seed)]


def _times(
    rows: TargetRows, positions: np.ndarray, n_windows: int, n_answers: int
) -> np.ndarray | None:
    """When each window starts, in units of the least time between two answers. None for a table.

    That time is a third of what even spacing would give, and at least a window's length.
    """
    if not StoredRecordings.of(rows.origin):
        return None
    recipe = rows.origin.info["windows"]
    least = max(recipe["length"], n_windows * recipe["step"] / (3 * n_answers))
    recordings, starts = rows.timing_at(positions)
    starts = (starts - starts.min()) / least * (1 + 1e-6)
    return starts + np.unique(recordings, return_inverse=True)[1] * (starts.max() + 2)


def _spread(
    model: FittedModel, x: Matrix, is_open: np.ndarray, times: np.ndarray | None, n: int, seed: int
) -> np.ndarray:
    """`suggest_rows`, again and again for those that come too soon after or before another.

    Neighbours in time share a posture, a fit of the sensor and their noise, so they teach less.
    """

    def suggested(is_candidate: np.ndarray) -> list[int]:
        among = np.union1d(np.flatnonzero(is_candidate), chosen).astype(np.intp)
        rows, taken = replace(x, values=x.values[among]), np.searchsorted(among, chosen)
        return among[suggest_rows(model, rows, n - len(chosen), None, taken, seed)].tolist()

    chosen: list[int] = []
    if times is not None:
        is_far = is_open.copy()
        for time in times[~is_open]:
            is_far &= np.abs(times - time) >= 1
        while len(chosen) < n and is_far.any() and (found := suggested(is_far)):
            for row in found:
                if is_far[row]:
                    chosen.append(row)
                    is_far &= np.abs(times - times[row]) >= 1
    return np.array(chosen + (suggested(is_open) if len(chosen) < n else []), dtype=np.intp)


def _refuse_filled_in(output: str, options: ReadOptions) -> None:
    location = Location.parse(output, options.storage_options)
    if output == "-" or not location.exists():
        return
    with location.errors("read"):
        filesystem, path = location.filesystem()
        has_content = filesystem.size(path)
    if has_content and not is_unanswered(output, options):
        raise InputError(
            f"{location} holds answers or other content, which is never overwritten. Name a new "
            "file with -o."
        )
