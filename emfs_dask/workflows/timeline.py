"""The report's timeline: the start of a few of the target's recordings, decoded."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.checking.events import Bouts, EventScore
from emfs_dask.data.readers import label_text
from emfs_dask.estimators.rowwise import map_rows, was_answered
from emfs_dask.estimators.sequences import Runs
from emfs_dask.model.base import steps
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.smoothing import UNSMOOTHED, Filter, Series
from emfs_dask.report.findings import Section
from emfs_dask.report.sections import class_numbers
from emfs_dask.workflows.sequences import StoredRecordings, is_sparser
from emfs_dask.workflows.targets import TargetRows, read_at

_MOST_RECORDINGS, _MOST_WINDOWS = 8, 2500
_MOST_CELLS, _ROWS_AT_ONCE = 2**23, 2**18


def describe_timeline(model: FittedModel, rows: TargetRows) -> Section | None:
    """None unless the rows are a classifier's windows."""
    origin, classes = rows.origin, model.outputs.classes
    recordings = StoredRecordings.of(origin)
    if recordings is None or classes is None or origin.shape[0] != rows.store.shape[0]:
        return None
    chosen, n_recordings = _choose(recordings, rows)
    recipe = origin.info["windows"]
    smoother: Filter = UNSMOOTHED
    if model.smoothing and not is_sparser(recipe, model.input_recipe.get("windows")):
        smoother = model.smoother(causal=False)
    events, lanes = EventScore(), []
    for places, n_windows in chosen:
        own, x = model.only(read_at(rows.column, places[:1])[0]), rows.matrix_at(places)
        start, end = (read_at(origin.numbers[name], places) for name in ("start", "end"))
        runs = Runs.of_windows(recipe)(np.zeros(len(places)), start)
        predicted = smoother.decode(Series(map_rows(own, own.values, x), runs)).argmax(axis=1)
        is_last, labels = np.r_[runs[1:] != runs[:-1], True], np.full(len(places), -1)
        if rows.store.labels is not None:
            given = read_at(rows.store.labels, places)
            labels = class_numbers(given, classes)
            labels[(labels < 0) & pd.notna(given)] = len(classes)
            events.add(runs, is_last, np.where(was_answered(own, x), -1, labels), predicted)
        # A clock that starts again goes on where it stopped.
        steps_back = np.where(np.diff(start) > 0, 0, end[:-1] - start[1:])
        later = np.r_[0, np.cumsum(steps_back)] - start[0]
        windows = pd.DataFrame({"run": runs, "is_last": is_last})
        windows = windows.assign(start=start + later, end=end + later)
        names = rows.describe(places[:1]).reindex(columns=["domain", "recording"]).iloc[0].dropna()
        lanes.append(
            {
                "name": " ".join(map(label_text, names)) or rows.default_group,
                "is_whole": n_windows == len(places),
                "predicted": _spans(windows, predicted),
                "labelled": _spans(windows, labels) if (labels >= 0).any() else None,
            }
        )
    return {
        "recordings": lanes,
        "n_recordings": n_recordings,
        "smoothed": smoother is not UNSMOOTHED,
        "events": events.result([*map(label_text, classes), "(no such class)"]),
    }


def _choose(recordings: StoredRecordings, rows: TargetRows) -> tuple[list[Any], int]:
    """Each one's first windows, and their number. Every target gets one before any gets two."""
    pieces = list(steps(0, recordings.shape[0], _ROWS_AT_ONCE))
    sizes: Counter[tuple[float, int]] = Counter()
    for some in pieces:
        sizes.update(zip(recordings[some].tolist(), rows.column.codes[some].tolist(), strict=True))
    found = pd.DataFrame(list(sizes), columns=["key", "target"]).assign(size=list(sizes.values()))
    turns = found.groupby("target").cumcount()
    shown = found.loc[turns.nsmallest(_MOST_RECORDINGS).index.sort_values()]
    most = min(_MOST_WINDOWS, max(1, _MOST_CELLS // rows.store.shape[1]))
    places = dict.fromkeys(shown["key"], np.zeros(0, dtype=np.int64))
    for some in pieces:
        keys = recordings[some]
        for key, own in places.items():
            places[key] = np.r_[own, some.start + np.flatnonzero(keys == key)][:most]
    return list(zip(places.values(), shown["size"], strict=True)), len(found)


def _spans(windows: pd.DataFrame, codes: np.ndarray) -> np.ndarray:
    """(bouts, 3): the start and the end in seconds, and the class."""
    bouts = Bouts([]).add(windows.assign(code=codes))
    return bouts.loc[bouts["code"] >= 0, ["start", "end", "code"]].to_numpy(float)
