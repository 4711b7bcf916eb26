"""Adding a target to a run, or adapting to one again with answers. No source row is read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emfs_dask.data.answers import Answer
from emfs_dask.data.cells import listing
from emfs_dask.data.ingest import fill_policy
from emfs_dask.data.readers import ReadOptions, label_text
from emfs_dask.data.windows import WindowSettings
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.estimators.adapting import EMFSEstimator, can_adapt
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.persistence import contents
from emfs_dask.storage.location import Location
from emfs_dask.storage.run import Record, Run
from emfs_dask.storage.upgrade import Tree
from emfs_dask.workflows.answering import (
    AnswerFiles,
    Located,
    answered_rows,
    classes_of,
    label_arguments,
    labels_as_answers,
    merge_answers,
    note_answers,
    shares_by_class,
    with_replaced,
)
from emfs_dask.workflows.display import Display
from emfs_dask.workflows.planning import check_task
from emfs_dask.workflows.reports import CUT_BY_LABEL, RunReport, report_adaptation
from emfs_dask.workflows.routing import (
    UNNAMED,
    as_typed,
    filling_gaps,
    input_name,
    pooled_groups,
    pools_when_adapting,
)
from emfs_dask.workflows.runs import (
    Snapshot,
    Stake,
    free_name,
    hold_run,
    moved_record,
    recorded_name,
    with_rows,
)
from emfs_dask.workflows.standards import read_standards
from emfs_dask.workflows.targets import Naming, TargetInput, TargetRows, input_recipe

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class AdaptedRun:
    workspace: Run
    model: EMFSEstimator
    rows: TargetRows
    report: RunReport


def require_adaptable(model: Estimator, run: Location) -> EMFSEstimator:
    """Refuse a model that could use neither a new target nor answers."""
    if not isinstance(model, EMFSEstimator):
        raise InputError(
            f"{run} holds a {type(model).__name__}, which never sees a target or its answers. "
            "`emfs fit` makes a model that adapts, from the same data. `emfs check` and "
            "`emfs ask --audit` take this one too."
        )
    if not can_adapt(model):
        raise InputError(
            f"{run} was fitted with --paper, which selects its features for one target and takes "
            "no answers. Run `emfs fit` for each target, or fit without --paper."
        )
    return model


def require_source(origin: Snapshot) -> EMFSEstimator:
    """Refuse a model that cannot adapt, before any data is read."""
    run = origin.location
    model = require_adaptable(origin.model, run)
    if not model._source and origin.saved.run:
        raise InputError(
            f"{run} keeps no sample of the source to adapt from, like every run of release 0.1.0. "
            "Repeat `emfs fit` once with this release. The model still predicts."
        )
    if not model._source:
        raise InputError(
            f"{run} holds no source rows, which adapting needs. Give the run's folder that "
            "`emfs fit` wrote, or a model file from `emfs fit --with-source`."
        )
    model._kept_source()
    return model


def adapt_run(
    run: str,
    data: str | None,
    output: str | None,
    options: ReadOptions,
    *,
    naming: Naming,
    answers: AnswerFiles,
    known: Mapping[str, Any],
    windows: WindowSettings,
    connecting: AbstractContextManager[Client | None],
    display: Display,
    with_report: bool,
    with_source: bool,
    may_lose: bool,
    standards: Sequence[str] = (),
) -> AdaptedRun:
    """Nothing that the run uses changes until all the work is done, and is committed at once.

    ``known`` has the ``target_shares`` or ``target_mean`` of these rows' targets, if any.
    """
    location = Location.parse(run, options.storage_options)
    in_place = output is None or _is_same(location, Location.parse(output, options.storage_options))
    inputs = [*filter(None, [data]), *answers.paths, *standards]
    with ExitStack() as stack:
        # Read before the lock is taken, the model could lack another command's target.
        held = None
        if in_place and Run.at(location):
            held = stack.enter_context(hold_run(run, options, inputs))
        origin = Snapshot.read(location)
        model, record = require_source(origin), origin.record
        if in_place and held is None:
            raise InputError(f"{location} is a model file. Name a run's folder to write, with -o.")
        check_task(known, regression=classes_of(model) is None)
        model.set_params(columns=options.columns or model.columns)
        given = origin.choose_input(data, options, windows)
        if data is not None:  # a file that the run does not know never passes for one that it does
            name = recorded_name(record, location, data)
            given = replace(given, name=name or (None if may_lose else free_name(record, data)))
        typed, stake = answers.read_for(model, options), None
        if held is None:
            held = stack.enter_context(hold_run(str(output), options, [given.path, *inputs]))
            stake = Stake.of(held, may_lose=may_lose)
            stake.require_same_fit(record)
            expected = [*model.model_.targets_, naming.name, *stake.targets_in(data)]
            stake.require_kept(expected, None if typed or answers.use_labels else record.answers)
            record = moved_record(record, location, held)
        client = stack.enter_context(connecting)
        recipe = input_recipe(model)
        if standards:
            paired = read_standards(standards, options, recipe)
            recipe, known = paired.allowed_in(recipe), {**known, "standards": paired.tables}
        rows = given.read_into(held, recipe, client, display)
        pools = pools_when_adapting(
            rows.group_sizes, pooled_groups(model.model_), naming.pooled_name(rows)
        )
        rows = rows.with_targets(_as_known(model, rows, pools))
        with display.stages():
            _note_targets(model, given, rows)
            labels = []
            if answers.use_labels:
                labels = labels_as_answers(answers, rows, model, len(typed))
            used, recorded = gather_answers(typed, record, rows, labels)
            if stake:
                stake.require_kept([*model.model_.targets_, *rows.sizes], recorded)
                recorded = with_replaced(recorded, stake.record.answers)
            later = adapt_with_answers(model, rows, used, **known)
            later.input_recipe_ = later_recipe(model, rows, pools)
            record = with_rows(record, held, given, rows, recorded)
            title = as_typed(output or run)
            report = report_adaptation(later, rows, record, location, title, wanted=with_report)
            held.commit(
                record.with_verdicts(report.verdicts),
                model=contents(later, with_source=with_source),
                report=report.contents,
            )
    return AdaptedRun(held, later, rows, report.committed_to(held))


def gather_answers(
    typed: Sequence[Answer], record: Record, rows: TargetRows, labels: Sequence[Located] = ()
) -> tuple[list[Located], list[Tree]]:
    """`merge_answers`, for the lines of the command's files. They win over the rows' ``labels``."""
    new = answered_rows(typed, rows)
    note_answers(typed, new)
    by_row = {one.position: one for one in (*labels, *new)}
    return merge_answers(record.answers, list(by_row.values()), rows)


def adapt_with_answers(
    model: EMFSEstimator, rows: TargetRows, answers: Sequence[Located], **known: Any
) -> EMFSEstimator:
    classes = classes_of(model)
    labels = label_arguments(answers, classes)
    if "target_shares" in known:
        every = [*(classes or []), *labels.get("new_classes", [])]
        known["target_shares"] = shares_by_class(known["target_shares"], every)
    model = filling_gaps(model, fill_policy(rows.store.info))
    return model.adapt_to(rows.store.matrix, target_domain=rows.domain_argument, **labels, **known)


def _is_same(one: Location, other: Location) -> bool:
    if one.is_local and other.is_local:
        return Path(one.url).resolve() == Path(other.url).resolve()
    return one.url == other.url


def _note_targets(model: EMFSEstimator, given: TargetInput, rows: TargetRows) -> None:
    note, known, plain = current_progress().note, model.model_.targets_, input_name(given.path)
    if rows.store.info.get("cut_by") == "label":
        note(f"warning: {CUT_BY_LABEL}")
    if again := [label_text(target) for target in rows.sizes if target in known]:
        note(f"Adapting again to {listing(again)}, from these rows.")
        targets = model.model_.targets
        if any(targets[name].nonconformity is not None for name in rows.sizes if name in known):
            note(
                "warning: This ends the audit's verdict and its calibration for `predict "
                "--coverage`. `emfs check --answers` with an audit renews them."
            )
    elif given.title is None and given.name != plain and given.name in rows.sizes:
        note(
            f"The run has {plain!r} from another file, so these rows are the target "
            f"{given.name!r}. If they are newer rows of {plain!r}, say so with --target-name."
        )


def later_recipe(model: EMFSEstimator, rows: TargetRows, pools: dict[str, Any]) -> dict[str, Any]:
    """The model's recipe, with these rows' pools."""
    others = {g: t for g, t in pooled_groups(model.model_).items() if g not in rows.group_sizes}
    return model.input_recipe_ | {"pooled": list(map(list, (others | pools).items()))}


def _as_known(model: EMFSEstimator, rows: TargetRows, pools: dict[str, Any]) -> dict[str, Any]:
    """A file's names are text, but a target that was named in Python may be a number."""
    known = {label_text(name): name for name in model.model_.targets_ if name != UNNAMED}
    names = {group: pools.get(group, group) for group in rows.group_sizes}
    return {group: known.get(name, name) for group, name in names.items()}
