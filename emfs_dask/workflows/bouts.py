"""The file of bouts, and the time in each class by person and day."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emfs_dask.checking.events import Bouts
from emfs_dask.data.predictions import PredictionWriter
from emfs_dask.estimators.sequences import Decoded
from emfs_dask.model.dates import DAY
from emfs_dask.model.windows.recording import SECONDS_IN
from emfs_dask.workflows.sequences import Placer

_DATED = 1e8, 5e9  # seconds that can only count from 1970


class BoutLog:
    """Takes the decoded windows piece by piece. The ``placer`` has seen all of them.

    Numeric times are written in the input's ``unit``, in which ``--intervals`` reads them. A day
    ends at midnight in the ``zone``.
    """

    def __init__(
        self,
        classes: np.ndarray,
        placer: Placer,
        writer: PredictionWriter | None,
        unit: str,
        zone: str | None,
    ) -> None:
        self._classes, self._writer, self._zone = classes, writer, zone or "UTC"
        self._names, self._timestamps = list(placer.names), placer.timestamps
        self._unit = SECONDS_IN[unit]
        self._bouts = Bouts(["windows", "confidence"])
        self._seconds: dict[tuple[Any, str, int], float] = defaultdict(float)
        self._counts: Counter[tuple[Any, str, int]] = Counter()

    def add(self, piece: Decoded) -> None:
        rows = pd.DataFrame({name: piece.given[name] for name in ("source", "start", "end")})
        rows = rows.assign(run=piece.given["runs"], is_last=piece.is_last, windows=1)
        codes, confidence = piece.values.argmax(axis=1), piece.values.max(axis=1)
        bouts = self._bouts.add(rows.assign(code=codes, confidence=confidence))
        if bouts.empty:
            return
        if self._writer:
            self._writer.write_table(self._table(bouts))
        for source, code, start, end in bouts[["source", "code", "start", "end"]].itertuples(False):
            for place, (day, seconds) in enumerate(self._days(start, end)):
                self._seconds[key := (self._names[source][0], day, code)] += seconds
                self._counts[key] += place == 0

    def result(self) -> dict[str, Any]:
        """A bout counts on the day that it begins."""
        classes = self._classes.tolist()
        order = sorted(self._seconds, key=lambda key: (key[0] or "", len(key[1]), *key[1:]))
        entries = [
            {"domain": key[0], "day": key[1], "label": classes[key[2]]}
            | {"seconds": round(self._seconds[key], 6), "bouts": self._counts[key]}
            for key in order
        ]
        return {"bouts": self._counts.total(), "time_in_class": entries}

    def _table(self, bouts: pd.DataFrame) -> pa.Table:
        columns = {}
        for place, name in enumerate(("domain", "recording")):
            values = [own[place] for own in self._names]
            if any(value is not None for value in values):
                columns[name] = pa.array(values, pa.string()).take(bouts["source"].to_numpy())
        for name in ("start", "end"):
            microseconds = np.rint(bouts[name].to_numpy() * 1e6)
            if self._timestamps:
                columns[name] = pa.array(microseconds.astype(np.int64), pa.timestamp("us", "UTC"))
            else:
                columns[name] = pa.array((microseconds / (self._unit * 1e6)).round(6))
        columns["class"] = pa.array(self._classes[bouts["code"].to_numpy()].tolist())
        columns["confidence"] = pa.array((bouts["confidence"] / bouts["windows"]).round(4))
        return pa.table(columns)

    def _days(self, start: float, end: float) -> Iterator[tuple[str, float]]:
        """Each day's date or number, and the seconds of the span that lie in it."""
        is_dated = self._timestamps or _DATED[0] < start < _DATED[1]
        while start < end:
            if is_dated:
                day, midnight = self._date_at(start)
            else:
                number = math.floor(start / DAY) + 1
                day, midnight = f"day {number}", number * DAY
            yield day, min(end, midnight) - start
            start = midnight

    def _date_at(self, seconds: float) -> tuple[str, float]:
        """And when it ends. Clocks may change at midnight, or earlier in the day."""
        date = pd.Timestamp(seconds, unit="s", tz=self._zone).tz_localize(None).normalize()
        midnight = (date + pd.Timedelta(days=1)).tz_localize(self._zone, True, "shift_forward")
        return f"{date:%Y-%m-%d}", max(midnight.timestamp(), seconds + 1e-6)
