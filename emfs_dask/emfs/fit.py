"""EMFS from end to end: summarise, scale, select, weigh, adapt to each target, and calibrate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from emfs_dask.checking.new_domain import with_left_out
from emfs_dask.checking.novelty import with_novelty
from emfs_dask.checking.profiling import held_out_classes, profile_source, with_target
from emfs_dask.checking.seen import row_keys
from emfs_dask.cluster.resources import Resources
from emfs_dask.emfs.answers import Answers, with_answers
from emfs_dask.emfs.classification import Classification
from emfs_dask.emfs.learners import make_folds, select_learners
from emfs_dask.emfs.maps import MapFit, MapSelector, Summary
from emfs_dask.emfs.plan import larger_sample_rows, plan_emfs, sample_rows
from emfs_dask.emfs.recipe import Constants, Recipe
from emfs_dask.emfs.regression import Regression
from emfs_dask.emfs.scaling import Preparation, prepare
from emfs_dask.emfs.source import SourceFit
from emfs_dask.emfs.task import Target, Task
from emfs_dask.engine.census import Census, ClassWeight
from emfs_dask.engine.job import Job
from emfs_dask.engine.progress import Progress
from emfs_dask.engine.runner import Runner
from emfs_dask.engine.sample import (
    rate_of_rows,
    rates_by_domain,
    reweighted,
    sample_block,
    sample_targets,
    survey,
    thin,
)
from emfs_dask.model.correction import Correction
from emfs_dask.model.linear import Ensemble
from emfs_dask.model.result import Result
from emfs_dask.model.schema import Schema
from emfs_dask.solvers.calibration import fit_temperature, leave_one_out, leverages
from emfs_dask.table.block import Block, blanked
from emfs_dask.table.table import Domain, Part, Table

_CALIBRATION_ROWS = 2000
_BORROWED = "It has too few rows to adapt alone, and gets the model that all targets share."


class Fit(NamedTuple):
    targets: list[Result]
    """One for each of the table's targets."""
    shared: Result
    """For the rows of no known target."""
    source: SourceFit | None
    """None for the published algorithm, which cannot add a target."""
    scale: str
    never_negative: Sequence[int] = ()
    """The positions of a regression's outputs that no source row has below 0."""
    corrections: Sequence[Correction] = ()
    """Of the sources, if there are several."""
    is_whole: bool = False
    """Whether the sample is the whole source."""


class Told(NamedTuple):
    """What is known of a later target besides its rows."""

    known: np.ndarray | None = None
    answers: Answers | None = None
    has_standards: bool = False
    absent: tuple[int, ...] = ()
    """The encoded columns that it lacks."""


def fit_emfs(
    job: Job,
    recipe: Recipe,
    known: Sequence[np.ndarray | None],
    answers: Sequence[Answers | None],
    class_weight: ClassWeight | None = None,
) -> Fit:
    """``known`` and ``answers`` have an entry for each target, and bear on that target alone.

    The first is its class priors or its mean outputs, if the user gave them. Class priors in a
    table with no target make a target that has no rows.
    """
    plan = plan_emfs(job.shape, recipe, job.resources)
    job, n_targets, constants = job.laid_out(plan), len(job.table.targets), recipe.constants

    # 1. Summarise: one pass gives the census of all rows, and a bounded sample of them.
    summary = summarise(job, recipe)
    task, is_whole = task_for(summary.census, recipe), summary.has_whole_source
    factors = None if class_weight is None else summary.census.factors(class_weight)

    outputs = summary.census.outputs
    never_negative = np.flatnonzero(outputs.low >= 0).tolist() if outputs else []

    # 2. Scale: put the columns on one scale, remove the sources' offsets, and find the axes.
    prepared = scale(job, recipe, summary)
    selector = MapSelector(job, recipe, plan, task, summary, prepared)
    if recipe.paper:
        result = _fit_published(selector, factors)
        return Fit([result] * n_targets, result, None, prepared.scale)

    # 3. Select features from each map by sums over all rows, less some that validate the result.
    folds = make_folds(selector)
    learners = select_learners(folds)

    # 4. Weigh these base learners into the source model.
    weighed, n_seen = task.weigh(learners, folds), max(n_targets, recipe.has_later_target)
    source = SourceFit(summary.source, task, prepared, n_seen, weighed, factors)
    pooled = summary.sample.take(~summary.sample.labelled)
    del summary, selector, folds, learners  # adapting needs the room that their samples take

    # 5. Adapt to each target, and 6. calibrate: see `adapt`. What several targets have in common
    # may hold for the next one, so they are pooled for the shared model. One target says nothing
    # of what is common, and leaves that model unadapted.
    if n_targets == 0:
        told = [adapt(source, pooled.x, constants, Told(priors)) for priors in known]
        shared, *results = (_counted(own, task, source.rows) for own in [source.unadapted, *told])
    elif n_targets == 1:
        job.runner.progress.start("Adapting")
        own = adapt(source, pooled.x, constants, Told(known[0], answers[0]))
        shared, results = source.unadapted, [_counted(own, task, pooled)]
    else:
        job.runner.progress.start("Adapting")
        shared, source = adapt(source, pooled.x, constants), source.to_keep(is_whole=is_whole)
        each = [*map(Told, known, answers)]
        results = adapt_targets(job.runner, job.table, source, shared, recipe, each)
    kept, corrections = source.to_keep(is_whole=False), source.corrections
    return Fit(results, shared, kept, prepared.scale, never_negative, corrections, is_whole)


def summarise(job: Job, recipe: Recipe) -> Summary:
    n_columns, has_store = job.shape.n_columns, job.workspace is not None
    most, most_larger = sample_rows(n_columns), larger_sample_rows(n_columns, recipe)
    census, drawn = survey(
        job.runner, job.table, (most_larger, most), recipe.seed, digest=has_store
    )
    rates, larger = rates_by_domain(census, most), None
    if recipe.grows and census.n_source_rows > most:
        larger = drawn.take(drawn.labelled)
        larger = reweighted(larger, rate_of_rows(rates_by_domain(census, most_larger), larger))
    sample = sample_block(rates, recipe.seed, drawn)
    return Summary(census, sample, rate_of_rows(rates, sample), larger, job.checkpoints(census))


def task_for(census: Census, recipe: Recipe) -> Task:
    if census.outputs is not None:
        deviation = census.outputs.deviation
        return Regression(census.outputs.mean, np.where(deviation > 0, deviation, 1.0))
    priors = census.class_priors
    return Classification(np.zeros_like(priors) if recipe.paper else priors, np.ones_like(priors))


def scale(job: Job, recipe: Recipe, summary: Summary) -> Preparation:
    """It is kept among the checkpoints, because another machine may find axes with other signs."""
    census, checkpoints = summary.census, summary.checkpoints
    offsets = job.table.schema.encoded_offsets
    settings = recipe.paper, recipe.scale, recipe.basis, recipe.seed, recipe.has_later_target
    if kept := checkpoints.recall(
        "embedding", settings, repr(recipe.constants), offsets, census.outputs is None
    ):
        return Preparation.restore(kept)
    job.runner.progress.start("Scaling the columns")
    schema = job.table.encoded_by or job.table.schema
    prepared = prepare(census, summary.sample, offsets, schema, recipe)
    checkpoints.keep("embedding", prepared.state())
    return prepared


def adapt(
    source: SourceFit, x: np.ndarray, constants: Constants, told: Told | None = None
) -> Result:
    """The model for the target whose sampled, encoded rows are ``x``. It reads no other row."""
    known, answers, has_standards, _ = told or Told()
    assert source.model is not None
    task, (rows, labels) = source.task, with_answers(x, answers) if answers else (x, None)
    scaled = source.scaled(rows)
    target = Target(source.model, scaled, source.prepared, constants, known, labels, has_standards)

    # 5. Adapt: align the target and self-train, as far as that helps. Then use any answers.
    found = task.adapt(target)
    if labels:
        found = task.use_answers(target, labels, found)

    # 6. Calibrate, and remember what `check` compares later rows with.
    model, temperature = task.calibrate(target, found)
    few = (
        f"The rows were not corrected, which needs a target of {constants.least_centred_rows} rows."
    )
    correction = Correction(held_back=None if has_standards else few)
    if len(x) >= constants.least_centred_rows and not has_standards:
        correction = task.correction(target, rows, source.corrected_rows, model)
    if source.class_weight is not None:
        # Without answers the scores are logits, and the temperature only tells of doubt.
        model = model.shifted(np.log(source.class_weight) * (temperature if labels else 1))
    answered = row_keys(answers.x if answers else x[:0])
    return Result(
        model,
        source.unadapted.history,
        temperature,
        held_back=found.held_back,
        warning=found.warning,
        answered=answered,
        profile=with_target(source.unadapted.profile, x, model, known, len(answered), temperature),
        correction=correction,
    )


def adapt_targets(
    runner: Runner,
    table: Table,
    source: SourceFit,
    shared: Result,
    recipe: Recipe,
    each: Sequence[Told],
    whole: Job | None = None,
) -> list[Result]:
    """A result for each of the table's targets, during the fit or later.

    No source row is read, unless there is the ``whole`` of a source that is larger than its sample.
    The model for a target that lacks columns is then fitted on that.
    """
    results, constants, schema = [], recipe.constants, table.schema
    later = replace(recipe, has_later_target=source.n_targets > 0)

    @lru_cache(maxsize=1)
    def without(absent: tuple[int, ...], *, must_fit: bool) -> SourceFit:
        own = source.without(absent)
        if own.model is None and (must_fit or (whole and absent)):
            job = _job_on_sample(own, None, schema)
            if whole and absent:
                job = replace(whole, table=replace(whole.table, blank=absent), workspace=None)
            return fit_emfs(job, later, [], [], own.class_weight).source or own
        return own

    samples = sample_targets(runner, table, sample_rows(schema.n_encoded), recipe.seed)
    for name, x, told in zip(table.targets, samples, each, strict=True):
        runner.progress.start(f"Adapting to {name}" if len(table.targets) > 1 else "Adapting")
        x, own = blanked(x, told.absent), without(told.absent, must_fit=told.has_standards)
        if told.answers and told.absent:
            told = told._replace(
                answers=Answers(blanked(told.answers.x, told.absent), told.answers.y)
            )
        is_plain = told.known is None and not (told.answers or told.has_standards or told.absent)
        if is_plain and source.lends_to(x, constants):
            results.append(replace(shared, held_back=_BORROWED, warning=None))
        elif told.has_standards or own.serves(x, constants):
            results.append(adapt(own, x, constants, told))
        else:
            job = _job_on_sample(own, x, schema)
            results += fit_emfs(job, recipe, [told.known], [told.answers], own.class_weight).targets
    return results


def _job_on_sample(source: SourceFit, x: np.ndarray | None, schema: Schema) -> Job:
    """A quiet fit on the driver. If the sample is the whole source, it is the separate fit."""
    rows, task, n_sources = source.rows, source.task, source.n_sources
    targets = [] if x is None else [Part("X_target", x, None, n_sources)]
    table = Table(
        Schema(rows.x.shape[1]),
        list(range(task.n_outputs)) if task.has_classes else None,
        [Domain(code, code == n_sources) for code in range(n_sources + len(targets))],
        (Part("X", rows.x, rows.y, rows.domain, rows.weight, group=rows.group), *targets),
        targets=[-1] * len(targets),
        encoded_by=schema,
    )
    return Job(table, Runner(None, Progress()), Resources.of(None), None, 0)


def _counted(result: Result, task: Task, rows: Block) -> Result:
    return replace(result, predicted_counts=task.count_predictions(result.ensemble, rows))


def _fit_published(selector: MapSelector, class_weight: np.ndarray | None) -> Result:
    """The rounds alone. Probabilities come from source rows that are left out of their scores."""
    fit, task, prepared = selector.kernel(), selector.task, selector.prepared
    sample, source = selector.summary.sample, selector.summary.source
    rows, scores = _left_out_scores(selector, fit)
    positions = np.flatnonzero(np.isin(source.place, rows.place))
    model, target = Ensemble.of(fit.model), sample.take(~sample.labelled)
    temperature = fit_temperature(scores, rows.y)
    if class_weight is not None:
        offset = temperature * np.log(class_weight)
        model, scores = model.shifted(offset), scores + offset
    held_out = held_out_classes(rows, prepared.embedding, scores)
    profile = profile_source(
        source,
        prepared.embedding,
        prepared.measured,
        held_out,
        prepared.cross_fitted,
        prepared.days,
    )
    profile = with_novelty(profile, source, positions, scores / temperature)
    profile = with_left_out(profile, source, centre=False)
    profile = with_target(profile, target.x, model, temperature=temperature)
    result = Result(model, fit.history, temperature, profile=profile)
    return _counted(result, task, target if selector.job.table.has_target else source)


def _left_out_scores(selector: MapSelector, fit: MapFit) -> tuple[Block, np.ndarray]:
    """Some encoded source rows, each left out by itself. Groups take a fit on the sample."""
    sample, source, seed = selector.summary.sample, selector.summary.source, selector.recipe.seed
    if source.group is not None:
        fold = make_folds(selector)[0]
        without = selector.on_sample(fold.held.place).kernel()
        return source.take(fold.positions), without.scores(fold.validation.x)
    rows = selector.prepared.scaled(thin(sample.take(sample.labelled), _CALIBRATION_ROWS, seed))
    inverse = np.linalg.inv(fit.sums.gram + np.diag(fit.penalties))
    leverage = np.minimum(leverages(fit.features(rows.x), inverse) * rows.weight, 0.999)
    scores = leave_one_out(fit.scores(rows.x), selector.task.code(rows.y), leverage)
    return thin(source, _CALIBRATION_ROWS, seed), scores
