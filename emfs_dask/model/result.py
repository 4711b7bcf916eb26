"""The model for the rows of one domain, and what the fit has to say about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emfs_dask.model.correction import Correction
from emfs_dask.model.landmark import LandmarkModel
from emfs_dask.model.linear import Ensemble
from emfs_dask.model.profile import Profile
from emfs_dask.model.transfer import Transfer


@dataclass(frozen=True)
class Result:
    """One target's part of a `FittedModel`, or the part that all other rows share.

    Attributes
    ----------
    history : the rounds of the first map
    temperature : by which a classifier's scores are divided before the softmax
    predicted_counts : by class, of sampled target rows, or of source rows if there is no target
    held_back : why the fit adapted less than it could
    warning : why its predictions deserve doubt
    answered : the keys of the target's rows whose labels the fit used
    means : (columns,), the target's own, which ``missing="mean"`` fills into its later rows
    profile : what ``check`` compares later rows with
    never_negative : the positions of a regression's outputs that are raised to 0 if below it
    prior : the class priors or mean outputs that the user gave for this target
    nonconformity : (labels, outputs), of the random rows that calibrate its sets or intervals
    absent : the positions of the source's columns that the target lacks, and its model ignores
    transfer : from the target's standards. Its rows go through it before anything else.
    correction : what `correct` then does to them; None in a model of an older format
    """

    model: Ensemble | LandmarkModel
    history: list[dict[str, Any]]
    temperature: float = 1.0
    predicted_counts: np.ndarray | None = None
    held_back: str | None = None
    warning: str | None = None
    answered: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    means: np.ndarray | None = None
    profile: Profile | None = None
    prior: np.ndarray | None = None
    nonconformity: np.ndarray | None = None
    never_negative: Sequence[int] = ()
    absent: Sequence[int] = ()
    transfer: Transfer | None = None
    correction: Correction | None = None

    @property
    def ensemble(self) -> Ensemble:
        """The model, where it is known to be one of EMFS."""
        assert isinstance(self.model, Ensemble)
        return self.model

    @property
    def bridge(self) -> Transfer | None:
        return self.transfer if self.transfer and self.transfer.is_bridge else None

    def as_source(self, x: np.ndarray) -> np.ndarray:
        """Its rows as the source's instrument would give them, with 0 in the absent columns.

        They come in the source's columns, so a bridge has had its turn.
        """
        x = x.astype(np.float64)
        if self.transfer and not self.transfer.is_bridge:
            columns = list(self.transfer.columns)
            x[:, columns] = self.transfer(x[:, columns])
        x[:, list(self.absent)] = 0
        return x

    @property
    def floor(self) -> np.ndarray | None:
        """(outputs,) least predictions, or None if there are none."""
        if not self.never_negative:
            return None
        outputs = np.arange(len(self.ensemble.intercept))
        return np.where(np.isin(outputs, self.never_negative), 0.0, -np.inf)

    def state(self) -> dict[str, Any]:
        answered = self.answered if len(self.answered) else None
        return vars(self) | {
            "model": self.model.state(),
            "predicted_counts": None,
            "answered": answered,
            "profile": self.profile and self.profile.state(),
            "transfer": self.transfer and vars(self.transfer),
            "correction": self.correction and self.correction.state(),
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Result:
        present = {name: value for name, value in state.items() if value is not None}
        if "profile" in present:
            present["profile"] = Profile.restore(present["profile"])
        for name, part in {"transfer": Transfer, "correction": Correction}.items():
            if name in present:
                present[name] = part(**present[name])
        kind = LandmarkModel if "head" in state["model"] else Ensemble
        return replace(cls(**present), model=kind.restore(state["model"]))
