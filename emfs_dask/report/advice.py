"""From the targets' verdicts to what to do next, and the trend over batches."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emfs_dask.report.findings import Section
from emfs_dask.report.formatting import rounded

_ORDER = ("high risk", "medium risk", "unknown", "low risk")
_NOTABLE_CHANGE = 0.1  # of the risk, from the first batch to the last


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
        if own["drifted"] and own["verdict"] != "low risk":
            return _step("Adapt again, since the rows have drifted.", "adapt", run, own)
    for own in adaptable:
        is_doubtful = own["verdict"] in ("high risk", "medium risk")
        # The signs cannot see what answers have mended, so only an audit justifies more of them.
        if is_doubtful and (own["measured"] or not own["answers"]):
            return _step("Label the rows that teach the model most.", "ask", run, own)
    for own in verdicts:
        if not own["measured"]:
            return _step("Label random rows, to measure the model.", "audit", run, own)
    if verdicts[0]["verdict"] != "low risk":
        return _step("Label more random rows, or fit again.", "audit", run, verdicts[0])
    return _step("Use the model.", "predict", run, verdicts[0])


def _step(why: str, action: str, run: str | None, verdict: Section | None) -> Step:
    if run is None:
        return Step(why, _IN_PYTHON[action])
    data = "DATA" if verdict is None else as_argument(verdict["data"])
    rows = "" if verdict and verdict["is_last"] else f" {data}"
    commands = {
        "adapt": f"adapt {as_argument(run)}{rows}",
        "check": f"check {as_argument(run)} {data}",
        "ask": f"ask {as_argument(run)}{rows} -o ask.csv",
        "audit": f"ask {as_argument(run)}{rows} --audit -o audit.csv",
        "predict": f"predict {as_argument(run)} {data} -o predictions.csv",
    }
    return Step(why, f"emfs {commands[action]}")


_IN_PYTHON = {
    "adapt": "model = model.adapt_to(X_target)",
    "check": "model.check(X_target)",
    "ask": "rows = model.suggest(X_target, n=30)",
    "audit": "model.check(X_target, y=labels_of_random_rows)",
    "predict": "model.predict(X_target)",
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


def quality(figures: Section | None, prefix: str = "") -> str:
    """The ``accuracy`` as a percentage, or else the ``error`` or ``rmse``; or nothing."""
    figures = figures or {}
    if (accuracy := figures.get(f"{prefix}accuracy")) is not None:
        return f"{accuracy:.1%}"
    return rounded(figures.get(f"{prefix}error", figures.get(f"{prefix}rmse")))


def interval(audit: Section) -> str:
    low, high = audit["interval"]
    if "accuracy" in audit:
        return f"{low:.1%} to {high:.1%}"
    return f"{rounded(low)} to {rounded(high)}" if high is not None else f"{rounded(low)} or more"
