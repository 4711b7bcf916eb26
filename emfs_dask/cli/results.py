"""The results of the commands, each as text for a terminal and as JSON values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from emfs_dask.engine.plan import format_size
from emfs_dask.report.cautions import cautions
from emfs_dask.report.findings import Findings
from emfs_dask.report.geometry import most_shifted
from emfs_dask.workflows.fitting import FinishedRun
from emfs_dask.workflows.metrics import METRICS
from emfs_dask.workflows.runs import reading_notes

_LISTED = 20
_BASELINES = {
    "landmarks": "ridge on the same features of all rows, with no filter",
    "emfs": "the same fit without the target",
}


def summarize_fit(run: FinishedRun) -> tuple[dict[str, Any], str]:
    model, source, target, reported = run.model, run.source, run.target, run.reported
    changes = reported.findings.changes if reported.findings else None
    fields = {
        "run": str(run.workspace.location),
        "model": str(run.workspace.model),
        "report": reported.page and str(reported.page),
        "source_rows": source.shape[0],
        "target_rows": target.shape[0] if target else 0,
        "classes": model.classes_.tolist(),
        "scale": model.scale_,
        "mapped_features": model.n_mapped_features_,
        "selected_features": len(model.selected_),
        "rounds": len(model.history_),
        "held_back": model.held_back_,
        "target_accuracy": reported.accuracy,
        "baseline_accuracy": changes["accuracy_before"] if changes else None,
    }
    for name, store in {"source": source, "target": target}.items():
        counts = store.info["counts"] if store else {}
        fields[f"{name}_dropped_rows"] = counts.get("dropped_rows", 0)
        fields[f"{name}_filled_values"] = counts.get("filled_values", 0)
    lines = [
        f"Selected {len(model.selected_):,} of {model.n_mapped_features_:,} features in "
        f"{len(model.history_)} round(s), from {source.shape[0]:,} source rows.",
        *reading_notes(source, target),
    ]
    if model.held_back_:
        lines.append(f"Held back: {model.held_back_}")
    if reported.accuracy is not None and changes and changes["accuracy_before"] is not None:
        is_whole = (changes["baseline_rows"], changes["compared_rows"]) == (
            fields["source_rows"],
            fields["target_rows"],
        )
        lines += [
            f"Accuracy before adaptation: {changes['accuracy_before']:.1%}"
            + ("" if is_whole else " (from a sample)"),
            f"Accuracy after adaptation:  {reported.accuracy:.1%}",
        ]
    elif reported.accuracy is not None:
        lines.append(
            f"Accuracy on the target's labels, which the fit did not see: {reported.accuracy:.1%}"
        )
    lines.append(f"Model: {run.workspace.model}")
    if reported.page:
        lines.append(f"Report: {reported.page}")
    return fields, "\n".join(lines)


def summarize_report(findings: Findings, page: str) -> tuple[dict[str, Any], str]:
    """The page's main figures. The text holds only its cautions and its path."""
    about, changes = findings.about, findings.changes
    features = findings.features or {"names": [], "weights": []}
    counted = ("source_rows", "target_rows", "sampled_source_rows", "sampled_target_rows")
    warned = [f"{title}. {text}" for title, text in cautions(findings)]
    fields = {
        "report": page,
        **{name: about[name] for name in ("estimator", *counted, "held_back")},
        "cautions": warned,
        "target_accuracy": findings.score["accuracy"] if findings.score else None,
        "mean_confidence": findings.confidence["mean"] if findings.confidence else None,
        "changes": changes
        and {k: v for k, v in changes.items() if k.endswith("_rows") or k.startswith("accuracy_")},
        "classes": findings.classes,
        "sources": findings.sources,
        "rounds": findings.rounds,
        "features": [
            {"name": name, "weight": float(weight)}
            for name, weight in zip(features["names"][:_LISTED], features["weights"], strict=False)
        ],
        "shifted_columns": most_shifted(findings.columns, _LISTED) if findings.columns else [],
    }
    return fields, "\n".join([*warned, f"Report: {page}"])


def summarize_landmarks(run: FinishedRun) -> tuple[dict[str, Any], str]:
    model, store, reported = run.model, run.source, run.reported
    sources = model.source_report_
    totals = {n: sum(entry[n] for entry in sources) for n in ("rows", "landmarks", "suspect_rows")}
    suspects = [entry["source"] for entry in sources if entry["suspect"]]
    fields = {
        "run": str(run.workspace.location),
        "model": str(run.workspace.model),
        "report": reported.page and str(reported.page),
        **totals,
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


def summarize_plan(plan: dict[str, Any]) -> tuple[dict[str, Any], str]:
    size = {name: format_size(value) for name, value in plan.items() if name.endswith("_bytes")}
    row_bytes = plan["disk_bytes"] - (plan["map_bytes"] if plan["stored"] else 0)
    if plan["stored"]:
        height, width = plan["map_chunk"]
        chunks = f"{plan['map_chunks']:,} chunks of {height:,} x {width:,}"
        the_map = f"{size['map_bytes']} for the map, in {chunks}"
    elif plan["why_streamed"]:
        the_map = f"the map is streamed, because {plan['why_streamed']}"
    else:
        the_map = "the map is streamed"
    lines = {
        "Data": f"{plan['rows']:,} rows, {plan['columns']:,} columns, {plan['classes']:,} classes",
        "Features": f"{plan['mapped_features']:,}",
        "Tasks": f"{plan['tasks_per_pass']:,} a pass, each on {plan['block_rows']:,} rows "
        f"and {plan['features_per_task']:,} features",
        "Disk": f"{format_size(row_bytes)} for the rows; {the_map}",
        "Workers": f"{plan['workers']:,}, each at most {size['worker_peak_bytes']} "
        f"of {size['worker_memory_bytes']}",
        "Driver": f"at most {size['driver_peak_bytes']} of {size['driver_memory_bytes']}",
    }
    return plan, "\n".join(f"{name + ':':<10}{text}" for name, text in lines.items())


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
