"""The targets' verdicts and the next step, as text for a terminal and as JSON values."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from emfs_dask.checking.metrics import METRIC_TITLES
from emfs_dask.cli.output import aligned, printable
from emfs_dask.data.cells import listing
from emfs_dask.data.predictions import numbered
from emfs_dask.estimators.adapting import can_adapt
from emfs_dask.report.advice import as_argument, correct_command, next_step, trend, worst_first
from emfs_dask.report.findings import Section
from emfs_dask.report.formatting import interval, metric, new_domain, quality, quality_title
from emfs_dask.report.verdicts import source_quality
from emfs_dask.workflows.routing import as_typed

if TYPE_CHECKING:
    from emfs_dask.estimators.base import Estimator
    from emfs_dask.workflows.checking import Checks

_MOST_EXPLAINED = 10
_JSON_KEYS = (
    *("name", "known", "rows", "answers"),
    *("risk", "verdict", "reasons", "drifted", "unknown_rows", "audit"),
    *("absent_columns", "has_standards", "corrected_columns"),
)


def summarize_verdicts(
    model: Estimator, verdicts: Sequence[Section], run: str, *, has_target: bool
) -> tuple[dict[str, Any], list[str], str]:
    """The JSON values, the lines about the targets, and the line that says what to do next."""
    source = source_quality(model.model_)
    step = next_step(verdicts, as_typed(run), can_adapt(model), has_target=has_target)
    targets = [{name: own[name] for name in (*_JSON_KEYS, "score")} for own in verdicts]
    smoothing, lines = about_smoothing(model)
    lines = [*source_lines(source), *lines, *_verdict_lines(verdicts, source)]
    is_changed = any(own["corrected_columns"] for own in verdicts)
    if is_changed and not model.model_.input_recipe.get("windows"):
        command = printable(correct_command(verdicts, as_typed(run)))
        lines.append(f"For the rows themselves, with their shift removed: {command}")
    fields = source | smoothing | {"targets": targets, "next": step.command}
    return fields, lines, f"Next: {step.why}\n  {printable(step.command)}"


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
    lines = source_lines(source)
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


def about_smoothing(model: Estimator) -> tuple[dict[str, Any], list[str]]:
    if (smoothing := model.model_.smoothing) is None:
        return {}, []
    verdict = "helps: predict with --smooth" if smoothing.helps else "does not help"
    line = f"On left-out rows, smoothing over time {verdict}."
    return {"smoothing_helps": smoothing.helps}, [line]


def source_lines(source: Section) -> list[str]:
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
