"""What ``emfs predict`` prints: counts, scores, events and the time in each class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from emfs_dask.cli.output import aligned
from emfs_dask.data.cells import listing
from emfs_dask.report.findings import Section
from emfs_dask.report.formatting import score_text

if TYPE_CHECKING:
    pass

_MOST_LINES, _WIDTH = 60, 100


def summarize_predictions(counts: dict[str, Any]) -> str:
    sentences = [f"Wrote {counts['rows']:,} rows."]
    if counts["dropped_rows"]:
        sentences.append(f"{counts['dropped_rows']:,} of them lack a value, and so a prediction.")
    if "unknown_rows" in counts:
        sentences.append(f"{counts['unknown_rows']:,} are unlike the source, and flagged unknown.")
    for column, n_rows in counts["unknown_categories"].items():
        sentences.append(f"In {n_rows:,}, {column!r} has a value that the model does not know.")
    if counts["labelled_rows"]:
        title = "Error" if counts["accuracy"] is None else "Accuracy"
        sentences.append(
            f"{title} on the {counts['labelled_rows']:,} with labels: {score_text(counts)}"
        )
    if counts["answered_rows"]:
        sentences.append(
            f"(The {counts['answered_rows']:,} that the fit had answers for do not count.)"
        )
    if counts["labelled_rows"] and "unsmoothed" in counts:
        sentences.append(f"(without smoothing: {score_text(counts['unsmoothed'])})")
    lines = [" ".join(sentences), *_event_lines(counts.get("events"))]
    return "\n".join(lines + _time_lines(counts.get("time_in_class", [])))


def _event_lines(events: Section | None) -> list[str]:
    if not events:
        return []
    names = ("found", "missed", "false_alarms")
    table = [[own["label"], *(f"{own[name]:,}" for name in names)] for own in events["by_class"]]
    return [
        f"The class changes {events['predicted_changes']:,} times, and the label "
        f"{events['true_changes']:,} times.",
        *_shortened([["Events", "Found", "Missed", "False alarms"], *table]),
    ]


def _time_lines(entries: Sequence[Section]) -> list[str]:
    """A line for each person and day, with a column for each class or, if too wide, a line."""
    seconds: dict[str, dict[Any, float]] = {}
    has_days = any(entry["day"] != "day 1" for entry in entries)
    for entry in entries:
        title = " ".join(filter(None, [entry["domain"], entry["day"] * has_days])) or "All"
        seconds.setdefault(title, {})[entry["label"]] = entry["seconds"]
    labels = sorted({entry["label"] for entry in entries})
    table = [[title, *(_duration(own.get(c, 0)) for c in labels)] for title, own in seconds.items()]
    lines = _shortened([["Time in each class", *labels], *table]) if table else []
    if max(map(len, lines), default=0) <= _WIDTH:
        return lines
    table = [[t, c, _duration(own[c])] for t, own in seconds.items() for c in labels if c in own]
    return _shortened([["Time in each class", "Class", "Time"], *table])


def _duration(seconds: float) -> str:
    """As hours, minutes and seconds, which have decimals only if they are few."""
    if 0 < seconds < 9.995:
        return f"0:00:{seconds:05.2f}"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _shortened(table: list[list[Any]]) -> list[str]:
    more = [f"--json gives the other {len(table) - _MOST_LINES:,} lines."]
    return aligned(table[:_MOST_LINES]) + more * (len(table) > _MOST_LINES)


def summarize_corrections(found: dict[str, Any]) -> str:
    lines = []
    for own in found["domains"]:
        changed, whose = own["changed_columns"], "source" if own["is_source"] else "target"
        said = own["held_back"] and f"warning: {own['held_back']}"
        if changed:
            said = f"Corrected {len(changed):,} of {found['columns']:,} columns: {listing(changed)}"
        said = said or "Nothing has shifted, so they are as they were."
        lines.append(f"{own['rows']:,} rows of the {whose} {own['name']!r}. {said}")
    return "\n".join(lines)
