"""What a store of windows or of a data set holds, and what was filled and left out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from emfs_dask.data.readers.names import listing, quoted
from emfs_dask.data.windows.recordings import INFO_KEY
from emfs_dask.model.windows.axes import find_axes
from emfs_dask.storage.rows import RowStore

_MOST_CHANNELS = 8
_TITLES = {
    "filled_readings": "Missing readings filled",
    "filled_rows": "Skipped rows filled",
    "incomplete_rows": "Incomplete rows dropped",
    "unit_rows": "Rows of units skipped",
    "late_rows": "Readings dropped for coming late",
    "unjoined_rows": "Readings outside the other sensors' time",
    "unused_intervals": "Intervals that hold no reading",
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
        fields[title] = (
            (store.categories[name].values or None) if name in store.categories else None
        )
        if fields[title]:
            lines.append(f"{title.capitalize()}: {listing(map(str, fields[title]))}")
    return fields, "\n".join(lines + describe_counts(counts))
