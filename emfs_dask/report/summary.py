"""A finished fit in a few lines, and as JSON values."""

from __future__ import annotations

from typing import Any

from emfs_dask.estimators.emfs_classifier import EMFSClassifier
from emfs_dask.report.findings import Findings
from emfs_dask.report.geometry import most_shifted
from emfs_dask.report.names import shorten
from emfs_dask.report.runs import Reported, reading_notes
from emfs_dask.storage.rows import RowStore
from emfs_dask.workflows.runs import Run

_LISTED = 20
_NAMED = 5
_NOTICEABLE_LOSS = 0.01
_OVERCONFIDENCE = 0.15
_LEAST_ROWS_TO_JUDGE = 30


def summarize_fit(
    model: EMFSClassifier, run: Run, source: RowStore, target: RowStore | None, reported: Reported
) -> tuple[dict[str, Any], str]:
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


def cautions(findings: Findings) -> list[tuple[str, str]]:
    """What to read before trusting the model, each as a title and a text."""
    about, score, changes = findings.about, findings.score, findings.changes
    found = []
    if about["held_back"]:
        found.append(("The fit held back", about["held_back"]))
    if suspects := [source["name"] for source in findings.sources if source.get("suspect")]:
        text = f"The other sources contradict {_some(suspects)}. Check the labels and the sensors."
        found.append(("Suspect sources", text))
    predicted = [entry["name"] for entry in findings.classes if entry.get("predicted_rows")]
    if len(predicted) == 1 and about["target_rows"] >= _LEAST_ROWS_TO_JUDGE:
        found.append(("Only one class is predicted", f"Every target row gets {_some(predicted)}."))
    if changes and changes["accuracy_before"] is not None:
        before, after = changes["accuracy_before"], changes["accuracy_after"]
        if before - after >= _NOTICEABLE_LOSS:
            text = f"Accuracy fell from {before:.1%} to {after:.1%}. --no-adapt fits the baseline."
            found.append(("Adapting did harm", text))
    if score and score["unknown_labels"]:
        text = (
            f"The source has no class {_some(score['unknown_labels'])}: those rows count as wrong."
        )
        found.append(("The target has other labels", text))
    if score and findings.confidence:
        mean = findings.confidence["mean"]
        if mean - score["accuracy"] >= _OVERCONFIDENCE:
            text = (
                f"Its mean confidence is {mean:.0%}, but its accuracy is {score['accuracy']:.0%}."
            )
            found.append(("The model is too sure of itself on the target", text))
    return found + [("Mind the input", note) for note in about["notes"]]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(f"'{shorten(name, 60)}'" for name in names[:_NAMED]) + more
