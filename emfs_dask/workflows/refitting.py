"""Fitting a run again on another source, and adapting to all its targets with their answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from emfs_dask.data.cells import listing
from emfs_dask.data.readers import ReadOptions, label_text
from emfs_dask.data.windows import WindowSettings
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.estimators.adapting import EMFSEstimator
from emfs_dask.storage.run import Record
from emfs_dask.workflows.adapting import adapt_with_answers
from emfs_dask.workflows.answering import Located, merge_answers
from emfs_dask.workflows.display import Display
from emfs_dask.workflows.examining import assess
from emfs_dask.workflows.routing import pooled_groups, pools_when_adapting
from emfs_dask.workflows.runs import Snapshot, Stake, kept_rows
from emfs_dask.workflows.targets import TargetInput, TargetRows, other_columns, stored_info

if TYPE_CHECKING:
    from distributed import Client

_WINDOW_SHAPE = ("length", "rate", "feature_set")


@dataclass(frozen=True)
class Refit:
    """A run as it was, and the ``rows`` of each of its ``inputs``, the oldest first."""

    stake: Stake
    origin: Snapshot
    inputs: Sequence[TargetInput]
    rows: Sequence[TargetRows] = ()

    @classmethod
    def of(cls, stake: Stake, options: ReadOptions) -> Refit | None:
        """None if the run has no target to keep. It reads no rows."""
        if not stake.targets:
            return None
        origin = Snapshot.read(stake.run.location)
        entries, plain = (
            kept_rows(origin.record),
            ReadOptions(storage_options=options.storage_options),
        )
        known = [target for entry in entries for target in entry["targets"]]
        if lost := [label_text(target) for target in stake.targets if target not in known]:
            raise InputError(
                f"{origin.location} does not keep the rows of {listing(lost)}. Give them to `emfs "
                "adapt` once more, or fit with --replace and lose those targets."
            )
        if bridged := [
            label_text(n) for n, own in origin.model.model_.targets.items() if own.bridge
        ]:
            raise InputError(
                f"The standards of {listing(bridged)} bridge their columns to the old source's. "
                "Fit another run, and give them to `emfs adapt` there."
            )
        inputs = [origin.choose_input(None, plain, WindowSettings(), own) for own in entries]
        return cls(stake, origin, inputs)

    def reading(self, recipe: Mapping[str, Any], client: Client | None, display: Display) -> Refit:
        """With the rows, read by the new source's ``recipe``."""
        found, model = [], self.origin.model.model_
        recipe = {**recipe, "reader": other_columns(model) | recipe["reader"]}
        for given, entry in zip(self.inputs, kept_rows(self.origin.record), strict=True):
            _require_same_windows(given, recipe["windows"])
            rows = given.read(recipe, self.stake.run.folder_apart(), client, display)
            pools = pools_when_adapting(rows.group_sizes, pooled_groups(model), None)
            found.append(rows.with_targets(dict(entry["pools"] or pools)))
        return replace(self, rows=found)

    @property
    def record(self) -> Record:
        """What outlasts the fit."""
        return replace(self.origin.record, fit=None, verdicts=[])

    @property
    def last(self) -> tuple[TargetInput, TargetRows]:
        return self.inputs[-1], self.rows[-1]

    def restore_targets(
        self, model: EMFSEstimator, record: Record, fitted: TargetRows, answers: Sequence[Located]
    ) -> Record:
        """Give the new ``model`` the run's other targets. It was fitted with these ``answers``."""
        note, default = current_progress().note, model.model_.default
        if self._with_known(model, fitted.sizes):
            model._model = adapt_with_answers(model, fitted, answers).model_
        for rows, entry in zip(self.rows, kept_rows(self.origin.record), strict=True):
            if not (names := [name for name in entry["targets"] if name not in fitted.sizes]):
                continue
            note(f"Adapting again to {listing(map(label_text, names))}, from {rows.title}.")
            others = [own for own in record.answers if own["target"] not in names]
            own_answers = [own for own in record.answers if own["target"] in names]
            used, recorded = merge_answers(own_answers, [], rows)
            self._with_known(model, names)
            before, after = model.model_, adapt_with_answers(model, rows, used).model_
            targets = {**before.targets, **{name: after.targets[name] for name in names}}
            model._model = replace(before, outputs=after.outputs, targets=targets, default=default)
            verdicts = (own for own in assess(model, rows).verdicts if own["name"] in names)
            record = record.with_verdicts(own | {"is_last": False} for own in verdicts)
            record = replace(record, answers=others + recorded)
        earlier = self.origin.model.model_
        pools = {g: t for g, t in pooled_groups(earlier).items() if g not in fitted.group_sizes}
        pooled = list(map(list, (pools | pooled_groups(model.model_)).items()))
        model.input_recipe_ = model.input_recipe_ | {"pooled": pooled}
        if any(result.nonconformity is not None for result in earlier.targets.values()):
            note(
                "warning: The audits were of the earlier model. `emfs check --answers` renews them."
            )
        return record

    def _with_known(self, model: EMFSEstimator, names: Any) -> bool:
        """Note the priors and transfers that these targets had, for adapting to keep. Any new?"""
        earlier, now, told = self.origin.model.model_, model.model_, {}
        for name in earlier.targets.keys() & names:
            before, fitted = earlier.targets[name], now.targets.get(name, now.shared)
            prior, transfer = before.prior, before.transfer
            if prior is not None and now.outputs.classes is not None:
                shares = dict(zip(earlier.outputs.source_classes, prior, strict=True))
                prior = np.array([shares.get(own, 0) for own in now.outputs.source_classes])
                prior = prior / prior.sum() if prior.any() else None
            if (
                transfer
                and not fitted.transfer
                and [*earlier.schema.titles] != [*now.schema.titles]
            ):
                raise InputError(
                    f"The standards of {label_text(name)!r} were of other columns than this "
                    "source's. Fit another run, and give them to `emfs adapt` there."
                )
            if (prior is not None and fitted.prior is None) or (transfer and not fitted.transfer):
                prior = prior if fitted.prior is None else fitted.prior
                told[name] = replace(fitted, prior=prior, transfer=fitted.transfer or transfer)
        model._model = replace(now, targets={**now.targets, **told})
        return bool(told)


def _require_same_windows(given: TargetInput, recipe: Mapping[str, Any] | None) -> None:
    then, now = stored_info(given.path, given.options).get("windows"), recipe
    if then and now and any(then[name] != now[name] for name in _WINDOW_SHAPE):
        cut = f"--length {then['length']:g} " if then["length"] else ""
        raise InputError(
            f"The run keeps {given.title} as windows that differ from this source's. Cut it with "
            f"{cut}--rate {then['rate']:g}, or fit another run and adapt it to each target."
        )
