"""Shared landmarks from end to end: map, filter, weigh, train."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from emfs_dask.cluster.resources import Resources
from emfs_dask.engine.census import Census
from emfs_dask.engine.checkpoints import Checkpoints, fingerprint
from emfs_dask.engine.job import Job, stores_map
from emfs_dask.engine.plan import DataShape, Plan
from emfs_dask.engine.sample import (
    draw_sample,
    sampling_rates,
)
from emfs_dask.engine.stored import store_map
from emfs_dask.landmarks import plan as landmark_plan
from emfs_dask.landmarks.consensus import learn_consensus
from emfs_dask.landmarks.heads import LandmarkModel, Trial, train_head, try_head, try_ridge
from emfs_dask.landmarks.passes import (
    Agreed,
    Harvest,
    Reader,
    harvest,
    lazy_results,
    sum_agreed,
    weighed,
)
from emfs_dask.landmarks.recipe import LandmarkRecipe
from emfs_dask.landmarks.rule import Consensus, LandmarkRule, Weighting
from emfs_dask.landmarks.tuning import learn_features
from emfs_dask.landmarks.weights import Aim, solve_sources
from emfs_dask.model.scaled_fourier import ScaledFourier
from emfs_dask.solvers.folded_ridge import RidgeSums
from emfs_dask.storage.bundle import Tree
from emfs_dask.table.arrays import in_memory
from emfs_dask.table.block import Block

_LEAST_LANDMARKS = 10  # of each class in each source
_WATCHED_ROWS = 500
_HEAD_COPIES = {"knn": 2, "svm": 7}  # liblinear takes float64 values, each with its index
_OTHER_HEAD_COPIES = 7


@dataclass(frozen=True)
class LandmarkFit:
    model: LandmarkModel
    regularization: float | None
    source_report: list[dict[str, Any]]
    results: np.ndarray | Callable[[], Any]
    """A `ROW_RESULT` for each row; or, unless the rows are in memory, what makes them lazily."""
    predicted_counts: np.ndarray


def plan_shape(shape: DataShape, recipe: LandmarkRecipe, resources: Resources) -> Plan:
    is_named = isinstance(recipe.head, str)
    copies = _HEAD_COPIES.get(recipe.head, 0) if is_named else _OTHER_HEAD_COPIES
    keep = recipe.share_of(shape.n_rows)
    job = landmark_plan.LandmarkJob(shape, recipe.n_components, keep, copies)
    return landmark_plan.plan_landmarks(job, resources)


def fit_landmarks(job: Job, recipe: LandmarkRecipe) -> LandmarkFit:
    plan = plan_shape(job.shape, recipe, job.resources)
    job, census, checkpoints = job.start(plan)
    table = job.table
    stages = _Stages(job, recipe, census, checkpoints)
    reader = Reader(stages.features, census.class_counts.shape)
    streamed = reader
    if job.workspace and stores_map(job, plan):
        scaling, cosines = stages.features.scaling, stages.features.map
        key = fingerprint(census.rows_digest, vars(scaling), cosines.state())
        stored = store_map(job.runner, table, scaling, cosines, plan, job.workspace.map, key)
        reader = replace(reader, stored=stored)
    consensus, agreed = stages.filter(reader)
    rule = LandmarkRule(consensus, stages.weigh(consensus, agreed), recipe.seed)
    eager = all(in_memory(part.x) for part in table.parts)
    found = stages.collect(reader, rule, results=eager)
    model, penalty = stages.train(rule, found)

    # The caps are exact for a source that was solved whole. Otherwise this corrects its shares.
    factors = _shares(agreed.counts) / np.where(found.fills > 0, found.fills, 1)
    lazily = partial(lazy_results, table, streamed, rule, factors)
    watched = stages.sample.x[:: -(-len(stages.sample.x) // _WATCHED_ROWS)]
    predicted = np.bincount(model.scores(watched).argmax(axis=1), minlength=len(model.known))
    return LandmarkFit(
        model,
        penalty,
        _source_report(table.sources, census, consensus, agreed, found),
        weighed(found.results, factors) if eager else lazily,
        predicted,
    )


def source_aims(agreed: Agreed, keep: float, *, paper: bool) -> list[Aim]:
    """Each source aims at the mean of the others.

    Unless ``paper``, their classes are mixed in the source's own shares. Otherwise a source that
    lacks a class would favour the rows that look most like it.
    """
    class_sums, class_counts = agreed.sums.sum(axis=0), agreed.counts.sum(axis=0)
    aims = []
    for source, shares in enumerate(_shares(agreed.counts)):
        sums, counts = agreed.sums[source], agreed.counts[source]
        other_sums, other_counts = class_sums - sums, class_counts - counts
        means, other_means = _means(sums, counts), _means(other_sums, other_counts)
        if paper and other_counts.any():
            shift = _shares(other_counts) @ other_means - shares @ means
        else:
            shift = (shares * (other_counts > 0)) @ (other_means - means)
        least = np.minimum(1, _LEAST_LANDMARKS / np.maximum(counts, 1))
        aims.append(Aim(source, shares, np.maximum(keep, least), shift))
    return aims


class _Stages:
    """The stages, in order. With a workspace, each is kept under all that it depends on."""

    def __init__(
        self, job: Job, recipe: LandmarkRecipe, census: Census, checkpoints: Checkpoints
    ) -> None:
        self._recipe, self._census, self._checkpoints = recipe, census, checkpoints
        self._runner, self._table = job.runner, job.table
        self._most_rows = landmark_plan.sample_rows(job.shape.n_columns, recipe.n_components)
        rates = sampling_rates(census.class_counts, self._most_rows)
        self.sample = draw_sample(job.runner, job.table, rates, recipe.seed)
        self.features = self._choose_features()

    @cached_property
    def _mapped(self) -> np.ndarray:
        return self.features(self.sample.x)

    def _choose_features(self) -> ScaledFourier:
        recipe = self._recipe
        kept = self._recall(
            "features", recipe.n_components, recipe.scale, recipe.sigma, recipe.seed
        )
        if kept:
            return ScaledFourier.restore(kept)
        self._runner.progress.start("Choosing the features")
        features = learn_features(self.sample, self._census, recipe)
        self._keep("features", features.state())
        return features

    def filter(self, reader: Reader) -> tuple[Consensus | None, Agreed]:
        wanted = self._recipe.consensus and len(self._census.sources) > 1
        if kept := self._recall("consensus", self.features.state(), wanted):
            return kept["filter"] and Consensus.restore(kept["filter"]), Agreed(*kept["agreed"])
        consensus = None
        if wanted:
            self._runner.progress.start("Learning what the sources agree on")
            counts = self._census.class_counts
            consensus = learn_consensus(self._mapped, self.sample, counts, self._recipe.seed)
        agreed = sum_agreed(self._runner, self._table, reader, consensus)
        self._keep("consensus", {"filter": consensus and consensus.state(), "agreed": agreed})
        return consensus, agreed

    def weigh(self, consensus: Consensus | None, agreed: Agreed) -> Weighting:
        recipe, table = self._recipe, self._table
        keep = recipe.share_of(table.n_rows)
        if kept := self._recall("weights", tuple(agreed), keep, recipe.paper):
            return Weighting(*kept["weighting"])
        if len(self._census.sources) == 1:
            self._runner.progress.note("With one source, the landmarks are a random share of it.")
        weighting = solve_sources(
            self._runner,
            table,
            self.features,
            consensus,
            source_aims(agreed, keep, paper=recipe.paper),
            self._census.class_counts,
            source_rows=self._most_rows,
            batch_rows=landmark_plan.batch_rows(table.schema.n_encoded),
            seed=recipe.seed,
        )
        self._keep("weights", {"weighting": weighting})
        return weighting

    def collect(self, reader: Reader, rule: LandmarkRule, *, results: bool) -> Harvest:
        run = partial(harvest, self._runner, self._table, reader, rule, results=results)
        if not self._recipe.is_ridge:
            return run("rows")
        if kept := self._recall("sums", tuple(rule.weighting)):
            again = run("nothing").results if results else []
            return Harvest(kept["fills"], kept["counts"], RidgeSums(**kept["sums"]), [], again)
        found = run("sums")
        state = {"fills": found.fills, "counts": found.counts, "sums": vars(found.sums)}
        self._keep("sums", state)
        return found

    def train(self, rule: LandmarkRule, found: Harvest) -> tuple[LandmarkModel, float | None]:
        """The model, and the ridge's penalty."""
        recipe, sample = self._recipe, self.sample
        self._runner.progress.start("Training the head")
        is_trusted = np.ones(len(sample.x), dtype=bool)
        if rule.consensus:
            is_trusted = ~rule.consensus.suspect[sample.domain]
        labels = np.array(self._table.classes)
        is_landmark = rule(self._mapped, sample).is_landmark
        trial = Trial(self._mapped, sample, is_landmark, is_trusted, labels)
        if found.sums is None:
            landmarks = Block.join(found.landmarks)
            head, known = train_head(recipe, self.features(landmarks.x), landmarks.y, labels)
            return LandmarkModel(self.features, head, known, try_head(trial, recipe, head)), None
        n_landmarks = int(found.counts.sum())
        given = recipe.regularization and recipe.regularization / n_landmarks
        strength, temperature = try_ridge(trial, given, recipe.seed)
        penalty = recipe.regularization or strength * n_landmarks
        known = np.ones(len(labels), dtype=np.int8)
        return LandmarkModel(self.features, found.sums.solve(penalty), known, temperature), penalty

    def _recall(self, stage: str, *inputs: Any) -> Tree | None:
        kept = self._checkpoints.recall(f"landmark-{stage}", *inputs)
        if kept:
            self._runner.progress.note(f"Reused the {stage} of an earlier run.")
        return kept

    def _keep(self, stage: str, state: Tree) -> None:
        self._checkpoints.keep(f"landmark-{stage}", state)


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / np.maximum(1, counts.sum(axis=-1, keepdims=True))


def _means(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return sums / np.maximum(1, counts)[:, None]


def _source_report(
    sources: list[Any], census: Census, consensus: Consensus | None, agreed: Agreed, found: Harvest
) -> list[dict[str, Any]]:
    report = []
    for code, source in enumerate(sources):
        counts = census.class_counts[code]
        n_judged = int(counts[consensus.judged[code]].sum()) if consensus else 0
        report.append(
            {
                "source": source,
                "rows": int(counts.sum()),
                "landmarks": int(found.counts[code].sum()),
                "suspect_rows": int(counts.sum() - agreed.counts[code].sum()),
                "disagreement": int(agreed.disagreeing[code].sum()) / n_judged
                if n_judged
                else None,
                "suspect": bool(consensus and consensus.suspect[code]),
            }
        )
    return report
