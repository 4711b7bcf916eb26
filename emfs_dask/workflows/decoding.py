"""Predicting along the time axis: smoothed predictions, their bouts, and their events."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from emfs_dask.checking.events import EventScore
from emfs_dask.data.cells import listing
from emfs_dask.data.predictions import PredictionWriter, Results, covering_names
from emfs_dask.data.readers import Batch, ReadOptions, match_labels
from emfs_dask.data.windows import WindowSettings
from emfs_dask.engine.columns import factorize
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.estimators.sequences import Decoded, decoding
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.smoothing import UNSMOOTHED
from emfs_dask.storage.location import Location
from emfs_dask.table.columns import Coded
from emfs_dask.workflows.bouts import BoutLog
from emfs_dask.workflows.planning import ordered_table, present_keep_columns
from emfs_dask.workflows.scoring import RunningScore
from emfs_dask.workflows.sequences import Placer, is_continuous, is_sparser, keeping
from emfs_dask.workflows.targets import holds_recordings, stored_info


@dataclass(frozen=True)
class OverTime:
    """What ``--smooth``, ``--causal`` and ``--bouts`` gave."""

    smooth: bool = False
    causal: bool = False
    bouts: str | None = None

    @property
    def is_smoothed(self) -> bool:
        return self.smooth or self.causal


class Decoder:
    """It reads every batch before it writes the first.

    Attributes
    ----------
    options, windows : with which to read the input. A table's recordings are kept columns.
    """

    def __init__(
        self,
        model: FittedModel,
        wanted: OverTime,
        path: str,
        options: ReadOptions,
        windows: WindowSettings | None,
        with_probabilities: bool,
    ) -> None:
        outputs, windows = model.outputs, windows or WindowSettings()
        self._outputs, self._wanted, self._with_probabilities = outputs, wanted, with_probabilities
        self._filter = model.smoother(causal=wanted.causal) if wanted.is_smoothed else UNSMOOTHED
        stored, fitted = stored_info(path, options), model.input_recipe.get("windows")
        recipe = stored.get("windows") or fitted or {}
        is_cut = bool(stored.get("windows")) or holds_recordings(path, options, model.input_recipe)
        self._has_times = is_cut and is_continuous(recipe) and outputs.classes is not None
        if wanted.bouts is not None and not self._has_times:
            raise InputError("--bouts needs classes, and recordings that are cut by --length.")
        if self._has_times:
            columns: tuple[str, ...] = ()
            recipe = recipe | {"step": windows.step or recipe["step"]}
            if self._filter is not UNSMOOTHED and fitted and is_sparser(recipe, fitted):
                raise InputError(
                    f"These windows start every {recipe['step']:g} s, too seldom for the run's "
                    f"smoothing. Cut them with --step {fitted['step']:g}, or fit with their step."
                )
        else:
            columns, windows = _recording_columns(model, path, options, windows)
        self.options, self.windows = keeping(options, columns), windows
        self._placer = Placer(path, options, recipe, columns)
        known = recipe.get("columns", {})
        self._unit = windows.time_unit or known.get("time_unit", "s")
        self._zone = windows.time_zone or known.get("time_zone")
        self._labels = [] if outputs.classes is None else outputs.classes.tolist()
        self._further: list[str] = []
        self._note(model, stored.get("cut_by") == "label")

    def _note(self, model: FittedModel, is_cut_by_label: bool) -> None:
        note, wanted = current_progress().note, self._wanted
        if is_cut_by_label:
            note("warning: These windows end where their labels change, and so does every bout.")
        helps = model.smoothing and model.smoother(causal=wanted.causal) is not UNSMOOTHED
        if wanted.is_smoothed and not helps:
            note("Smoothing did not help on left-out source rows, so it changes nothing.")
        elif helps and not wanted.is_smoothed:
            note("Each window is taken alone, which breaks bouts up. --smooth joins them.")

    def write(
        self,
        predicted: Iterable[tuple[Batch, Results, np.ndarray]],
        writer: PredictionWriter,
        open_writer: Callable[[str], PredictionWriter],
        output: str | None,
        score: RunningScore,
    ) -> dict[str, Any]:
        """The counts and scores that only the time axis has."""
        wanted, classes, found = self._wanted, self._outputs.classes, {}
        if wanted.bouts is not None and _place_of(wanted.bouts) == _place_of(output):
            raise InputError("--bouts and -o name the same output. Give each its own file.")
        unsmoothed, events, log = RunningScore(classes), EventScore(), None
        with ExitStack() as stack:
            file = None if wanted.bouts is None else stack.enter_context(open_writer(wanted.bouts))
            pieces = starmap(self._piece, predicted)
            decoded = stack.enter_context(decoding(self._filter, pieces, causal=wanted.causal))
            if self._has_times and classes is not None:
                log = BoutLog(classes, self._placer, file, self._unit, self._zone)
            for piece in decoded:
                given, results = piece.given, self._results(piece)
                kept = pa.ipc.open_stream(pa.py_buffer(given["kept"])).read_all()
                writer.write_rows(kept, *results, dropped=given["dropped"])
                labels = given.get("labels")
                if labels is not None and classes is not None and len(labels):
                    codes = np.where(given["seen"], -1, labels)
                    events.add(given["runs"], piece.is_last, codes, piece.values.argmax(axis=1))
                if labels is not None and classes is not None:
                    labels = Coded(labels, self._labels)[:]
                score.add(labels, results.predictions, given["seen"])
                unsmoothed.add(labels, self._outputs.choose(given["values"]), given["seen"])
                if log:
                    log.add(piece)
        if wanted.is_smoothed:
            found["unsmoothed"] = unsmoothed.result()
        return found | {"events": events.result(self._labels)} | (log.result() if log else {})

    def _piece(self, batch: Batch, found: Results, seen: np.ndarray) -> dict[str, Any]:
        kept = pa.BufferOutputStream()
        with pa.ipc.new_stream(kept, batch.kept.schema) as stream:
            stream.write_table(batch.kept)
        piece = {"values": found.probabilities, "seen": seen, "dropped": batch.dropped}
        piece |= {"kept": np.frombuffer(kept.getvalue(), np.uint8), **self._placer(batch)}
        self._further = list(found.further)
        piece |= {f"further{i}": own for i, own in enumerate(found.further.values())}
        if batch.labels is not None and self._outputs.classes is not None:
            codes, labels = factorize(match_labels(batch.labels, self._outputs.classes))
            self._labels += [label for label in labels if label not in self._labels]
            piece["labels"] = np.array([*map(self._labels.index, labels), -1])[codes]
        elif batch.labels is not None:
            piece["labels"] = batch.labels
        return piece

    def _results(self, piece: Decoded) -> Results:
        """A set or an interval holds the prediction, and so it must the smoothed one."""
        outputs, values = self._outputs, piece.values
        further = {name: piece.given[f"further{i}"] for i, name in enumerate(self._further)}
        for i, names in enumerate(covering_names(outputs)):
            if names[0] in further and outputs.classes is not None:
                further[names[0]] |= values.argmax(axis=1) == i
            elif names[0] in further:
                for name, widest in zip(names, (np.minimum, np.maximum), strict=True):
                    further[name] = widest(further[name], values[:, i])
        return Results(
            outputs.choose(values), values if self._with_probabilities else None, further
        )


def _recording_columns(
    model: FittedModel, path: str, options: ReadOptions, windows: WindowSettings
) -> tuple[tuple[str, ...], WindowSettings]:
    """As `ordered_table`, by default with the fit's columns. The domain's count among them."""

    def present(names: Sequence[str]) -> tuple[str, ...]:
        return present_keep_columns(path, replace(options, keep=tuple(names))) if names else ()

    columns, windows = ordered_table(path, options, windows)
    if not columns:
        named = model.input_recipe.get("recording", ())
        if len(columns := present(named)) < len(named):
            current_progress().note(
                f"warning: The fit told recordings apart by {listing(named)}, which these rows "
                "lack. If a file holds several, name their columns with --recording."
            )
    domain = options.domain or (model.input_recipe.get("reader") or {}).get("domain")
    return (*present(replace(options, domain=domain).specs("domain")), *columns), windows


def _place_of(output: str | None) -> str:
    if output in (None, "-"):
        return "-"
    location = Location.parse(str(output))
    return str(Path(location.url).resolve()) if location.is_local else str(location)
