"""A landmark fit, and an evaluation, as tables for a terminal and as JSON values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from emfs_dask.estimators.landmark_classifier import LandmarkClassifier
from emfs_dask.report.runs import Reported, reading_notes
from emfs_dask.storage.rows import RowStore
from emfs_dask.workflows.metrics import METRICS
from emfs_dask.workflows.runs import Run

_BASELINES = {
    "landmarks": "ridge on the same features of all rows, with no filter",
    "emfs": "the same fit without the target",
}


def summarize_landmarks(
    model: LandmarkClassifier, run: Run, store: RowStore, reported: Reported
) -> tuple[dict[str, Any], str]:
    sources = model.source_report_
    totals = {n: sum(entry[n] for entry in sources) for n in ("rows", "landmarks", "suspect_rows")}
    suspects = [entry["source"] for entry in sources if entry["suspect"]]
    fields = {
        "run": str(run.workspace.location),
        "model": str(run.workspace.model),
        "report": reported.page and str(reported.page),
        **totals,
        "ignored_rows": store.shape[0] - totals["rows"],
        "dropped_rows": store.info["counts"]["dropped_rows"],
        "filled_values": store.info["counts"]["filled_values"],
        "classes": model.classes_.tolist(),
        "scale": model.scale_,
        "sigma": model.sigma_,
        "regularization": model.regularization_,
        "sources": sources,
        "suspect_sources": suspects,
    }
    table = [["Source", "Rows", "Landmarks", "Suspect rows", "Disagrees, %", ""]]
    for entry in sources:
        counts = (f"{entry[name]:,}" for name in totals)
        verdict = "suspect" if entry["suspect"] else ""
        table.append([entry["source"], *counts, _percent(entry["disagreement"]), verdict])
    lines = [
        f"Trained on {totals['landmarks']:,} landmarks of {totals['rows']:,} rows.",
        *reading_notes(store, None),
        *_aligned(table),
    ]
    if fields["ignored_rows"]:
        lines.append(f"Ignored {fields['ignored_rows']:,} row(s) whose domain is negative.")
    if suspects:
        lines.append(f"Suspect sources: {', '.join(map(_printable, suspects))}")
    lines.append(f"Model: {run.workspace.model}")
    if reported.page:
        lines.append(f"Report: {reported.page}")
    return fields, "\n".join(lines)


def summarize_evaluation(method: str, found: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """``found`` comes from `workflows.evaluation.leave_one_domain_out`."""

    def cells(entry: dict[str, Any]) -> list[str]:
        return [_percent(entry[side][m]) for m in METRICS for side in ("model", "baseline")]

    p_values = (found["wilcoxon_p"][metric] for metric in METRICS)
    table = [
        ["Left out", "Rows", "Accuracy", "baseline", "Macro-F1", "baseline", "AUC", "baseline"],
        *([entry["domain"], f"{entry['rows']:,}", *cells(entry)] for entry in found["domains"]),
        ["Mean", "", *cells(found["mean"])],
        ["Wilcoxon p", "", *(c for p in p_values for c in ("-" if p is None else f"{p:.3f}", ""))],
    ]
    lines = [*_aligned(table), f"Scores are in %. The baseline is {_BASELINES[method]}."]
    return {"method": method, "baseline": _BASELINES[method], **found}, "\n".join(lines)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def _printable(name: Any) -> str:
    """A name must not break the table, or act on the terminal."""
    return str(name) if str(name).isprintable() else repr(name)


def _aligned(table: Sequence[Sequence[Any]]) -> list[str]:
    rows = [[_printable(cell) for cell in row] for row in table]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    ]
