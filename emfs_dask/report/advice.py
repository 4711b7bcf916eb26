"""What to do next, from the targets' verdicts, and what to read before trusting a model."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emfs_dask.checking.verdict import HARM, HIGH, LOW, MEDIUM, UNKNOWN, WARNED, listed
from emfs_dask.estimators.base import LEAST_ROWS_TO_JUDGE
from emfs_dask.report.findings import Findings, Section
from emfs_dask.report.formatting import rounded, shorten

_ORDER = (HIGH, MEDIUM, UNKNOWN, LOW)
_NOTABLE_CHANGE = 0.1  # of the risk, from the first batch to the last
_NOTICEABLE_BIAS = 0.25  # in standard deviations of the source's labels
_OVERCONFIDENCE = 0.15


class Step(NamedTuple):
    why: str
    command: str


def worst_first(verdicts: Sequence[Section]) -> list[Section]:
    return sorted(verdicts, key=lambda own: (_ORDER.index(own["verdict"]), -(own["risk"] or 0)))


def next_step(
    verdicts: Sequence[Section], run: str | None, can_adapt: bool, *, has_target: bool = False
) -> Step:
    """Adapt, then label chosen rows while the risk is not low, then audit, then predict.

    Without a ``run``, the command is Python. A run that ``has_target`` lacks verdicts only if
    checking it failed.
    """
    verdicts = worst_first(verdicts)
    adaptable = verdicts if can_adapt else []
    if not verdicts and has_target and run is not None:
        return Step("Check the target, which has no verdict yet.", f"emfs check {as_argument(run)}")
    if not verdicts and can_adapt:
        return _step("Adapt to the rows that the model is for.", "adapt", run, None)
    if not verdicts:
        return _step("Check the model on the rows that it is for.", "check", run, None)
    for own in adaptable:
        if not own["known"]:
            return _step(
                "Adapt to these rows, which have no model of their own.", "adapt", run, own
            )
    for own in adaptable:
        if own["drifted"] and own["verdict"] != LOW:
            return _step("Adapt again, since the rows have drifted.", "adapt", run, own)
    for own in adaptable:
        is_doubtful = own["verdict"] in (HIGH, MEDIUM)
        # The signs cannot see what answers have mended, so only an audit justifies more of them.
        if is_doubtful and (own["measured"] or not own["answers"]):
            return _step("Label the rows that teach the model most.", "ask", run, own)
    for own in verdicts:
        if not own["measured"]:
            return _step("Label random rows, to measure the model.", "audit", run, own)
    if verdicts[0]["verdict"] != LOW:
        return _step("Label more random rows, or fit again.", "audit", run, verdicts[0])
    if any(reason.startswith(WARNED) for own in verdicts for reason in own["reasons"]):
        why = "The fit warned, but the labels bear the model out. Predict, and audit again soon."
        return _step(why, "predict", run, verdicts[0])
    return _step("Use the model.", "predict", run, verdicts[0])


def _step(why: str, action: str, run: str | None, verdict: Section | None) -> Step:
    smooth = " --smooth" if action == "predict" and verdict and verdict.get("smooth") else ""
    if run is None:
        return Step(why, _IN_PYTHON["smooth" if smooth else action])
    data = "DATA" if verdict is None else as_argument(verdict["data"])
    rows = "" if verdict and verdict["is_last"] else f" {data}"
    # The same draw with more rows starts with those of the last audit, and narrows its interval.
    audit = verdict and verdict["audit"]
    more = f" -n {2 * audit['rows']}" if audit else ""
    commands = {
        "adapt": f"adapt {as_argument(run)}{rows}",
        "check": f"check {as_argument(run)} {data}",
        "ask": f"ask {as_argument(run)}{rows} -o {_free_name('ask')}",
        "audit": f"ask {as_argument(run)}{rows} --audit{more} -o {_free_name('audit')}",
        "predict": f"predict {as_argument(run)} {data}{smooth} -o {_free_name('predictions')}",
    }
    return Step(why, f"emfs {commands[action]}")


def correct_command(verdicts: Sequence[Section], run: str | None) -> str:
    """For the first target that it changes, or else for whichever rows the user has."""
    if run is None:
        return "corrected = model.correct(X, sample_domain)"
    changed = (as_argument(own["data"]) for own in verdicts if own.get("corrected_columns"))
    return f"emfs correct {as_argument(run)} {next(changed, 'DATA')} -o {_free_name('corrected')}"


def _free_name(stem: str) -> str:
    """A file that exists may hold a person's answers, and then the command would refuse it."""
    names = (f"{stem}-{n}.csv" if n > 1 else f"{stem}.csv" for n in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


_IN_PYTHON = {
    "adapt": "model = model.adapt_to(X_target)",
    "check": "model.check(X_target)",
    "ask": "rows = model.suggest(X_target, n=30)",
    "audit": "model.check(X_target, y=labels_of_random_rows)",
    "predict": "model.predict(X_target)",
    "smooth": "model.predict_sequence(X_target, recording=ids)",
}


def as_argument(path: str) -> str:
    """A path that a shell hands on as it is, and that no command takes for an option."""
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def short_path(path: str) -> str:
    """For a page that may be passed on: a path from the present folder, or else only its end."""
    path = path.removeprefix(f"{Path.cwd().as_posix()}/")
    is_absolute = "://" in path or re.match(r"[/~]|[A-Za-z]:[\\/]", path)
    return re.split(r"[\\/]", path.rstrip("/\\"))[-1] if is_absolute else path


def trend(risks: Sequence[float | None]) -> str | None:
    """Whether the line through the batches' known risks is "rising", "falling" or "steady"."""
    known = [(place, risk) for place, risk in enumerate(risks) if risk is not None]
    if len(known) < 2:
        return None
    places, values = np.array(known).T
    change = np.polyfit(places, values, 1)[0] * np.ptp(places)
    return "steady" if abs(change) < _NOTABLE_CHANGE else "rising" if change > 0 else "falling"


# The cautions


def cautions(findings: Findings) -> list[tuple[str, str]]:
    """Each is a title and a text."""
    about = findings.about
    found = []
    if about["held_back"]:
        found.append(("A note from the fit", about["held_back"]))
    verdicts = findings.verdict["targets"] if findings.verdict else []
    if harmed := [
        own["title"] for own in verdicts if any(r.startswith(HARM) for r in own["reasons"])
    ]:
        text = f"So say the labels of {_quoted(harmed)}. Give more answers, or fit with --no-adapt."
        found.append((HARM, text))
    if suspects := [source["name"] for source in findings.sources if source.get("suspect")]:
        text = (
            f"The other sources contradict {_quoted(suspects)}. Check the labels and the sensors."
        )
        found.append(("Suspect sources", text))
    for own in findings.each_output:
        ending = f" ({_quoted([own.about['output']])})" if findings.by_output else ""
        about_task = _about_errors(own) if own.is_regression else _about_classes(own)
        found += [(title + ending, text) for title, text in about_task]
    for entry in about.get("unknown_categories", []):
        text = (
            f"In {entry['rows'] / about['sampled_target_rows']:.1%} of the target's rows, "
            f"{_quoted([entry['column']])} has a value that is rare or absent in the source. "
            "The model has no feature for it."
        )
        found.append(("The target has other categories", text))
    return found + [("Mind the input", note) for note in about["notes"]]


def _about_errors(findings: Findings) -> list[tuple[str, str]]:
    score = findings.score
    found = []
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
    about, score = findings.about, findings.score
    found = []
    predicted = [entry["name"] for entry in findings.classes if entry.get("predicted_rows")]
    if len(predicted) == 1 and about["target_rows"] >= LEAST_ROWS_TO_JUDGE:
        found.append(
            ("Only one class is predicted", f"Every target row gets {_quoted(predicted)}.")
        )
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
    return listed([f"'{shorten(name, 60)}'" for name in names])
