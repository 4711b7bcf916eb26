"""From the signs and the audit to a risk, a verdict, and reasons in plain words."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from emfs_dask.checking.audit import NEAR_CHANCE, Audit, chance_of_guessing
from emfs_dask.checking.metrics import Metrics
from emfs_dask.checking.signs import LARGE_DROP, LEAST_ROWS, Signs
from emfs_dask.model.novelty import FALSE_ALARMS
from emfs_dask.model.profile import HeldOutClasses, HeldOutOutputs, Profile

LOW, MEDIUM, HIGH, UNKNOWN = "low risk", "medium risk", "high risk", "unknown"
_MEDIUM_FROM, _HIGH_FROM = 0.2, 0.5
LEAST_LABELS = 10
"""With fewer, even a model that gets all of them right may be wrong on a third of the rows."""
_NOTABLE = 0.1  # of the rows. A smaller sign is not worth a sentence.
_DOUBT = 0.02  # a model that may be guessing, with this chance, has not earned a low risk
_LEVEL = 0.05
_MANY_UNKNOWN = LARGE_DROP  # of the rows, each of which is probably wrong
_MOST_NAMES = 5
_LEAST_CLASS_LABELS = 5
LOW_RECALL, _LOST_RECALL = 0.5, 0.2
_BLIND_SPOT = "Only labels can show whether the same values now have another outcome."
HARM, WARNED = "Adapting did harm", "The fit warned"
"""Each starts the reason that says so."""
AUDIT_ADVICE = "To know how good the model is, label about 30 randomly drawn rows and check again."
_ByClass = Mapping[int, tuple[float, float]]
"""The rows and the recall of each class that has labels, by its code."""


@dataclass(frozen=True, repr=False)
class Check:
    """Whether a model can be trusted on a batch of rows. A figure that is not known is None.

    Attributes
    ----------
    risk : from 0 to 1, that the accuracy is over 15 points below that on held-out source rows,
        or the balanced accuracy within 5 of a guess's. For a regression, that the squared error
        has grown by over 0.15 of the outputs' variance, which only labels can tell.
    verdict : "low risk" under 0.2, "medium risk", "high risk" from 0.5, or "unknown"
    reasons : sentences, the weightiest first
    n_rows : in the batch
    drifted : whether the batch differs from the rows that the model was adapted to
    source_accuracy, source_error : on held-out source rows. An error is an RMSE.
    new_domain_accuracy, new_domain_error : to expect on a new domain, if there were several
        sources: the mean over left-out ones
    new_domain_range : the least and the greatest of those sources' figures
    n_labelled : the labelled rows that count
    accuracy, error : on those rows
    interval : for that accuracy or error, at 95%
    unadapted_accuracy, unadapted_error : of the source's own model, on the same rows
    metrics : all metrics on those rows, by name
    n_unknown : the rows that no class explains. In a large batch it is estimated from a sample.
    """

    risk: float | None
    verdict: str
    reasons: list[str]
    n_rows: int
    drifted: bool = False
    source_accuracy: float | None = None
    source_error: float | None = None
    n_labelled: int | None = None
    accuracy: float | None = None
    error: float | None = None
    interval: tuple[float, float] | None = None
    unadapted_accuracy: float | None = None
    unadapted_error: float | None = None
    metrics: Metrics | None = None
    new_domain_accuracy: float | None = None
    new_domain_error: float | None = None
    new_domain_range: tuple[float, float] | None = None
    n_unknown: int | None = None

    def __repr__(self) -> str:
        risk = "" if self.risk is None else f" ({self.risk:.2f})"
        lines = [f"Verdict: {self.verdict}{risk}, on {counted(self.n_rows, 'row')}"]
        figures = [
            ("Accuracy", ".1%", self.accuracy, self.unadapted_accuracy, self.source_accuracy),
            ("RMSE", ".4g", self.error, self.unadapted_error, self.source_error),
        ]
        for title, form, value, unadapted, source in figures:
            if value is not None and self.interval and self.n_labelled:
                low, high = self.interval
                lines.append(
                    f"{title} on {counted(self.n_labelled, 'labelled row')}: {value:{form}} "
                    f"(95% interval {low:{form}} to {high:{form}})"
                )
            if unadapted is not None:
                lines.append(f"{title} on those without adapting: {unadapted:{form}}")
            if source is not None:
                lines.append(f"{title} on held-out source rows: {source:{form}}")
            if source is not None and self.new_domain_range:
                mean = self.new_domain_accuracy if title == "Accuracy" else self.new_domain_error
                low, high = self.new_domain_range
                lines.append(
                    f"{title} to expect on a new domain: {mean:{form}} "
                    f"({low:{form}} to {high:{form}} over left-out sources)"
                )
        lines += [textwrap.fill(f"- {r}", 88, subsequent_indent="  ") for r in self.reasons]
        return "\n".join(lines)


@dataclass(frozen=True)
class Evidence:
    """All that a verdict rests on.

    Attributes
    ----------
    signs : None if the model has no profile, or the batch too few rows
    columns : the names of the encoded columns
    classes : in the order of the profile, or None for a regression
    warning, held_back : what the fit said of its target
    notes : on the rows and the labels that were left out, and the like
    is_source : whether the rows are of a source's domain, and so of no new one
    unknown : for each sampled row, whether no class explains it; or None
    """

    n_rows: int
    profile: Profile | None
    signs: Signs | None
    audit: Audit | None
    columns: Sequence[str]
    classes: Sequence[Any] | None
    warning: str | None
    held_back: str | None
    notes: Sequence[str]
    is_source: bool
    unknown: np.ndarray | None = None


class Fault(NamedTuple):
    """A finding that sets a least risk, whatever the accuracy. None if it leaves the risk open."""

    least_risk: float | None
    reason: str


def judge(evidence: Evidence) -> Check:
    """Enough labels give the risk, or else the signs do. A `Fault` can only raise it."""
    profile, signs, audit = evidence.profile, evidence.signs, evidence.audit
    risk, reasons, faults = None, [], _faults(evidence)
    if profile is None:
        reasons.append(
            "The risk is unknown, because this model has no profile of its source: it was stored "
            "by release 0.1.0, or fitted on under 10 rows. Fit it again. Labels of randomly drawn "
            "rows still measure it."
        )
    elif signs is not None:
        reasons = _warning_signs(evidence, profile, signs)
        if evidence.classes is not None:
            risk = max(signs.risk, _MEDIUM_FROM * bool(signs.drifted or evidence.warning))
    if evidence.warning:
        reasons.insert(int(bool(signs and signs.drifted)), f"{WARNED}: {evidence.warning}")
    if evidence.held_back and evidence.classes is None:
        reasons.insert(int(bool(signs and signs.drifted)), evidence.held_back)
    if measured := _deciding(audit):
        risk = measured.risk
        # Labels that find trouble say less than the signs that explain it. Others overrule them.
        said = _what_labels_say(risk, classify=evidence.classes is not None)
        reasons.insert(0 if verdict_for(risk) == LOW else len(reasons), said)
    if least := max((fault.least_risk or 0 for fault in faults), default=0):
        risk = max(risk or 0, least)
    if verdict_for(risk) != HIGH and any(fault.least_risk is None for fault in faults):
        risk = None
    # Drift explains the lesser faults, and says what to do about them.
    n_first = sum(verdict_for(fault.least_risk) == HIGH for fault in faults)
    found = [fault.reason for fault in faults]
    if signs and signs.drifted and not measured:
        found.insert(n_first, reasons.pop(0))
    reasons = found + reasons
    if profile is not None and not measured:
        reasons += _without_labels(evidence, profile, risk, has_reasons=bool(reasons))
    if audit and audit.has_harmed:
        better = "on the labelled rows, the source's own model is clearly better"
        reasons.insert(0, f"{HARM}: {better}.")
    reasons += evidence.notes
    drifted = bool(signs and signs.drifted)
    return Check(risk, verdict_for(risk), reasons, evidence.n_rows, drifted, **_figures(evidence))


def verdict_for(risk: float | None) -> str:
    if risk is None:
        return UNKNOWN
    return HIGH if risk >= _HIGH_FROM else MEDIUM if risk >= _MEDIUM_FROM else LOW


def _deciding(audit: Audit | None) -> Audit | None:
    return audit if audit and audit.risk is not None and audit.n_rows >= LEAST_LABELS else None


def _faults(evidence: Evidence) -> list[Fault]:
    """What a good accuracy can hide, the gravest first."""
    profile, classes = evidence.profile, evidence.classes
    if profile is None:
        return []
    if isinstance(held := profile.held_out, HeldOutOutputs):
        is_useless = np.square(np.divide(held.errors, held.deviations)).min() >= 1 - NEAR_CHANCE
        reason = "Even on the source, the model does no better than to predict the mean."
        return [Fault(1.0, reason)] if is_useless else [*_unexplained(evidence)]
    assert classes is not None
    audit = _deciding(evidence.audit)
    labelled = {
        own["label"]: (own["support"], own["recall"])
        for own in (audit.metrics["by_class"] if audit else [])
    }
    # Of a class that the labels show to be found at times, its recall says more.
    signs = evidence.signs and replace(
        evidence.signs,
        absent=[code for code in evidence.signs.absent if not labelled.get(code, (0, 0))[1]],
    )
    found = [
        *_unpredicted(signs, profile, held, classes, labelled),
        *_unexplained(evidence),
        *_guessing(profile, held, labelled),
        *_low_recalls(signs, held, classes, labelled),
    ]
    if evidence.signs and not audit and not any(fault.least_risk == 1 for fault in found):
        new_domain = None if evidence.is_source else profile.new_domain
        found += _beyond_the_signs(evidence.signs, held, new_domain[0] if new_domain else None)
    return sorted(found, key=lambda fault: -(fault.least_risk or 0))


def _unexplained(evidence: Evidence) -> Iterator[Fault]:
    """Labels show what such rows cost. Nothing else does in a regression, whose risk stays open."""
    unknown = evidence.unknown
    if unknown is None or len(unknown) < LEAST_ROWS or unknown.mean() < _MANY_UNKNOWN:
        return
    if special.bdtrc(unknown.sum() - 1, len(unknown), 2 * FALSE_ALARMS) < _LEVEL:
        has_classes = evidence.classes is not None
        what = "every class" if has_classes else "the source"
        yield Fault(
            _MEDIUM_FROM * (has_classes and not _deciding(evidence.audit)),
            f"{unknown.mean():.0%} of the rows are unlike {what}, against {FALSE_ALARMS:.0%} of "
            "left-out source rows. They may be of a new kind, or from a faulty sensor. `novelty` "
            "and `emfs predict --unknown` tell which rows.",
        )


def _guessing(profile: Profile, held: HeldOutClasses, labelled: _ByClass) -> Iterator[Fault]:
    """By the balanced accuracy, since the commonest class alone can give any accuracy."""
    n_classes, on_labels = len(profile.shares), None
    if len(labelled) > 1:
        on_labels = chance_of_guessing(list(labelled.values()), n_classes)
    on_source = float(held.accuracy <= max(profile.shares))
    if held.by_class:
        on_source = chance_of_guessing(held.by_class, n_classes)
    # Among many audits of a useless model some are lucky, so it takes a clear one to acquit it.
    if on_source > _DOUBT and (on_labels is None or on_labels > _DOUBT**2):
        how = "does no better" if on_source >= _HIGH_FROM else "may do no better"
        reason = f"Even on the source, the model {how} than to predict the commonest class."
        yield Fault(max(on_source, _MEDIUM_FROM), reason)
    elif on_labels is not None and on_labels >= _MEDIUM_FROM:
        mean = np.mean([recall for _, recall in labelled.values()])
        yield Fault(
            on_labels,
            f"By the labels, the model may do no better than a guess: its balanced accuracy is "
            f"{mean:.0%}, and a guess's {1 / n_classes:.0%}.",
        )


def _unpredicted(
    signs: Signs | None,
    profile: Profile,
    held: HeldOutClasses,
    classes: Sequence[Any],
    labelled: _ByClass,
) -> Iterator[Fault]:
    """Labels excuse a class that is never predicted if they are enough to show that it is gone."""
    if signs is None:
        return
    n_labels = sum(rows for rows, _ in labelled.values())

    def is_gone(codes: Sequence[int]) -> bool:
        share = sum(profile.shares[code] for code in codes)
        return labelled.keys().isdisjoint(codes) and max(1 - share, 0) ** n_labels < _LEVEL

    others = [code for code in range(len(profile.shares)) if code != signs.only]
    was_constant = max((profile.target or held).shares) == 1
    if signs.only is not None and is_gone(others) and was_constant:
        yield Fault(0.0, f"{WARNED}: The model predicts only {classes[signs.only]!r}.")
    elif signs.only is not None and not is_gone(others):
        reason = f"Every row gets the class {classes[signs.only]!r}."
        if signs.absent or was_constant or not labelled.keys().isdisjoint(others):
            yield Fault(1.0, f"The model has collapsed. {reason}")
        else:
            yield Fault(None, f"{reason} They are too few to tell whether the model has collapsed.")
    elif signs.absent:
        names = listed([repr(classes[code]) for code in signs.absent])
        subject = f"The classes {names} are" if signs.absent[1:] else f"The class {names} is"
        is_excused = all(is_gone([code]) for code in signs.absent)
        never, none = ("hardly ever", "next to none") if signs.n_strays else ("never", "none")
        reason = f"{subject} {never} predicted. That is right only if the batch has {none}."
        yield Fault(0.0 if is_excused else _MEDIUM_FROM, reason)


def _beyond_the_signs(
    signs: Signs, held: HeldOutClasses, expected: float | None
) -> Iterator[Fault]:
    """Ways to fail that leave the signs quiet. ``expected`` is a new domain's accuracy."""
    if expected is not None and signs.uncorrected * (held.accuracy - expected) > LARGE_DROP:
        yield Fault(
            _MEDIUM_FROM,
            f"New domains tend to fail: a source that is left out gets {expected:.0%} on average, "
            f"against {held.accuracy:.0%} on held-out rows.",
        )
    if signs.uncorrected * (held.accuracy - signs.confidence) > LARGE_DROP:
        yield Fault(
            _MEDIUM_FROM,
            f"The model is unsure of these rows: its mean confidence is {signs.confidence:.0%}, "
            f"against an accuracy of {held.accuracy:.0%} on the source.",
        )
    if held.by_class:
        mean = np.mean([recall for rows, recall in held.by_class if rows])
        guess = 1 / len(held.by_class)
        if NEAR_CHANCE < mean - guess < LARGE_DROP + NEAR_CHANCE:
            yield Fault(
                _MEDIUM_FROM,
                "The model has little to spare: on the source its balanced accuracy is "
                f"{mean:.0%}, and a guess's {guess:.0%}. A shift that no sign shows could undo it.",
            )


def _low_recalls(
    signs: Signs | None, held: HeldOutClasses, classes: Sequence[Any], labelled: _ByClass
) -> Iterator[Fault]:
    """On the labels, or else on the source. A class is lost if its recall is surely very low."""
    absent, where = signs.absent if signs else (), ""
    by_class = labelled
    if not labelled:
        by_class, where = dict(enumerate(held.by_class or [])), ", even on the source"
    low = {
        code: (rows, recall)
        for code, (rows, recall) in sorted(by_class.items(), key=lambda item: item[1][1])
        if recall < LOW_RECALL and rows >= _LEAST_CLASS_LABELS and code >= 0 and code not in absent
    }
    is_lost = any(
        recall < _LOST_RECALL and special.bdtr(round(rows * recall), int(rows), LOW_RECALL) < _LEVEL
        for rows, recall in low.values()
    )
    if is_lost or (low and labelled):
        names = [f"{classes[c]!r} ({own:.0%} of {n:,.0f} rows)" for c, (n, own) in low.items()]
        yield Fault(_MEDIUM_FROM * is_lost, f"The recall is low for {listed(names)}{where}.")


def _figures(evidence: Evidence) -> dict[str, Any]:
    held, audit = evidence.profile and evidence.profile.held_out, evidence.audit
    figures: dict[str, Any] = {}
    if evidence.unknown is not None:
        figures["n_unknown"] = round(evidence.unknown.mean() * evidence.n_rows)
    name = "error" if evidence.classes is None else "accuracy"
    figures[f"source_{name}"] = held and getattr(held, name)
    if new := evidence.profile and evidence.profile.new_domain:
        figures |= {f"new_domain_{name}": new[0], "new_domain_range": new[1:]}
    if audit:
        figures |= {name: audit.value, f"unadapted_{name}": audit.unadapted}
        figures |= {"interval": audit.interval, "n_labelled": audit.n_rows}
        figures["metrics"] = metrics = dict(audit.metrics)
        if evidence.classes is not None:  # the code -1, of any label that the model lacks, is None
            labels = [*evidence.classes, None]
            metrics["by_class"] = [
                own | {"label": labels[own["label"]]} for own in metrics["by_class"]
            ]
    return figures


def _warning_signs(evidence: Evidence, profile: Profile, signs: Signs) -> list[str]:
    """Those that name a column to act on come before the general ones."""
    columns, classes, reasons = evidence.columns, evidence.classes, []
    if signs.drifted:
        names = listed([repr(columns[column]) for column in signs.drifted])
        reasons.append(f"This batch has drifted since the fit, most in {names}. Adapt again.")
    if signs.disagreement - signs.usual_disagreement > _NOTABLE:
        usual = f", against {signs.usual_disagreement:.0%} in the source" if classes else ""
        reasons.append(
            "The models disagree: other ways of fitting and aligning give another answer for "
            f"{signs.disagreement:.0%} of the rows{usual}."
        )
    if signs.splits - signs.usual_splits > _NOTABLE:
        reasons.append(
            f"Similar rows get different classes: {signs.splits:.0%} differ from their nearest "
            f"neighbour, against {signs.usual_splits:.0%} in the source."
        )
    if signs.shift - signs.usual_shift > _NOTABLE:
        remark = "" if profile.target else " The model was not adapted to them."
        if signs.counted_shift < (signs.shift - signs.usual_shift) / 2 and classes:
            remark = f" Most of that is a plain offset or gain, which adapting removes.{remark}"
        reasons.append(
            f"The rows are shifted from the source: {signs.shift:.0%} of a typical column's values "
            f"do not overlap with it.{remark}"
        )
    if signs.outside:
        names = listed([f"{columns[c]!r} ({s:.0%} of the rows)" for c, s in signs.outside.items()])
        reasons.append(f"{counted(len(signs.outside), 'column')} left the source's range: {names}.")
    return reasons


def _what_labels_say(risk: float | None, *, classify: bool) -> str:
    within, beyond = "at most 15 points below", "over 15 points below"
    if not classify:
        within, beyond = "not much above", "much above"
    figure = "accuracy" if classify else "error"
    return {
        LOW: f"By the labels, the {figure} is probably {within} the source's.",
        MEDIUM: f"The labels leave open whether the {figure} is {beyond} the source's. Label more.",
        HIGH: f"By the labels, the {figure} is probably {beyond} the source's.",
    }[verdict_for(risk)]


def _without_labels(
    evidence: Evidence, profile: Profile, risk: float | None, *, has_reasons: bool
) -> list[str]:
    reasons, audit = [], evidence.audit
    if evidence.signs is None:
        reasons.append(f"There are too few rows to tell: that takes {LEAST_ROWS}.")
    elif risk is None:
        if evidence.classes is None:
            reasons.append("Without labels, no sign tells how large a regression's error is.")
        reasons += [] if audit else [AUDIT_ADVICE]
    elif risk < _MEDIUM_FROM:
        if not has_reasons:
            reasons.append("The rows resemble the source's, and the models agree on them.")
        reasons += [] if audit else [_BLIND_SPOT]
    else:
        if not has_reasons:
            reasons.append("No sign of trouble stands out, but several small ones add up.")
        if profile.was_told:
            reasons.append(
                "What the fit was told of its target may have helped more than these signs show."
            )
        reasons += [] if audit else [AUDIT_ADVICE]
    if audit:
        reasons.append(f"The verdict does not rest on the labels: that takes {LEAST_LABELS}.")
    return reasons


def listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMES:
        names = [*names[:_MOST_NAMES], f"{len(names) - _MOST_NAMES:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
