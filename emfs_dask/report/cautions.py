"""What to read before trusting a model."""

from __future__ import annotations

from emfs_dask.estimators.classifier import LEAST_ROWS_TO_JUDGE
from emfs_dask.report.findings import Findings
from emfs_dask.report.formatting import rounded, shorten

_MOST_QUOTED = 5
_NOTICEABLE_LOSS = 0.01
_NOTICEABLE_ERROR_RATIO = 1.02
_NOTICEABLE_BIAS = 0.25  # in standard deviations of the source's labels
_OVERCONFIDENCE = 0.15


def cautions(findings: Findings) -> list[tuple[str, str]]:
    """Each is a title and a text."""
    about = findings.about
    found = []
    if about["held_back"]:
        found.append(("A note from the fit", about["held_back"]))
    if suspects := [source["name"] for source in findings.sources if source.get("suspect")]:
        text = (
            f"The other sources contradict {_quoted(suspects)}. Check the labels and the sensors."
        )
        found.append(("Suspect sources", text))
    found += _about_errors(findings) if findings.is_regression else _about_classes(findings)
    for entry in about.get("unknown_categories", []):
        text = (
            f"In {entry['rows'] / about['sampled_target_rows']:.1%} of the target's rows, "
            f"{_quoted([entry['column']])} has a value that is rare or absent in the source. "
            "The model has no feature for it."
        )
        found.append(("The target has other categories", text))
    return found + [("Mind the input", note) for note in about["notes"]]


def _about_errors(findings: Findings) -> list[tuple[str, str]]:
    score, changes = findings.score, findings.changes
    found = []
    if changes and changes["rmse_before"] is not None:
        before, after = changes["rmse_before"], changes["rmse_after"]
        if after > _NOTICEABLE_ERROR_RATIO * before:
            text = (
                f"The RMSE rose from {rounded(before)} to {rounded(after)}. "
                "--no-adapt fits the baseline."
            )
            found.append(("Adapting did harm", text))
    if score and score["r2"] is not None and score["r2"] <= 0:
        text = f"R² is {score['r2']:.2f}: the target's mean label would predict as well or better."
        found.append(("The model explains nothing in the target", text))
    least_bias = _NOTICEABLE_BIAS * findings.need("outputs")["groups"][0]["deviation"]
    if score and abs(score["bias"]) > max(least_bias, score["rmse"] / 2**0.5):
        text = (
            f"They are too {'high' if score['bias'] > 0 else 'low'} by "
            f"{rounded(abs(score['bias']))} on average, which is most of the squared error."
        )
        found.append(("The predictions are biased", text))
    return found


def _about_classes(findings: Findings) -> list[tuple[str, str]]:
    about, score, changes = findings.about, findings.score, findings.changes
    found = []
    predicted = [entry["name"] for entry in findings.classes if entry.get("predicted_rows")]
    if len(predicted) == 1 and about["target_rows"] >= LEAST_ROWS_TO_JUDGE:
        found.append(
            ("Only one class is predicted", f"Every target row gets {_quoted(predicted)}.")
        )
    if changes and changes["accuracy_before"] is not None:
        before, after = changes["accuracy_before"], changes["accuracy_after"]
        if before - after >= _NOTICEABLE_LOSS:
            text = f"Accuracy fell from {before:.1%} to {after:.1%}. --no-adapt fits the baseline."
            found.append(("Adapting did harm", text))
    if score and score["unknown_labels"]:
        unknown = _quoted(score["unknown_labels"])
        text = f"The source has no class {unknown}: those rows count as wrong."
        found.append(("The target has other labels", text))
    if score and findings.confidence:
        mean = findings.confidence["mean"]
        if mean - score["accuracy"] >= _OVERCONFIDENCE:
            text = (
                f"Its mean confidence is {mean:.0%}, but its accuracy is {score['accuracy']:.0%}."
            )
            found.append(("The model is too sure of itself on the target", text))
    return found


def _quoted(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_QUOTED:,} more" if len(names) > _MOST_QUOTED else ""
    return ", ".join(f"'{shorten(name, 60)}'" for name in names[:_MOST_QUOTED]) + more
