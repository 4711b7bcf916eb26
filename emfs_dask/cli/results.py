"""What the commands that plan or write a run print, as text and as JSON values."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any

from emfs_dask.checking.metrics import ERROR_METRICS
from emfs_dask.cli.output import aligned, printable
from emfs_dask.cli.verdicts import about_smoothing, source_lines, summarize_verdicts
from emfs_dask.data.cells import listing
from emfs_dask.engine.plan import format_size
from emfs_dask.report.advice import cautions
from emfs_dask.report.findings import Findings, Section, most_shifted, ranked_columns
from emfs_dask.report.formatting import cell, score_text
from emfs_dask.report.verdicts import source_quality
from emfs_dask.workflows.fitting import FinishedRun
from emfs_dask.workflows.runs import reading_notes

if TYPE_CHECKING:
    from emfs_dask.storage.run import Run
    from emfs_dask.workflows.adapting import AdaptedRun
    from emfs_dask.workflows.reports import RunReport

_LISTED = 20


def summarize_fit(run: FinishedRun, typed_run: str) -> tuple[dict[str, Any], str]:
    """The features and rounds are those of the only target, or of the model that targets share."""
    source, target, report = run.source, run.target.store if run.target else None, run.report
    verdicts, about_targets, step = summarize_verdicts(
        run.model, report.verdicts, typed_run, has_target=target is not None
    )
    model = run.model.for_target()
    changes = (report.findings and report.findings.changes) or {}
    classes = getattr(model, "classes_", None)
    score = report.assessment.score if report.assessment else None
    metrics = ERROR_METRICS if classes is None else ("accuracy",)
    after = {name: (score or {}).get(name) for name in ("accuracy", *metrics)}
    before = {name: changes.get(f"{name}_before") for name in after}
    fields = {
        **_run_fields(run.workspace, report),
        "source_rows": source.shape[0],
        "target_rows": target.shape[0] if target else 0,
        "task": "regression" if classes is None else "classification",
        "classes": None if classes is None else classes.tolist(),
        "scale": model.scale_,
        "mapped_features": model.n_mapped_features_,
        "selected_features": len(set(model.selected_)),
        "rounds": len(model.history_),
        "held_back": run.model.model_.held_back,
        **verdicts,
        **{f"target_{name}": value for name, value in after.items()},
        **{f"baseline_{name}": value for name, value in before.items()},
    }
    for name, store in {"source": source, "target": target}.items():
        counts = store.info["counts"] if store else {}
        fields[f"{name}_dropped_rows"] = counts.get("dropped_rows", 0)
        fields[f"{name}_filled_values"] = counts.get("filled_values", 0)
    lines = [
        f"Selected {len(set(model.selected_)):,} of {model.n_mapped_features_:,} features in "
        f"{len(model.history_)} round(s), from {source.shape[0]:,} source rows.",
        *reading_notes(source, target),
    ]
    held_back = fields["held_back"]
    if held_back and not any(held_back in own["reasons"] for own in report.verdicts):
        lines.append(f"Held back: {held_back}")
    title = "Error" if classes is None else "Accuracy"
    if score and before[metrics[0]] is not None:
        is_whole = changes["compared_rows"] == fields["target_rows"]
        remark = "" if is_whole else " (from a sample)"
        lines += [
            f"{title} before adaptation: {score_text(before)}{remark}",
            f"{title} after adaptation:  {score_text(score)}",
        ]
    elif score:
        unseen = "on the target's labels, which the fit did not see"
        lines.append(f"{title} {unseen}: {score_text(score)}")
    return fields, "\n".join([*lines, *about_targets, *_run_lines(fields), step])


def summarize_adaptation(done: AdaptedRun, run: str) -> tuple[dict[str, Any], str]:
    report, rows = done.report, done.rows
    about, lines, step = summarize_verdicts(done.model, report.verdicts, run, has_target=True)
    fields = {
        **_run_fields(done.workspace, report),
        "target_rows": rows.store.shape[0],
        "known_targets": done.model.targets_,
        **about,
    }
    first = (
        f"Adapted to {listing(map(str, rows.sizes))}, from {rows.store.shape[0]:,} rows. "
        f"The model knows {len(done.model.targets_):,} target(s)."
    )
    lines = [first, *reading_notes(None, rows.store), *lines, *_run_lines(fields), step]
    return fields, "\n".join(lines)


def summarize_landmarks(run: FinishedRun) -> tuple[dict[str, Any], str]:
    model, store, report = run.model, run.source, run.report
    sources = model.source_report_
    totals = {n: sum(entry[n] for entry in sources) for n in ("rows", "landmarks", "suspect_rows")}
    suspects = [entry["source"] for entry in sources if entry["suspect"]]
    source, (smoothing, smoothing_lines) = source_quality(model.model_), about_smoothing(model)
    fields = {
        **_run_fields(run.workspace, report),
        **smoothing,
        **totals,
        "dropped_rows": store.info["counts"]["dropped_rows"],
        "filled_values": store.info["counts"]["filled_values"],
        "classes": model.classes_.tolist(),
        "scale": model.scale_,
        "sigma": model.sigma_,
        "regularization": model.regularization_,
        "sources": sources,
        "suspect_sources": suspects,
        **source,
    }
    table = [["Source", "Rows", "Landmarks", "Suspect rows", "Disagrees, %", ""]]
    for entry in sources:
        counts = (f"{entry[name]:,}" for name in totals)
        verdict = "suspect" if entry["suspect"] else ""
        table.append([entry["source"], *counts, cell("share", entry["disagreement"]), verdict])
    lines = [
        f"Trained on {totals['landmarks']:,} landmarks of {totals['rows']:,} rows.",
        *reading_notes(store, None),
        *aligned(table),
        *source_lines(source),
        *smoothing_lines,
    ]
    if suspects:
        lines.append(f"Suspect sources: {', '.join(map(printable, suspects))}")
    return fields, "\n".join([*lines, *_run_lines(fields)])


def _run_fields(run: Run, report: RunReport) -> dict[str, Any]:
    page = report.page and str(report.page)
    return {"run": str(run.location), "model": str(run.model), "report": page}


def _run_lines(fields: dict[str, Any]) -> list[str]:
    return [f"{name.title()}: {fields[name]}" for name in ("model", "report") if fields[name]]


def summarize_report(findings: Findings, page: str) -> tuple[dict[str, Any], str]:
    """The page's main figures. The text holds only its cautions and its path."""
    about, changes, score = findings.about, findings.changes, findings.score or {}
    metrics = (*ERROR_METRICS, "bias") if findings.is_regression else ()
    features = findings.features or {"names": [], "weights": []}
    counted = ("source_rows", "target_rows", "sampled_source_rows", "sampled_target_rows")
    warned = [f"{title}. {text}" for title, text in cautions(findings)]
    fields = {
        "report": page,
        **{name: about[name] for name in ("estimator", *counted, "held_back")},
        "cautions": warned,
        "verdict": findings.verdict,
        **{f"target_{name}": score.get(name) for name in ("accuracy", *metrics)},
        "mean_confidence": findings.confidence["mean"] if findings.confidence else None,
        "changes": changes and {k: v for k, v in changes.items() if isinstance(v, Real | None)},
        "classes": findings.classes,
        "outputs": _distributions(findings),
        "by_output": [
            {"name": own.about["output"], "score": own.score, "outputs": _distributions(own)}
            for own in map(findings.of_output, range(len(findings.by_output)))
        ],
        "sources": findings.sources,
        "rounds": findings.rounds,
        "features": [
            {"name": name, "weight": float(weight)}
            for name, weight in zip(features["names"][:_LISTED], features["weights"], strict=False)
        ],
        "correction": findings.correction,
        "important_columns": ranked_columns(findings.importance, _LISTED),
        "shifted_columns": most_shifted(findings.columns, _LISTED) if findings.columns else [],
    }
    return fields, "\n".join([*warned, f"Report: {page}"])


def _distributions(findings: Findings) -> list[Section] | None:
    groups = findings.outputs["groups"] if findings.outputs else None
    return groups and [{k: v for k, v in own.items() if k != "counts"} for own in groups]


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
    labels = f"{plan['classes']:,} classes" if plan["classes"] else "a regression"
    lines = {
        "Data": f"{plan['rows']:,} rows, {plan['columns']:,} columns, {labels}",
        "Features": f"{plan['mapped_features']:,}",
        "Tasks": f"{plan['tasks_per_pass']:,} a pass, each on {plan['block_rows']:,} rows "
        f"and {plan['features_per_task']:,} features",
        "Disk": f"{format_size(row_bytes)} for the rows; {the_map}",
        "Workers": f"{plan['workers']:,}, each at most {size['worker_peak_bytes']} "
        f"of {size['worker_memory_bytes']}",
        "Driver": f"at most {size['driver_peak_bytes']} of {size['driver_memory_bytes']}",
    }
    if passes := plan["passes"]:
        uses = "".join(f"\n{'':<10}{count:,} for {use}" for use, count in passes.items())
        lines["Passes"] = f"at most {sum(passes.values()):,} over the rows:{uses}"
    if not plan["workers"]:
        lines["Workers"] = "none, since the input is small: the command's own threads do the work"
    return plan, "\n".join(f"{name + ':':<10}{text}" for name, text in lines.items())
