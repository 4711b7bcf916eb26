"""From input files to a run's folder, with its model and its report."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client
from sklearn.base import is_classifier

from emfs_dask.cluster.options import ClusterOptions
from emfs_dask.cluster.resources import Resources
from emfs_dask.data.demo import demo_tables
from emfs_dask.data.ingest import ingest
from emfs_dask.data.predictions import PredictionWriter
from emfs_dask.data.readers import ReadOptions
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.readers.stored import INPUT_ROW
from emfs_dask.data.windows import WindowSettings
from emfs_dask.data.windows.api import write_windows
from emfs_dask.data.windows.recipe import needing_only
from emfs_dask.engine.plan import DataShape
from emfs_dask.engine.progress import current_progress
from emfs_dask.engine.runner import compute
from emfs_dask.errors import InputError
from emfs_dask.estimators.adapting import EMFSEstimator, can_adapt
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.emfs import EMFSClassifier
from emfs_dask.estimators.landmarks import LandmarkClassifier
from emfs_dask.estimators.persistence import contents
from emfs_dask.estimators.sequences import SourceSequences
from emfs_dask.model.base import steps
from emfs_dask.model.schema import FILLS
from emfs_dask.storage.rows import RowStore
from emfs_dask.storage.run import Record, Run
from emfs_dask.table.arrays import as_dask, rechunked
from emfs_dask.workflows.answering import (
    AnswerFiles,
    Located,
    answered_rows,
    as_recorded,
    label_arguments,
    merge_answers,
    note_answers,
    shares_by_class,
    with_replaced,
)
from emfs_dask.workflows.display import QUIET, Display
from emfs_dask.workflows.planning import (
    connect_unless_small,
    ordered_table,
    peek_shape,
    require_feasible,
    source_options,
)
from emfs_dask.workflows.refitting import Refit
from emfs_dask.workflows.reports import CUT_BY_LABEL, RunReport, report_fit
from emfs_dask.workflows.routing import as_typed, pools_when_adapting
from emfs_dask.workflows.runs import (
    Stake,
    free_name,
    hold_run,
    match_class_weight,
    recorded_name,
    source_classes,
    source_ids,
    source_labels,
    with_rows,
)
from emfs_dask.workflows.scoring import count_predictions, warn_if_one_class
from emfs_dask.workflows.sequences import (
    StoredRecordings,
    is_sparser,
    keeping,
    sequences_in_store,
    sequences_in_windows,
)
from emfs_dask.workflows.standards import Paired, read_standards
from emfs_dask.workflows.targets import (
    Naming,
    TargetInput,
    TargetRows,
    is_raw_source,
    left_for_target,
    other_columns,
)

_BLOCKS_AT_ONCE = 4


@dataclass(frozen=True)
class FinishedRun:
    workspace: Run
    model: Estimator
    source: RowStore
    target: TargetRows | None
    report: RunReport


class _Order(NamedTuple):
    """What the source says about time, and the ``columns`` that name a table's recordings."""

    sequences: SourceSequences | None
    columns: Sequence[str]


def run_emfs(
    model: EMFSEstimator,
    source_path: str,
    target_path: str | None,
    output: str,
    options: ReadOptions,
    *,
    target_label: str | None,
    target_domain: str | None,
    naming: Naming,
    answers: AnswerFiles,
    windows: WindowSettings,
    cluster: ClusterOptions,
    display: Display,
    with_report: bool,
    with_source: bool,
    may_lose: bool,
    keep_targets: bool = False,
    standards: Sequence[str] = (),
) -> FinishedRun:
    """The ``windows`` settings cut the source, or the target if the source is windows already."""
    _check_target_options(model, target_path, answers, naming != Naming() or bool(target_domain))
    if standards and not (target_path and can_adapt(model) and model.adapt):
        raise InputError(
            "--standards needs a target, and goes with neither --paper nor --no-adapt."
        )
    if keep_targets and (may_lose or not (can_adapt(model) and model.adapt)):
        raise InputError("--keep-targets goes with none of --replace, --paper and --no-adapt.")
    ordered_by, windows = ordered_table(source_path, options, windows)
    is_raw = is_raw_source(source_path, options, windows)
    for_source = source_options(source_path, options) if target_path and not is_raw else options
    for_source = keeping(for_source, ordered_by)
    shape = DataShape(1, 1) if is_raw else peek_shape(source_path, for_source)
    typed = answers.read(options, regression=not is_classifier(model))
    inputs = [source_path, target_path] if target_path else [source_path]
    with ExitStack() as stack:
        run = stack.enter_context(
            hold_run(output, options, [*inputs, *answers.paths, *standards], resumable=True)
        )
        stake = Stake.of(run, may_lose=may_lose)
        refit = Refit.of(stake, options) if keep_targets else None
        if refit and not options.columns:
            options = replace(
                options, columns=other_columns(refit.origin.model.model_).get("matching")
            )
        model.set_params(columns=options.columns or "same")
        if not refit:
            expected = [naming.name] if naming.name else stake.targets_in(target_path)
            stake.require_kept(expected if model.adapt else [], None if typed else [])
        client = stack.enter_context(connect_unless_small(cluster, inputs, options))
        require_feasible(model, shape, Resources.of(client))
        cutting = windows if is_raw else WindowSettings()
        source, order = _read_source(
            run, source_path, for_source, cutting, client, display, ordered_by
        )
        if shares := getattr(model, "target_shares", None):
            model.set_params(target_shares=shares_by_class(shares, source_classes(source) or []))
        if is_raw:
            options, windows = left_for_target(options, windows)
        target, used, record, paired = None, [], Record(), None
        if refit:
            refit = refit.reading(_input_recipe(source, None), client, display)
            record = refit.record
        if target_path:
            # Its labels, if it has any, are stored for scoring. The fit does not look at them.
            options = replace(options, label=target_label, domain=target_domain)
            group = None if may_lose else recorded_name(stake.record, run.location, target_path)
            group = group or (free_name(record, target_path) if refit else None)
            given = TargetInput(target_path, options, windows, group)
            recipe = _input_recipe(source, None)
            paired = read_standards(standards, options, recipe) if standards else None
            target = given.read_into(
                run, paired.allowed_in(recipe) if paired else recipe, client, display
            )
            name = (naming if can_adapt(model) else replace(naming, pool=True)).pooled_name(target)
            target = target.with_targets(pools_when_adapting(target.group_sizes, {}, name))
            n_outputs = math.prod(source_labels(source).shape[1:])
            typed = answers.as_labels(typed, source_classes(source), n_outputs)
            used = answered_rows(typed, target)
            if not refit:
                stake.require_kept(target.sizes, as_recorded(used, target))
        elif refit:
            given, target = refit.last
        with display.stages():
            note_answers(typed, used)
            if target:
                used, recorded = merge_answers(record.answers, used, target)
                record = with_rows(record, run, given, target, recorded)
            if target and target.store.info.get("cut_by") == "label":
                current_progress().note(f"warning: {CUT_BY_LABEL}")
            _fit(
                stake,
                model,
                source,
                order,
                target,
                used,
                record,
                with_source=with_source,
                refit=refit,
                paired=paired,
            )
            return _finish(run, output, model, source, target, inputs, with_report=with_report)


def run_demo(
    output: str, cluster: ClusterOptions, display: Display, *, may_lose: bool
) -> FinishedRun:
    options, model = ReadOptions(label="digit"), EMFSClassifier()
    with ExitStack() as stack:
        run = stack.enter_context(hold_run(output, options, resumable=True))
        files = [run.location / f"{name}.csv" for name in ("source", "target")]
        inputs, stake = [file.url for file in files], Stake.of(run, may_lose=may_lose)
        stake.require_kept(stake.targets_in(inputs[1]), [])
        stack.enter_context(connect_unless_small(cluster, [], options))
        for file, table in zip(files, demo_tables(), strict=True):
            file.write_bytes(table.to_csv(index=False).encode())
        source, order = _read_source(run, inputs[0], options, WindowSettings(), None, QUIET)
        given = TargetInput(inputs[1], ReadOptions())
        target = given.read_into(run, _input_recipe(source, None), None, QUIET)
        with display.stages():
            _fit(
                stake, model, source, order, target, [], with_rows(Record(), run, given, target, [])
            )
            return _finish(run, output, model, source, target, inputs, with_report=True)


def run_landmarks(
    model: LandmarkClassifier,
    path: str,
    output: str,
    options: ReadOptions,
    *,
    windows: WindowSettings,
    rows_file: str | None,
    cluster: ClusterOptions,
    display: Display,
    with_report: bool,
    may_lose: bool,
) -> FinishedRun:
    """If any of the ``windows`` settings is given, ``path`` holds raw recordings."""
    if options.columns not in (None, "same"):
        raise InputError("--columns is for `emfs fit`. Landmarks need the same columns everywhere.")
    ordered_by, windows = ordered_table(path, options, windows)
    options = keeping(options, ordered_by)
    shape = peek_shape(path, options) if windows == WindowSettings() else DataShape(1, 1)
    writer = None if rows_file is None else row_writer(rows_file, [path], options)
    with ExitStack() as stack:
        run = stack.enter_context(hold_run(output, options, [path], resumable=True))
        stake = Stake.of(run, may_lose=may_lose)
        stake.require_kept([], [])
        client = stack.enter_context(connect_unless_small(cluster, [path], options))
        require_feasible(model, shape, Resources.of(client))
        store, order = _read_source(run, path, options, windows, client, display, ordered_by)
        with display.stages():
            if "domain" not in store.categories:
                current_progress().note(
                    "warning: Without --domain all rows are one source, and none can be checked."
                )
            _fit(stake, model, store, order, None, [], Record())
            finished = _finish(run, output, model, store, None, [path], with_report=with_report)
            if writer:
                write_rows(writer, model, store)
    return finished


def _fit(
    stake: Stake,
    model: Estimator,
    source: RowStore,
    order: _Order,
    target: TargetRows | None,
    answers: Sequence[Located],
    record: Record,
    *,
    with_source: bool = False,
    refit: Refit | None = None,
    paired: Paired | None = None,
) -> None:
    """Fit with the run as the store, and commit the model with the way to read its input."""
    location = stake.run.location
    arguments: dict[str, Any] = {}
    if target:
        arguments = {"X_target": target.store.matrix, "target_domain": target.domain_argument}
        if model.adapt and can_adapt(model):
            arguments |= label_arguments(answers, source_classes(source))
            arguments["standards"] = paired and paired.tables
    model.set_params(store=location.url, storage_options=dict(location.options) or None)
    stores = [source, target.store] if target else [source]
    policies = [store.info["recipe"].get("missing") for store in stores]
    model.set_params(missing=next((p for p in FILLS if p in policies), policies[-1] or "error"))
    match_class_weight(model, source)
    model.fit(
        source.matrix,
        source_labels(source),
        sample_domain=source_ids(source),
        sample_weight=source.weights,
        groups=source.groups,
        **arguments,
    )
    if not (target and is_sparser(target.origin.info.get("windows"), source.info.get("windows"))):
        model._learn_smoothing(order.sequences, source_labels(source))
    model.input_recipe_ = _input_recipe(source, target)
    if order.columns:
        model.input_recipe_ |= {"recording": list(order.columns)}
    if refit:
        assert isinstance(model, EMFSEstimator)
        assert target is not None
        record = refit.restore_targets(model, record, target, answers)
    record = replace(record, answers=with_replaced(record.answers, stake.record.answers))
    stake.run.commit(record, model=contents(model, with_source=with_source))


def _finish(
    run: Run,
    output: str,
    model: Estimator,
    source: RowStore,
    target: TargetRows | None,
    inputs: Sequence[str],
    *,
    with_report: bool,
) -> FinishedRun:
    report = report_fit(run, as_typed(output), model, source, target, inputs, wanted=with_report)
    if target and is_classifier(model) and not model.adapt:  # a fit that saw the target has warned
        warn_if_one_class(count_predictions(model.model_, target.store, target.column))
    return FinishedRun(run, model, source, target, report)


def _input_recipe(source: RowStore, target: TargetRows | None) -> dict[str, Any]:
    """Later rows are like the target's: they have its domain column."""
    reader, windows = source.info["recipe"], source.info.get("windows")
    recipe: dict[str, Any] = {}
    if target:
        own = target.store.info["recipe"]
        if target.origin.info.get("windows"):
            windows = windows and target.origin.info["windows"]
        elif own.get("domain"):
            reader = reader | {"domain": own["domain"]}
        recipe = {"pooled": list(map(list, target.renamed.items()))}
    return {"reader": reader, "windows": windows and needing_only(windows, source.names), **recipe}


def _check_target_options(
    model: Estimator, target_path: str | None, answers: AnswerFiles, names_targets: bool
) -> None:
    if target_path is None and (answers.paths or names_targets):
        raise InputError(
            "--answers, --pool, --target-name and --target-domain are about a target. "
            "Give one after the source."
        )
    if answers.paths and not (can_adapt(model) and model.adapt):
        raise InputError("With --paper or --no-adapt, a fit takes no --answers.")


def _read_source(
    run: Run,
    path: str,
    options: ReadOptions,
    windows: WindowSettings,
    client: Client | None,
    display: Display,
    ordered_by: Sequence[str] = (),
) -> tuple[RowStore, _Order]:
    """A table as it is, or the training windows of raw recordings. Only a fit reads them."""
    found: list[SourceSequences | None] = []
    if windows != WindowSettings():
        place = run.location / "windows.zarr"
        write_windows(
            path,
            place,
            windows,
            options,
            by_label=True,
            like=None,
            client=client,
            progress=display.reading,
            visit=lambda cut: found.append(sequences_in_windows(cut)),
        )
        path, options = place.url, ReadOptions(storage_options=options.storage_options)
    with display.reading("Reading") as progress:
        store = ingest(path, run.location / "source.zarr", options, progress=progress)
    if not found:
        recordings = StoredRecordings.of(store, ordered_by)
        found.append(sequences_in_store(store, source_labels(store), recordings))
    return store, _Order(found[0], ordered_by)


# The file in which a landmark run lists its rows


def row_writer(output: str, inputs: Sequence[str], options: ReadOptions) -> PredictionWriter:
    """Check the file's name now, before the fit. Nothing is written yet."""
    inputs = [*inputs, *outside_paths(options)]
    return PredictionWriter(output, inputs=inputs, storage_options=options.storage_options)


def write_rows(writer: PredictionWriter, model: LandmarkClassifier, store: RowStore) -> None:
    """List each fitted row with the model's prediction, its weight, and what became of it."""
    results = {"weight": model.weights_, "landmark": model.landmarks_, "suspect": model.suspects_}
    sizes = model.weights_.chunks[0]
    predicted = model.predict(
        replace(store.matrix, values=rechunked(as_dask(store.x), (sizes, -1)))
    )
    ends = np.cumsum([0, *sizes]).tolist()
    with writer:
        for some in steps(0, len(sizes), _BLOCKS_AT_ONCE):
            rows = slice(ends[some.start], ends[some.stop])
            predictions, *found = compute(predicted[rows], *(v[rows] for v in results.values()))
            extra = dict(zip(results, found, strict=True))
            writer.write_rows(pa.table(_identities(store, rows)), predictions, None, extra)


def _identities(store: RowStore, rows: slice) -> pd.DataFrame:
    """Where the rows are in the user's input, counting from 1, with its ids, domains and labels."""
    places = np.arange(rows.start, rows.stop)
    if INPUT_ROW in store.numbers:
        places = store.numbers[INPUT_ROW][rows].astype(np.int64)
    columns = {"row": places + 1}
    if "first_row" in store.numbers:
        columns = {n: store.numbers[n][rows].astype(np.int64) for n in ("first_row", "last_row")}
    for name, texts in store.texts.items():
        taken = name in (*columns, *store.categories)
        kept = texts[places[0] : places[-1] + 1][places - places[0]]
        columns[f"input_{name}" if taken else name] = kept
    return pd.DataFrame(columns | {name: codes[rows] for name, codes in store.categories.items()})
