"""The results of the commands, each as text for a terminal and as JSON values."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

from emfs_dask.checking.metrics import CLASS_METRICS, ERROR_METRICS
from emfs_dask.cli.output import aligned, printable
from emfs_dask.data.cells import listing
from emfs_dask.data.predictions import numbered
from emfs_dask.engine.plan import format_size
from emfs_dask.estimators.adapting import can_adapt
from emfs_dask.evaluation.scores import EVENT_COUNTS, SMOOTHED, wilcoxon_p
from emfs_dask.report.advice import (
    as_argument,
    cautions,
    next_step,
    trend,
    worst_first,
)
from emfs_dask.report.examining import source_quality
from emfs_dask.report.findings import Findings, Section, most_shifted, ranked_columns
from emfs_dask.report.formatting import (
    METRIC_TITLES,
    interval,
    metric,
    new_domain,
    quality,
    quality_title,
)
from emfs_dask.workflows.fitting import FinishedRun
from emfs_dask.workflows.routing import as_typed
from emfs_dask.workflows.runs import reading_notes

if TYPE_CHECKING:
    from emfs_dask.estimators.base import Estimator
    from emfs_dask.evaluation.comparison import Comparison
    from emfs_dask.storage.run import Run
    from emfs_dask.workflows.adapting import AdaptedRun
    from emfs_dask.workflows.checking import Checks
    from emfs_dask.workflows.reports import RunReport

_MOST_EXPLAINED = 10
_JSON_KEYS = (
    "name",
    "known",
    "rows",
    "answers",
    "risk",
    "verdict",
    "reasons",
    "drifted",
    "unknown_rows",
    "audit",
)
_LISTED = 20
_MOST_LINES, _WIDTH = 60, 100
_BASELINES = {
    "landmarks": "ridge on the same features of all rows, with no filter",
    "emfs": "the same fit without the target",
}


# Fitting, predicting and planning


def summarize_fit(run: FinishedRun, typed_run: str) -> tuple[dict[str, Any], str]:
    """The features and rounds are those of the only target, or of the model that targets share."""
    source, target, report = run.source, run.target.store if run.target else None, run.report
    verdicts, about_targets, step = summarize_verdicts(
        run.model, report.verdicts, typed_run, has_target=target is not None
    )
    model = run.model.for_target()
    changes = (report.findings and report.findings.changes) or {}
    classes = getattr(model, "classes_", None)
    metrics = ERROR_METRICS if classes is None else ("accuracy",)
    after = {name: (report.score or {}).get(name) for name in ("accuracy", *metrics)}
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
    if run.model.model_.held_back:
        lines.append(f"Held back: {run.model.model_.held_back}")
    title = "Error" if classes is None else "Accuracy"
    if report.score and before[metrics[0]] is not None:
        is_whole = changes["compared_rows"] == fields["target_rows"]
        lines += [
            f"{title} before adaptation: {_score(before)}{'' if is_whole else ' (from a sample)'}",
            f"{title} after adaptation:  {_score(report.score)}",
        ]
    elif report.score:
        unseen = "on the target's labels, which the fit did not see"
        lines.append(f"{title} {unseen}: {_score(report.score)}")
    return fields, "\n".join([*lines, *about_targets, *_run_lines(fields), step])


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
            f"{title} on the {counts['labelled_rows']:,} with labels: {_score(counts)}"
        )
    if counts["answered_rows"]:
        sentences.append(
            f"(The {counts['answered_rows']:,} that the fit had answers for do not count.)"
        )
    if counts["labelled_rows"] and "unsmoothed" in counts:
        sentences.append(f"(without smoothing: {_score(counts['unsmoothed'])})")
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
        "important_columns": ranked_columns(findings.importance, _LISTED),
        "shifted_columns": most_shifted(findings.columns, _LISTED) if findings.columns else [],
    }
    return fields, "\n".join([*warned, f"Report: {page}"])


def _distributions(findings: Findings) -> list[Section] | None:
    groups = findings.outputs["groups"] if findings.outputs else None
    return groups and [{k: v for k, v in own.items() if k != "counts"} for own in groups]


def summarize_landmarks(run: FinishedRun) -> tuple[dict[str, Any], str]:
    model, store, report = run.model, run.source, run.report
    sources = model.source_report_
    totals = {n: sum(entry[n] for entry in sources) for n in ("rows", "landmarks", "suspect_rows")}
    suspects = [entry["source"] for entry in sources if entry["suspect"]]
    source, (smoothing, about_smoothing) = source_quality(model.model_), _about_smoothing(model)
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
        table.append([entry["source"], *counts, _cell("share", entry["disagreement"]), verdict])
    lines = [
        f"Trained on {totals['landmarks']:,} landmarks of {totals['rows']:,} rows.",
        *reading_notes(store, None),
        *aligned(table),
        *_source_line(source),
        *about_smoothing,
    ]
    if suspects:
        lines.append(f"Suspect sources: {', '.join(map(printable, suspects))}")
    return fields, "\n".join([*lines, *_run_lines(fields)])


def summarize_evaluation(method: str, found: Comparison) -> tuple[dict[str, Any], str]:
    scores, summary = found.scores, found.scores.summary()
    own, baseline, *rivals = scores["model"].unique()
    smoothed = rivals.pop() if rivals[-1:] == [own + SMOOTHED] else None
    models = summary.astype(object).where(summary.notna(), None).to_dict("index")

    def by_role(by_name: dict[str, Any]) -> dict[str, Any]:
        others = {"rivals": {name: by_name[name] for name in rivals}} if rivals else {}
        others |= {"smoothed": by_name[smoothed]} if smoothed else {}
        return {"model": by_name[own], "baseline": by_name[baseline], **others}

    fields = {
        "method": method,
        "baseline": _BASELINES[method],
        "domains": [
            {"domain": split["domain"], "rows": split["rows"], **by_role(split["models"])}
            for split in found.splits
        ],
        "mean": by_role({name: {m: models[name][m] for m in scores.metrics} for name in models}),
        "wilcoxon_p": {m: wilcoxon_p(scores, m) for m in scores.metrics if m != "bias"},
        "metric": scores.deciding(),
        "ranking": [{"name": name, **figures} for name, figures in models.items()],
        "notes": scores.notes,
        "advice": scores.advice(),
    }
    deciding, is_regression = scores.deciding(), "rmse" in scores.metrics
    if rivals:
        names = list(models)
        table = [["Left out", "Rows", *names]]
        for split in found.splits:
            cells = (_cell(deciding, split["models"][name][deciding]) for name in names)
            table.append([split["domain"], f"{split['rows']:,}", *cells])
        lines = [f"{METRIC_TITLES[deciding]} on the left-out rows:", *aligned(table)]
    else:
        lines = _against_baseline(fields, ERROR_METRICS if is_regression else CLASS_METRICS)
    units = "Errors are in the label's unit." if is_regression else "Scores are in %."
    lines += [f"{units} The baseline, {baseline}, is {_BASELINES[method]}.", ""]
    lines += [*_ranking(models, deciding, scores.metrics), ""]
    if smoothed and not is_regression:
        totals = scores.groupby("model")[list(EVENT_COUNTS)].sum().loc[[own, smoothed]]
        counts = [
            [n.replace("_", " ").capitalize(), *(f"{v:,.0f}" for v in totals[n])] for n in totals
        ]
        lines += [*aligned([["In all", own, smoothed], *counts]), ""]
    notes = [f"- {printable(note)}" for note in scores.notes[:_MOST_EXPLAINED]]
    if len(scores.notes) > _MOST_EXPLAINED:
        notes.append(f"--json gives {len(scores.notes) - _MOST_EXPLAINED:,} more notes.")
    lines += [textwrap.fill(note, 96, subsequent_indent="  ") for note in notes]
    return fields, "\n".join([*lines, textwrap.fill(scores.advice(), 96, break_on_hyphens=False)])


def _against_baseline(fields: dict[str, Any], metrics: Sequence[str]) -> list[str]:
    def cells(entry: dict[str, Any]) -> list[str]:
        return [_cell(m, entry[side][m]) for m in metrics for side in ("model", "baseline")]

    p_values = ["-" if (p := fields["wilcoxon_p"][m]) is None else f"{p:.3f}" for m in metrics]
    table = [
        ["Left out", "Rows", *(t for m in metrics for t in (METRIC_TITLES[m], "baseline"))],
        *([entry["domain"], f"{entry['rows']:,}", *cells(entry)] for entry in fields["domains"]),
        ["Mean", "", *cells(fields["mean"])],
        ["Wilcoxon p", "", *(cell for p in p_values for cell in (p, ""))],
    ]
    return aligned(table)


def _ranking(models: dict[str, Section], deciding: str, metrics: Sequence[str]) -> list[str]:
    """A column for each model, the best first."""
    rows = [(METRIC_TITLES[deciding], deciding, deciding)]
    rows += [("  standard deviation", "std", deciding), ("  worst", "worst", deciding)]
    rows += [(METRIC_TITLES[name], name, name) for name in metrics if name != deciding]
    table = [[title, *(_cell(m, own[key]) for own in models.values())] for title, key, m in rows]
    seconds = ["Seconds to fit", *(f"{own['fit_seconds']:,.1f}" for own in models.values())]
    return aligned([["Mean", *models], *table, seconds])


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


def _score(score: Section) -> str:
    """The accuracy, or a regression's errors."""
    if score.get("accuracy") is not None:
        return metric("accuracy", score["accuracy"])
    text = ", ".join(f"{METRIC_TITLES[name]} {metric(name, score[name])}" for name in ERROR_METRICS)
    each = ", ".join(metric("rmse", own["rmse"]) for own in score.get("by_output", []))
    return f"{text} (RMSE by output: {each})" if each else text


def _cell(name: str, value: float | None) -> str:
    """A metric in a table, which gives the unit once."""
    return metric(name, value).removesuffix("%")


def _run_fields(run: Run, report: RunReport) -> dict[str, Any]:
    page = report.page and str(report.page)
    return {"run": str(run.location), "model": str(run.model), "report": page}


def _run_lines(fields: dict[str, Any]) -> list[str]:
    return [f"{name.title()}: {fields[name]}" for name in ("model", "report") if fields[name]]


# Adapting, asking and checking


def summarize_verdicts(
    model: Estimator, verdicts: Sequence[Section], run: str, *, has_target: bool
) -> tuple[dict[str, Any], list[str], str]:
    """The JSON values, the lines about the targets, and the line that says what to do next."""
    source = source_quality(model.model_)
    step = next_step(verdicts, as_typed(run), can_adapt(model), has_target=has_target)
    targets = [{name: own[name] for name in (*_JSON_KEYS, "score")} for own in verdicts]
    smoothing, lines = _about_smoothing(model)
    lines = [*_source_line(source), *lines, *_verdict_lines(verdicts, source)]
    fields = source | smoothing | {"targets": targets, "next": step.command}
    return fields, lines, f"Next: {step.why}\n  {printable(step.command)}"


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


def summarize_questions(
    written: dict[str, Any], run: str, data: str | None, output: str, target_name: str | None
) -> tuple[dict[str, Any], str]:
    words = [as_argument(as_typed(path)) for path in (run, data) if path]
    words += ["--answers", "FILE" if output == "-" else as_argument(as_typed(output))]
    command = f"emfs {'check' if written['audit'] else 'adapt'} {' '.join(words)}"
    command = _for_target(command, target_name)
    kind = "random rows" if written["audit"] else "rows to label"
    n_targets, classes = len(written["targets"]), written["classes"]
    labels = f"one of {listing(classes)}" if classes else "numbers"
    columns = f"the column 'label' with {labels}"
    if len(outputs := written["outputs"] or []) > 1:
        pairs = zip(numbered("label", len(outputs)), outputs, strict=True)
        columns = ", ".join(f"{column!r} with {printable(output)}" for column, output in pairs)
    lines = [
        f"Wrote {written['rows']:,} {kind}"
        + (f", of {n_targets:,} targets," if n_targets > 1 else "")
        + f" to {'stdout' if output == '-' else written['file']}",
        f"Fill in {columns}.",
        f"Next:\n  {printable(command)}",
    ]
    return written | {"next": command}, "\n".join(lines)


def summarize_checks(
    found: Checks, run: str, target_name: str | None, metrics: Sequence[str]
) -> tuple[dict[str, Any], str]:
    """The verdict and the risk on top are the worst of any target in any batch."""
    everything = [own for batch in found.batches for own in batch]
    worst, source = worst_first(everything)[0], source_quality(found.model.model_)
    step = next_step(found.batches[-1], as_typed(run), can_adapt(found.model))
    step = step._replace(command=_for_target(step.command, target_name))
    trends = _trends(found.batches)
    fields = {
        "verdict": worst["verdict"],
        "risk": worst["risk"],
        **source,
        "batches": [
            {
                "data": batch[0]["data"],
                "targets": [{n: own[n] for n in _JSON_KEYS} for own in batch],
            }
            for batch in found.batches
        ],
        "trends": trends,
        "report": found.page and str(found.page),
        "next": step.command,
    }
    lines = _source_line(source)
    for batch in found.batches:
        lines += [f"{printable(batch[0]['data'])}:"]
        lines += [f"  {line}" for line in _verdict_lines(batch, source, metrics)]
    for own in trends:
        risks = " ".join(_risk(risk) for risk in own["risks"])
        subject = "the highest risk" if own["target"] is None else printable(own["target"])
        lines.append(f"Trend of {subject}: {own['trend']} ({risks})")
    lines += [f"Report: {found.page}"] if found.page else []
    return fields, "\n".join([*lines, f"Next: {step.why}\n  {printable(step.command)}"])


def _for_target(command: str, target_name: str | None) -> str:
    """Without the name that the user gave, the next command would take the rows as another's."""
    return f"{command} --target-name {shlex.quote(target_name)}" if target_name else command


def _trends(batches: Sequence[Sequence[Section]]) -> list[Section]:
    """Of each target that recurs and, if there are several, of each batch's highest risk."""
    risks: dict[Any, list[float | None]] = {}
    for number, batch in enumerate(batches):
        for own in batch:
            risks.setdefault(own["title"], [None] * len(batches))[number] = own["risk"]
    if len(risks) > 1:
        risks[None] = [worst_first(batch)[0]["risk"] for batch in batches]
    found = ({"target": name, "risks": own, "trend": trend(own)} for name, own in risks.items())
    return [own for own in found if own["trend"]]


def _about_smoothing(model: Estimator) -> tuple[dict[str, Any], list[str]]:
    if (smoothing := model.model_.smoothing) is None:
        return {}, []
    verdict = "helps: predict with --smooth" if smoothing.helps else "does not help"
    return {"smoothing_helps": smoothing.helps}, [
        f"On left-out rows, smoothing over time {verdict}."
    ]


def _source_line(source: Section) -> list[str]:
    figures = {
        "on held-out source rows": quality(source, "source_"),
        "to expect on a new domain": new_domain(source),
    }
    return [f"{quality_title(source)} {name}: {value}" for name, value in figures.items() if value]


def _verdict_lines(
    verdicts: Sequence[Section], source: Section, metrics: Sequence[str] = ()
) -> list[str]:
    if not verdicts:
        return []
    columns = {
        "Target": [own["title"] for own in verdicts],
        "Rows": [f"{own['rows']:,}" for own in verdicts],
        "Answers": [f"{own['answers']:,}" if own["answers"] else "" for own in verdicts],
        quality_title(source): [quality(own["score"]) for own in verdicts],
        "Risk": [_risk(own["risk"]) for own in verdicts],
        "Verdict": [own["verdict"] for own in verdicts],
    }
    shown = [[title, *cells] for title, cells in columns.items() if any(cells)]
    lines = aligned(list(zip(*shown, strict=True)))
    for place, own in enumerate(worst_first(verdicts)):
        sentences = own["reasons"] if place < _MOST_EXPLAINED else []
        if audit := own["audit"]:
            unadapted = quality(audit, "unadapted_")
            sentences = [
                f"{quality_title(source)} on {audit['rows']:,} audited rows: {quality(audit)} "
                f"(95% interval {interval(audit)})."
                + (f" Without adapting: {unadapted}." if unadapted else ""),
                *(_metric_sentence(name, audit["metrics"]) for name in metrics),
                *sentences,
            ]
        lines += [f"{printable(own['title'])}:"] if sentences and len(verdicts) > 1 else []
        for sentence in sentences:
            lines += textwrap.wrap(f"- {printable(sentence)}", 96, subsequent_indent="  ")
    if len(verdicts) > _MOST_EXPLAINED:
        lines.append(f"--json gives the reasons of the other {len(verdicts) - _MOST_EXPLAINED:,}.")
    return lines


def _metric_sentence(name: str, found: Section) -> str:
    if name in found:
        return f"{METRIC_TITLES[name]} on those rows: {metric(name, found[name])}."
    each = (
        f"{'other labels' if own['label'] is None else own['label']} {metric(name, own[name])}"
        for own in found["by_class"]
    )
    return f"{name.title()} on those rows: {', '.join(each)}."


def _risk(risk: float | None) -> str:
    return "-" if risk is None else f"{risk:.2f}"
