"""What a fit has learnt from the sources, and keeps for later targets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from emfs_dask.checking.new_domain import with_left_out
from emfs_dask.checking.novelty import with_novelty
from emfs_dask.checking.profiling import profile_source
from emfs_dask.emfs.classification import Classification
from emfs_dask.emfs.correction import between_sources
from emfs_dask.emfs.learners import SourceModel
from emfs_dask.emfs.recipe import Constants
from emfs_dask.emfs.regression import Regression
from emfs_dask.emfs.scaling import Preparation
from emfs_dask.emfs.task import Target, Task
from emfs_dask.model.correction import Correction
from emfs_dask.model.linear import unit_rows
from emfs_dask.model.result import Result
from emfs_dask.table.block import Block, blanked

_ROW_FIELDS = ("x", "y", "weight", "domain", "place", "group")


@dataclass(frozen=True)
class SourceFit:
    """With it, a later target needs no pass over the sources.

    Attributes
    ----------
    rows : the sampled source rows, encoded, with weights that undo the sampling
    n_targets : that the scaling and the axes were learnt with
    model : from the sums over all rows. None if not worth keeping: the sample is the whole source.
    class_weight : (classes,), or None. Each finished model's odds are multiplied by it, which is
        what weighing the rows does to an ideal model. Weighed rows would also pass for other class
        priors, to which adapting would then hold the target.
    """

    rows: Block
    task: Task
    prepared: Preparation
    n_targets: int
    model: SourceModel | None
    class_weight: np.ndarray | None = None

    @property
    def n_sources(self) -> int:
        return len(self.prepared.embedding.origins) - 1

    @cached_property
    def unadapted(self) -> Result:
        """Made once, so that a saved model holds its arrays once."""
        assert self.model is not None
        task, embedding, measured = self.task, self.prepared.embedding, self.prepared.measured
        no_rows = Target(self.model, self.rows.x[:0], self.prepared, Constants())
        model, _ = task.calibrate(no_rows, task.adapt(no_rows))
        validated = self.model
        if self.class_weight is not None:
            offset = np.log(self.class_weight)
            model, validated = model.shifted(offset), validated.validated_with(offset)
        held_out = task.held_out(validated, self.rows, embedding)
        profile = profile_source(
            self.rows,
            embedding,
            measured,
            held_out,
            self.prepared.cross_fitted,
            self.prepared.days,
            model,
        )
        profile = with_left_out(profile, self.rows, centre=task.has_classes and self.n_targets > 0)
        logits = validated.validation_scores if task.has_classes else None
        profile = with_novelty(profile, self.rows, self.model.validation, logits)
        return Result(model, self.model.main.fit.history, profile=profile)

    @cached_property
    def corrections(self) -> list[Correction]:
        """Of each source, if there are several."""
        return between_sources(self.rows, self.prepared, Constants())

    @cached_property
    def corrected_rows(self) -> Block:
        x = self.rows.x.copy() if self.corrections else self.rows.x
        for code, correction in enumerate(self.corrections):
            x[self.rows.domain == code] = correction(x[self.rows.domain == code])
        return self.rows._replace(x=x)

    def to_keep(self, *, is_whole: bool) -> SourceFit:
        return replace(self, model=None if is_whole else self.model and self.model.to_keep())

    def without(self, absent: Sequence[int]) -> SourceFit:
        """With 0 in these encoded columns, which a fit ignores, and so with no model yet."""
        if not absent:
            return self
        return replace(self, rows=self.rows._replace(x=blanked(self.rows.x, absent)), model=None)

    def scaled(self, x: np.ndarray) -> np.ndarray:
        """Encoded rows of a target, on the sources' scale."""
        return self.prepared.scaling.scale(x, np.full(len(x), self.n_sources))

    def serves(self, x: np.ndarray, constants: Constants) -> bool:
        """Whether the model can be adapted to these target rows, which its scaling has not seen.

        Otherwise scales and axes must be learnt again with them, and so the maps too.
        """
        embedding, source = self.prepared.embedding, self.prepared.scaled(self.rows).x
        keeps_offsets = self.task.has_classes and self.n_sources > 1 and not self.n_targets
        if self.model is None or keeps_offsets:
            return False
        if embedding.limits is not None:
            middle = np.median(x, axis=0)
            if ((middle < embedding.limits[0]) | (middle > embedding.limits[1])).any():
                return False
        scaled = self.scaled(x)
        low, high = np.quantile(scaled, [0.01, 0.99], axis=0)
        is_wider = high - low > constants.most_stretch * np.maximum(np.ptp(source, axis=0), 1)
        is_new = (np.ptp(self.rows.x, axis=0) == 0) & (np.ptp(x, axis=0) > 0) & (high == low)
        if (is_wider | is_new & self.prepared.measured).mean() > constants.odd_columns:
            return False
        return embedding.axes is None or (
            _share_along(embedding.axes, scaled)
            >= constants.least_coverage * _share_along(embedding.axes, source)
        )

    def lends_to(self, x: np.ndarray, constants: Constants) -> bool:
        """Whether a target is too small to adapt alone, and could be a sample of the others."""
        if self.n_targets < 2 or len(x) >= constants.least_target_rows:
            return False
        errors = self.prepared.scaled(self.rows).x.std(axis=0) / np.sqrt(len(x)) + 1e-6
        gaps = np.abs(self.scaled(x).mean(axis=0) - self.prepared.target_mean) / errors
        beyond_chance = (gaps * self.prepared.measured).max() - np.sqrt(2 * np.log(len(gaps)))
        return len(x) < constants.least_centred_rows or beyond_chance < constants.clear_lead

    def state(self) -> dict[str, Any]:
        return {
            "rows": {name: getattr(self.rows, name) for name in _ROW_FIELDS},
            "coding": {"classify": self.task.has_classes, **vars(self.task)},
            "prepared": self.prepared.state(),
            "n_targets": self.n_targets,
            "model": self.model and self.model.state(),
            "class_weight": self.class_weight,
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> SourceFit:
        rows = Block(labelled=np.ones(len(state["rows"]["x"]), bool), **state["rows"])
        coding, prepared = state["coding"], Preparation.restore(state["prepared"])
        kind = Classification if coding["classify"] else Regression
        task = kind(coding["offset"], coding["spread"])
        model = state["model"] and SourceModel.restore(state["model"], task, prepared.scaled(rows))
        return cls(rows, task, prepared, state["n_targets"], model, state["class_weight"])


def _share_along(axes: np.ndarray, scaled: np.ndarray) -> float:
    """Of the rows' variance, the share that lies along the orthogonal ``axes``."""
    centred = scaled - scaled.mean(axis=0)
    return float(
        np.square(centred @ unit_rows(axes.T).T).sum() / (np.square(centred).sum() + 1e-30)
    )
