"""The result of ``emfs evaluate``, as text for a terminal and as JSON values."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from emfs_dask.checking.metrics import CLASS_METRICS, ERROR_METRICS, METRIC_TITLES
from emfs_dask.cli.output import aligned, printable
from emfs_dask.evaluation.scores import EVENT_COUNTS, SMOOTHED, wilcoxon_p
from emfs_dask.report.findings import Section
from emfs_dask.report.formatting import cell

if TYPE_CHECKING:
    from emfs_dask.evaluation.comparison import Comparison

_MOST_NOTES = 10
_BASELINES = {
    "landmarks": "ridge on the same features of all rows, with no filter",
    "emfs": "the same fit without the target",
}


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
            cells = (cell(deciding, split["models"][name][deciding]) for name in names)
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
    notes = [f"- {printable(note)}" for note in scores.notes[:_MOST_NOTES]]
    if len(scores.notes) > _MOST_NOTES:
        notes.append(f"--json gives {len(scores.notes) - _MOST_NOTES:,} more notes.")
    lines += [textwrap.fill(note, 96, subsequent_indent="  ") for note in notes]
    return fields, "\n".join([*lines, textwrap.fill(scores.advice(), 96, break_on_hyphens=False)])


def _against_baseline(fields: dict[str, Any], metrics: Sequence[str]) -> list[str]:
    def cells(entry: dict[str, Any]) -> list[str]:
        return [cell(m, entry[side][m]) for m in metrics for side in ("model", "baseline")]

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
    table = [[title, *(cell(m, own[key]) for own in models.values())] for title, key, m in rows]
    seconds = ["Seconds to fit", *(f"{own['fit_seconds']:,.1f}" for own in models.values())]
    return aligned([["Mean", *models], *table, seconds])
