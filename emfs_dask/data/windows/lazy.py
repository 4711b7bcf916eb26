"""The windows of stored recordings, computed only when they are asked for, and their summary."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.system import CPU_COUNT

from emfs_dask.cluster.waiting import worker_threads
from emfs_dask.data.cells import listing, quoted
from emfs_dask.data.readers import Batch, OnRows
from emfs_dask.data.readers.files import PathLike
from emfs_dask.data.safety import refuse_overwriting
from emfs_dask.data.windows.cutting import Arrays, BlockTask, TrialTask, cut
from emfs_dask.data.windows.recipe import WindowRecipe
from emfs_dask.data.windows.recordings import (
    INFO_KEY,
    Clock,
    Recordings,
    describe_missing,
    main_rates,
    read_clocks,
)
from emfs_dask.engine.runner import active_client, compute
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.model.windows.features import find_axes
from emfs_dask.model.windows.recording import FEWEST_SAMPLES, MOST_DOWNSAMPLING, MOST_UPSAMPLING
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore, writing

_CATEGORIES = ("label", "domain", "recording")
_NUMBERS = ("first_row", "last_row", "start", "end")
_MOST_BLOCKS_IN_FLIGHT = 32


@dataclass(frozen=True, kw_only=True)
class WindowBatch(Batch):
    """A batch whose rows are windows, and whose kept columns say ``where`` each one lies.

    ``where`` has the input's ``domain`` and ``recording``, if any; ``first_row`` and ``last_row``,
    which count from 1 and are a text file's lines; and ``start`` and ``end``, in seconds or as
    timestamps. ``counts`` are those of all the input's `Windows`.
    """

    where: pd.DataFrame
    counts: dict[str, Any]


class _GroupedRows(da.Array):
    """Lazy rows that know their ``groups`` and ``recording``. An array made from them does not."""

    groups: da.Array | None = None
    recording: da.Array | None = None


class Windows:
    """Lazy window features. Make them with `cut_windows`.

    Attributes
    ----------
    recipe : WindowRecipe
    names : the features' names
    counts : how many windows there are, and what was filled and left out
    by_label : whether the windows stop at label changes, as training windows do
    source : the store of raw rows that the tasks read
    """

    def __init__(
        self,
        recordings: Recordings,
        recipe: WindowRecipe,
        *,
        by_label: bool,
        clocks: list[Clock] | None = None,
        is_new: bool = False,
    ) -> None:
        """If the recipe ``is_new``, it takes rare labels that each have one row for markers."""
        if by_label and not recordings.values("label"):
            cause = "no row has one. Give --label, --intervals or a --pattern with {label}"
            if recipe.columns.reader.get("label") or "unused_intervals" in recordings.counts:
                cause = "every row's is empty or means none"
            raise InputError(
                f"Training windows need labels, and {cause}. To cut by time alone, give --target."
            )
        self.by_label = by_label
        self.names = recipe.names
        self.source = recordings.store.location
        self._recordings = recordings
        self._clocks = clocks or read_clocks(recordings)
        self._blocks, counts = cut(recordings, recipe, by_label=by_label)
        are_lone = 0 < counts["short_rows"] == counts["short_stretches"]
        are_rare = 3 * counts["short_rows"] <= counts["unlabelled_rows"]
        if is_new and recipe.length and not self._blocks and are_lone and are_rare:
            recipe = replace(recipe, columns=replace(recipe.columns, markers=True))
            self._blocks, counts = cut(recordings, recipe, by_label=by_label)
        self.recipe = recipe
        self._task = (BlockTask if recipe.length else TrialTask)(recordings, recipe)
        running = [clock for clock in self._clocks if clock.bins]
        rates = main_rates(self._clocks, recipe.length)
        self.counts: dict[str, Any] = {
            **counts,
            **recordings.counts,
            "filled_rows": sum(clock.absent_rows(recipe.longest_step) for clock in running),
            "input_rates": [min(rates), max(rates)] if rates else [],
        }
        self._overlap = bool(counts.get("overlapping_markers", recipe.n_overlaps))
        self._check()

    def __len__(self) -> int:
        return int(self.counts["windows"])

    def recut(self, *, by_label: bool) -> Windows:
        """The other cut of the same recordings, without reading the input again."""
        return Windows(self._recordings, self.recipe, by_label=by_label, clocks=self._clocks)

    @property
    def domains(self) -> list[Any]:
        """The domains' names, in the order of their numbers in `sample_domain`."""
        return list(self._recordings.values("domain"))

    @property
    def X(self) -> da.Array:
        """The (windows, features): float32, or float64 if a signal was stored with an offset."""
        x = self._lazy("x", self._recordings.store.x.dtype)
        rows = _GroupedRows(x.dask, x.name, x.chunks, x.dtype)
        rows.groups, rows.recording = self.groups, self.recording
        return rows

    @property
    def groups(self) -> da.Array | None:
        """The ``groups`` that keep overlapping windows together in validation, or None.

        A fit on `X` itself takes them. Pass them on if you compute, slice or transform `X`.
        """
        return self._lazy("groups", float) if self._overlap else None

    @property
    def recording(self) -> da.Array | None:
        """The ``recording`` of a fit and of ``predict_sequence``, which take it from `X` itself.

        Windows that are cut by time get a new one after each gap. Trials and events have None.
        """
        if self.recipe.is_trial or self.recipe.columns.markers:
            return None
        return self._lazy("stream" if self.by_label else "run", np.int64)

    @property
    def y(self) -> da.Array | None:
        """The labels. A window cut by time has its commonest, which may be None."""
        values = self._recordings.values("label")
        if not values:
            return None
        lookup = np.array(values) if self.by_label else self._lookup("label")
        return self._lazy("label", lookup.dtype, lookup)

    @property
    def sample_domain(self) -> da.Array:
        """Each window's domain as a number from 0. Rows with no domain come last."""
        lookup = np.arange(len(self.domains) + 1)
        return self._lazy("domain", lookup.dtype, lookup)

    def batches(self) -> Iterator[WindowBatch]:
        """Compute the windows in order, a bounded number at a time."""
        for block in self._computed():
            categories = self._categories(block)
            labels = categories.pop("label", None)
            where = pd.DataFrame({**categories, **{name: block[name] for name in _NUMBERS}})
            if self._recordings.store.info.get("timestamps"):
                for name in ("start", "end"):
                    microseconds = np.rint(block[name] * 1e6).astype(np.int64)
                    where[name] = pd.to_datetime(microseconds, unit="us", utc=True)
            yield WindowBatch(
                x=block["x"],
                names=self.names,
                labels=labels,
                kept=pa.table(where),
                dropped=np.zeros(len(where), dtype=bool),
                file=str(self.source),
                rows=block["first_row"],
                where=where,
                counts=self.counts,
            )

    def write(self, store: PathLike, progress: OnRows | None = None) -> RowStore:
        """Store the windows as a table of rows. ``progress`` gets the number and share done."""
        location = Location.parse(store)
        if self.source.url.rpartition("/")[0] != location.url:  # raw rows may wait in the output
            refuse_overwriting(location, [self.source])
        numbers = [*_NUMBERS, *["groups"] * self._overlap]
        with writing(location, len(self.names), self.names) as writer:
            for block in self._computed():
                writer.append(block["x"], self._categories(block), {n: block[n] for n in numbers})
                if progress:
                    progress(writer.n_rows, writer.n_rows / len(self))
            cut_by = "label" if self.by_label else "time"
            cut_by = "marker" if "markers" in self.counts else cut_by
            info = {
                "windows": self.recipe.to_json(),
                "cut_by": cut_by,
                "window_counts": self.counts,
                "timestamps": bool(self._recordings.store.info.get("timestamps")),
            }
            return writer.finish(info)

    def _lookup(self, name: str) -> np.ndarray:
        return np.array([*self._recordings.values(name), None], dtype=object)

    def _categories(self, block: Arrays) -> Arrays:
        present = (name for name in _CATEGORIES if self._recordings.values(name))
        return {name: self._lookup(name)[block[name]] for name in present}

    def _delayed(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        opaque = partial(dask.delayed, traverse=False)
        task, call = opaque(self._task), dask.delayed(method)
        return [call(task, opaque(block), *arguments) for block in self._blocks]

    def _lazy(self, name: str, dtype: Any, lookup: np.ndarray | None = None) -> da.Array:
        width = [len(self.names)] * (name == "x")
        sizes = (sum(len(piece.windows) for piece in block) for block in self._blocks)
        blocks = zip(self._delayed(BlockTask.one, name, lookup), sizes, strict=True)
        return da.concatenate([da.from_delayed(b, (n, *width), dtype) for b, n in blocks])

    def _computed(self) -> Iterator[Arrays]:
        client = active_client()
        threads = CPU_COUNT if client is None else sum(worker_threads(client).values())
        at_once = min(_MOST_BLOCKS_IN_FLIGHT, 2 * max(1, threads))
        blocks = self._delayed(BlockTask.compute)
        for done in range(0, len(blocks), at_once):
            yield from compute(*blocks[done : done + at_once])

    def _check(self) -> None:
        recipe, rates = self.recipe, self.counts["input_rates"]
        if not len(self):
            raise InputError(_why_no_window(recipe, self.counts))
        slowest, fastest = rates
        if recipe.rate > MOST_UPSAMPLING * fastest or fastest > MOST_DOWNSAMPLING * recipe.rate:
            raise InputError(
                f"The recordings have {fastest:g} rows a second, too far from the windows' "
                f"{recipe.rate:g} Hz to resample. Check --time-unit and --rate."
            )
        if recipe.columns.markers and "markers" not in self.counts:
            warnings.warn(
                "No row has a marker, so the windows follow one another by time. To start them at "
                "events, name the markers' column with --label, or give --intervals.",
                AdaptationWarning,
                stacklevel=2,
            )
        if slowest < 0.9 * recipe.rate:
            warnings.warn(
                f"A recording has {slowest:g} rows a second, fewer than the windows' "
                f"{recipe.rate:g} Hz, so its highest bands hold little. "
                f"Cutting all recordings with --rate {slowest:g} makes them comparable.",
                AdaptationWarning,
                stacklevel=2,
            )


def _why_no_window(recipe: WindowRecipe, counts: dict[str, Any]) -> str:
    if not recipe.length:
        return (
            f"None of the {counts['recordings']:,} trials has {FEWEST_SAMPLES} samples at "
            f"{recipe.rate:g} Hz and, for training, a label. Check --trial."
        )
    if counts.get("markers"):
        return (
            f"None of the {counts['markers']:,} markers has {recipe.length:g} s of readings after "
            "it without a gap. Lower --length."
        )
    causes = [
        f"There is no window: none of the {counts['recordings']:,} recordings lasts "
        f"{recipe.length:g} s without a gap or, for training, a change of label. Lower --length."
    ]
    if counts["unlabelled_rows"] and counts["short_stretches"] and not recipe.columns.markers:
        causes.append("If the labels mark events, start a window at each with --markers.")
    if counts["input_rates"]:
        causes.append(f"The times give {counts['input_rates'][1]:g} rows a second.")
    if counts["gaps"]:
        causes.append(
            f"There are {counts['gaps']:,} gaps longer than {recipe.longest_step:.3g} s: "
            "check --time-unit, or raise --max-gap."
        )
    if counts["time_reversals"]:
        causes.append(
            f"Time runs backwards {counts['time_reversals']:,} times: sort the rows. Every "
            "column that tells people or devices apart must be a --domain or a --recording."
        )
    if counts["incomplete_rows"] and counts["missing_by_channel"]:
        causes.append(describe_missing(counts["missing_by_channel"]))
    return " ".join(causes)


# In words


_MOST_CHANNELS = 8
_TITLES = {
    "filled_readings": "Missing readings filled",
    "filled_rows": "Skipped rows filled",
    "incomplete_rows": "Incomplete rows dropped",
    "unit_rows": "Rows of units skipped",
    "retimed_rows": "Rows timed by their count, since their stamps are bunched or jitter",
    "late_rows": "Readings dropped for coming late",
    "unjoined_rows": "Readings outside the other sensors' time",
    "unused_intervals": "Intervals that hold no reading",
    "markers_without_window": "Markers too close to a gap or the end",
    "gaps": "Gaps in time",
    "time_reversals": "Steps back in time",
    "unlabelled_rows": "Unlabelled rows skipped",
    "short_stretches": "Stretches shorter than a window",
    "short_rows": "Rows in those stretches",
    "recordings": "Recordings",
    "recordings_without_window": "Recordings with no window",
}


def describe_counts(counts: Mapping[str, Any]) -> list[str]:
    """A line for each count that is not zero."""
    lines = [f"{title}: {counts[name]:,}" for name, title in _TITLES.items() if counts.get(name)]
    if missing := counts.get("missing_by_channel"):
        worst = sorted(missing, key=missing.get, reverse=True)[:_MOST_CHANNELS]
        more = f" and {len(missing) - len(worst):,} more" if len(missing) > len(worst) else ""
        listed = ", ".join(f"{quoted(name)} {missing[name]:,}" for name in worst)
        lines.insert(0, f"Missing readings by channel: {listed}{more}")
    return lines


def describe_rates(rates: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{rate:g}" for rate in rates)) + " Hz"


def summarize(store: RowStore) -> tuple[dict[str, Any], str]:
    """The store as JSON values, and in words."""
    n_rows, width = store.shape
    recipe = store.info.get("windows")
    counts = store.info.get("window_counts") or store.info.get(INFO_KEY, {})
    fields = {"store": str(store.location), "rows": n_rows, "features": width, **counts}
    lines = [f"{store.location}: {n_rows:,} {'windows' if recipe else 'rows'}, {width:,} features"]
    if recipe:
        fields |= {name: recipe[name] for name in ("length", "step", "rate", "max_gap", "channels")}
        fields["cut_by"] = store.info["cut_by"]
        cut = "One row for each trial"
        if recipe["length"]:
            cut = f"Cut by {fields['cut_by']}: {recipe['length']:g} s every {recipe['step']:g} s"
        if counts.get("markers"):
            cut = f"Cut at markers: {recipe['length']:g} s from each"
        lines += [
            f"{cut}, at {recipe['rate']:g} Hz",
            f"Input: {counts['input_rows']:,} rows at {describe_rates(counts['input_rates'])}",
            f"Channels: {listing(recipe['channels'])}",
        ]
        if joined := counts.get("sensor_rates"):
            rates = (f"{quoted(name)} at {describe_rates(own)}" for name, own in joined.items())
            lines.append(f"Joined by time: {', '.join(rates)}")
        if sensors := find_axes(recipe["channels"], unnamed=recipe["feature_set"] > 1)[0]:
            lines.append(f"Sensors with three axes: {listing(sensors)}")
    for title, name in {"classes": "label", "domains": "domain"}.items():
        fields[title] = Recordings(store).values(name) or None
        if fields[title]:
            lines.append(f"{title.capitalize()}: {listing(map(str, fields[title]))}")
    return fields, "\n".join(lines + describe_counts(counts))
