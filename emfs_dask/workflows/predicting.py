"""Applying a fitted model to files and row stores, a bounded batch at a time."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from distributed import Client, Future, KilledWorker

from emfs_dask.cluster.waiting import check_workers
from emfs_dask.data.ingest import fill_policy
from emfs_dask.data.predictions import PredictionWriter, Results, covering_names
from emfs_dask.data.readers import Batch, ReadOptions, label_text, read_batches
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.windows import WindowSettings, window_batches
from emfs_dask.data.windows.lazy import describe_counts
from emfs_dask.engine.progress import current_progress
from emfs_dask.engine.runner import Runner
from emfs_dask.errors import InputError
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.maps import MapTransformer
from emfs_dask.estimators.rowwise import matrix_for, was_answered
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.novelty import is_unknown
from emfs_dask.report.samples import count_unknown_categories
from emfs_dask.table.columns import Matrix
from emfs_dask.workflows.decoding import Decoder, OverTime
from emfs_dask.workflows.routing import Routing, filling_gaps, input_name
from emfs_dask.workflows.scoring import RunningScore, warn_if_one_class
from emfs_dask.workflows.targets import (
    holds_recordings,
    other_columns,
    refuse_window_options,
    stored_info,
)

_MOST_BATCHES_IN_FLIGHT = 16


class _Wanted(NamedTuple):
    """What to write beside each prediction."""

    probabilities: bool = False
    coverage: float | None = None
    unknown: bool = False
    values: bool = False
    """Whether to give `FittedModel.values` as the probabilities, in a regression too."""


def predict_files(
    estimator: Estimator | MapTransformer,
    path: str,
    output: str | None,
    options: ReadOptions,
    *,
    windows: WindowSettings | None = None,
    target_name: str | None = None,
    group: str | None = None,
    with_probabilities: bool = False,
    coverage: float | None = None,
    with_unknown: bool = False,
    over_time: OverTime | None = None,
    client: Client | None = None,
) -> dict[str, Any]:
    """Write a prediction for each row, or each window, and return counts and the task's metrics."""
    if not isinstance(estimator, Estimator):
        raise InputError(f"A {type(estimator).__name__} makes no predictions.")
    classes = estimator.model_.outputs.classes
    if with_probabilities and classes is None:
        raise InputError("A regression gives no probabilities. Leave out --probabilities.")
    task = "regression" if classes is None else "classification"
    if options.task not in (None, task):
        raise InputError(f"This model was fitted for {task}. Leave out --task {options.task}.")
    options = replace(options, missing=options.missing or fill_policy(stored_info(path, options)))
    model = filling_gaps(estimator, options.missing).model_
    router = BatchRouter(model, group or input_name(path), target_name)
    progress = current_progress()
    progress.start("Predicting")
    score = RunningScore(classes)
    unknown: Counter[str] = Counter()
    n_unknown, about_time = 0, {}
    inputs = [path, *outside_paths(options)]
    inputs += windows.outside_paths(options.storage_options) if windows else []
    decoder = None
    if over_time and over_time != OverTime():
        decoder = Decoder(model, over_time, path, options, windows, with_probabilities)
        options, windows = decoder.options, decoder.windows
    wanted = _Wanted(with_probabilities, coverage, with_unknown, decoder is not None)

    def predicted() -> Iterator[tuple[Batch, Results, np.ndarray]]:
        """Each batch with its results, and a mask of the rows whose labels the fit used."""
        nonlocal n_unknown
        batches = map(router.route, model_inputs(model, path, options, windows))
        for batch, targets, found in _predict_in_order(model, batches, wanted, client):
            n_unknown += int(np.sum(found.further.get("unknown", 0)))
            seen = np.zeros(len(found.predictions), dtype=bool)
            if batch.labels is not None and len(seen) and len(model.answered):
                seen = was_answered(replace(model, adapts=False), batch.matrix, targets)
            if batch.matrix.categories and len(seen):
                lenient = replace(model, adapts=False)
                unknown.update(count_unknown_categories(lenient, batch.matrix, targets))
            yield batch, found, seen
            progress.advance()

    open_writer = partial(
        PredictionWriter, classes=classes, inputs=inputs, storage_options=options.storage_options
    )
    with open_writer(output) as writer:
        if decoder:
            about_time = decoder.write(predicted(), writer, open_writer, output, score)
        for batch, found, seen in () if decoder else predicted():
            writer.write_rows(batch.kept, *found, dropped=batch.dropped)
            score.add(batch.labels, found.predictions, seen)
    router.routing.warn_of_unknown(router.group_sizes)
    if classes is not None:
        warn_if_one_class(score.predicted_rows)
    counts: dict[str, Any] = {"rows": writer.n_rows, "dropped_rows": writer.n_dropped}
    counts |= {"unknown_rows": n_unknown} if with_unknown else {}
    counts |= score.result() | about_time | {"unknown_categories": dict(unknown)}
    return counts | router.result()


class BatchRouter:
    """Finds the targets of each batch's rows, and counts them."""

    def __init__(self, model: FittedModel, default_group: str, target_name: str | None) -> None:
        self.routing = Routing(model, default_group, target_name)
        self.group_sizes: Counter[str] = Counter()
        self.default_group, self._known = default_group, model.targets_

    def route(self, batch: Batch) -> tuple[Batch, np.ndarray]:
        """The batch, and the domain of each row."""
        domains = getattr(batch, "where", {}).get("domain", batch.domains)
        codes, distinct = np.full(batch.x.shape[0], -1), []
        if domains is not None:
            codes, distinct = pd.factorize(np.asarray(domains, dtype=object))
        groups = [self.default_group, *map(label_text, distinct)]
        for group, n_rows in zip(groups, np.bincount(codes + 1).tolist(), strict=False):
            self.group_sizes.update({group: n_rows} if n_rows else {})
        return batch, np.array([self.routing.target_of(g) for g in groups], dtype=object)[codes + 1]

    def result(self) -> dict[str, Any]:
        rows: Counter[Any] = Counter()
        for group, n_rows in self.group_sizes.items():
            rows[self.routing.target_of(group)] += n_rows
        entries = ({"name": t, "rows": n, "known": t in self._known} for t, n in rows.items())
        return {"targets": list(entries)}


def model_inputs(
    model: FittedModel, path: str, options: ReadOptions, windows: WindowSettings | None
) -> Iterator[Batch]:
    recipe = model.input_recipe
    if holds_recordings(path, options, recipe):
        for cut in window_batches(recipe["windows"], path, options, windows):
            yield cut
        for line in describe_counts(cut.counts):
            current_progress().note(line)
        return
    refuse_window_options(windows)
    if not (reader := recipe.get("reader") or {}):
        options = _for_python_model(model, options)
    options = options.for_target(reader | other_columns(model), label=options.label)
    if model.takes_domains:
        options = replace(options, domain=options.domain or reader.get("domain"))
    columns = model.schema.names or model.schema.n_columns
    yield from read_batches(path, options, columns=columns)


def _for_python_model(model: FittedModel, options: ReadOptions) -> ReadOptions:
    """A model that was fitted in Python has no recipe, so its settings say how to read."""
    schema, missing = model.schema, options.missing or model.schema.missing
    return replace(
        options,
        categorical=tuple(
            schema.names[c] if schema.names else str(c + 1) for c in schema.categories
        ),
        task="regression" if model.outputs.classes is None else None,
        missing=missing,
    )


def _predict_in_order(
    model: FittedModel,
    batches: Iterable[tuple[Batch, np.ndarray]],
    wanted: _Wanted,
    client: Client | None,
) -> Iterator[tuple[Batch, np.ndarray, Results]]:
    """Each batch with its rows' targets and results. What a worker loses is predicted here."""
    if client is None:
        for batch, targets in batches:
            yield batch, targets, _predict(model, batch.matrix, targets, wanted)
        return
    runner = Runner(client, check=check_workers(client, []))
    waiting: deque[tuple[Batch, np.ndarray, Future]] = deque()
    shared: list[Future] = []

    def submit(batch: Batch, targets: np.ndarray) -> Future:
        if not shared or shared[0].status != "finished":
            shared[:] = runner.send([model])
        rows = runner.send([batch.matrix, targets])
        return client.submit(_predict, *shared, *rows, wanted, pure=False)

    def collect() -> tuple[Batch, np.ndarray, Any]:
        batch, targets, future = waiting.popleft()
        try:
            return batch, targets, runner.wait(future)
        except (CancelledError, KilledWorker):
            return batch, targets, _predict(model, batch.matrix, targets, wanted)

    for routed in batches:
        waiting.append((*routed, runner.retry("Predicting", partial(submit, *routed))))
        if len(waiting) >= _MOST_BATCHES_IN_FLIGHT:
            yield collect()
    while waiting:
        yield collect()


def _predict(model: FittedModel, x: Matrix, targets: np.ndarray, wanted: _Wanted) -> Results:
    """Any domain is taken, since the command warns of the unknown ones."""
    fitted = replace(model, adapts=False)
    classes = fitted.outputs.classes
    values = matrix_for(fitted, x, targets).values if x.shape[0] else x.values  # all dropped
    on_rows = partial(fitted.apply, x=values, ids=targets)
    probabilities = on_rows(fitted.values) if wanted.probabilities or wanted.values else None
    if probabilities is not None and wanted.values:
        predicted = fitted.outputs.choose(probabilities)
    else:
        predicted = fitted.outputs.predictions(on_rows(fitted.best))
    further: dict[str, np.ndarray] = {}
    if wanted.coverage is not None:
        shape = (len(predicted), fitted.outputs.count, 2 if classes is None else 1)
        found = np.zeros(shape, dtype=float if classes is None else bool)
        if len(found):  # no rows are of no target, and so need no calibration
            found = on_rows(partial(fitted.covering, wanted.coverage)).reshape(shape)
        for names, own in zip(
            covering_names(fitted.outputs), found.transpose(1, 2, 0), strict=True
        ):
            further |= dict(zip(names, own, strict=True))
    if wanted.unknown:
        novelty = on_rows(fitted.novelties)
        further |= {"novelty": novelty, "unknown": is_unknown(novelty)}
    return Results(predicted, probabilities, further)
