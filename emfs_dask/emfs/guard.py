"""Deciding how far to adapt, with no labels of the target.

Centring the target on its own mean, and balancing its predictions, both assume that it has the
source's class shares. Where it has not, they do harm, and the centring also hides the evidence.
So the guard looks at the predictions under a milder centring too.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from emfs_dask.emfs.origins import Origins, centred_on
from emfs_dask.model.embedding import unit_rows
from emfs_dask.model.linear import LinearModel
from emfs_dask.solvers.neighbours import nearest
from emfs_dask.solvers.self_training import NEIGHBOURS, Aim

LEAST_TARGET_ROWS = 30
_LEAST_CENTRED_ROWS = 5
MARGIN = 1.5
"""How many times better another centring must fit to replace the full one."""
HALFWAY_MARGIN = 3.0
"""How many times worse than the chosen centring the halfway one may fit."""
LEAST_SKEW = 0.15
HALFWAY_NOISE = 1.5
"""How many times the noise a skew must be halfway, where what is left of a shift adds to it."""
LOOSENING = 2.5
"""How fast the balance loosens as the noise grows."""
UNEVEN = 0.2
"""The distance from equal shares at which the balance is firm, whatever the noise."""
SMALL_GAP, LARGE_GAP = 0.3, 2.0
"""Between the domains' means. Class shares cannot account for half of a large one."""
NO_CLUSTERS = 0.45
"""The noise above which neighbours say little about the classes."""
LEAST_MOVE = 0.05

_PARTLY = "The target was only partly centred: other class shares may explain part of its shift."
_NOT = "The target was not centred: it matches the source better as it is."
_TOO_FEW_TO_CENTRE = f"The target was not centred, which needs {_LEAST_CENTRED_ROWS} rows."
_FEW = f"There was no self-training, which needs {LEAST_TARGET_ROWS} target rows."


@dataclass(frozen=True)
class Verdict:
    model: LinearModel
    """With the target's origin that was chosen."""
    aim: Aim | None
    """None: no self-training."""
    held_back: str | None


@dataclass(frozen=True)
class _Outlook:
    """What the model predicts for the sampled target rows under one centring.

    Attributes
    ----------
    skew : how far the predicted ``shares`` are from the source's
    noise : how often neighbours get different predictions, corrected for chance. It stands in
        for the rate of errors, which skew the predictions too.
    """

    model: LinearModel
    shares: np.ndarray
    skew: float
    noise: float


def judge(model: LinearModel, origins: Origins, known_shares: np.ndarray | None) -> Verdict:
    """``model`` centres the target fully."""
    n_rows = (~origins.sample.labelled).sum()
    partial, reason = None, None
    if n_rows < _LEAST_CENTRED_ROWS:
        origin, reason = origins.none, _TOO_FEW_TO_CENTRE
    elif known_shares is None:
        partial, sure = origins.partial()
        origin, reason = _best_fitting(origins, partial, rule_out_full=sure)
    else:
        origin = origins.given(known_shares)
    model = centred_on(model, origin)
    if origins.census.outputs is not None:
        return Verdict(model, None, reason)
    if n_rows < LEAST_TARGET_ROWS:
        return Verdict(model, None, _joined(reason, _FEW))
    if known_shares is not None:
        return Verdict(model, Aim(known_shares, firmness=1.0), None)
    return _judge_shares(model, origins, partial, reason)


def _judge_shares(
    model: LinearModel, origins: Origins, partial: np.ndarray | None, reason: str | None
) -> Verdict:
    """``model`` has the best-fitting origin, and ``reason`` says why if that is not the mean."""
    x = origins.sample.x[~origins.sample.labelled]
    domain, origin = np.full(len(x), -1), model.embedding.origins[-1]
    points = unit_rows(model.embedding(x, domain))
    near = nearest(points, points, NEIGHBOURS, skip_self=True)[0]
    expected = origins.census.class_shares

    def look(origin: np.ndarray) -> _Outlook:
        moved = centred_on(model, origin)
        guesses = moved.scores(x, domain).argmax(axis=1)
        shares = np.bincount(guesses, minlength=len(expected)) / len(guesses)
        noise = (guesses[near] != guesses[:, None]).mean() / max(1 - expected @ expected, 1e-9)
        return _Outlook(moved, shares, _distance(shares, expected), min(1.0, float(noise)))

    chosen = look(origin)
    # With no clusters the noise would excuse any skew, but a small shift cannot have caused it.
    if partial is not None and chosen.noise > NO_CLUSTERS and origins.gap < SMALL_GAP:
        partly = chosen if reason == _PARTLY else look(partial)
        fully = chosen if reason is None else look(origins.full)
        if _distance(partly.shares, fully.shares) > LEAST_MOVE:
            return _cautious(partly, _PARTLY)

    halfway = (origins.full + origins.none) / 2
    # With no more columns than classes, some mixture of the classes fits any centring.
    is_wide = model.embedding.n_coordinates > len(expected)
    is_open = is_wide and reason != _NOT and origins.gap < LARGE_GAP
    if is_open and (misfit := origins.misfit(halfway)) < HALFWAY_MARGIN * origins.misfit(origin):
        hedged = look(halfway)
        if hedged.skew > max(LEAST_SKEW, HALFWAY_NOISE * hedged.noise):
            informed = (origins.given(hedged.shares) + origins.none) / 2
            is_better = origins.misfit(informed) < misfit
            return _cautious(look(informed) if is_better else hedged, _PARTLY)

    if chosen.skew > max(LEAST_SKEW, chosen.noise if reason is None else 0):
        return _cautious(chosen, reason)
    return Verdict(model, Aim(expected, _firmness(expected, chosen.noise)), reason)


def _firmness(shares: np.ndarray, noise: float) -> float:
    """A loose balance suits noisy predictions, but it lets them drift towards equal shares."""
    unevenness = _distance(shares, np.full(len(shares), 1 / len(shares)))
    return max(1 - LOOSENING * noise**2, min(1.0, unevenness / UNEVEN) ** 2)


def _best_fitting(
    origins: Origins, partial: np.ndarray | None, *, rule_out_full: bool
) -> tuple[np.ndarray, str | None]:
    choices = {None: origins.full, _PARTLY: partial, _NOT: origins.none}
    allowed = {reason: origin for reason, origin in choices.items() if origin is not None}
    misfits = {reason: origins.misfit(origin) for reason, origin in allowed.items()}
    misfits[None] = np.inf if rule_out_full else misfits[None] / MARGIN
    reason = min(misfits, key=misfits.__getitem__)
    return allowed[reason], reason


def _cautious(outlook: _Outlook, reason: str | None) -> Verdict:
    unbalanced = (
        "The predictions were not balanced towards the source's class shares: about "
        f"{outlook.skew:.0%} of the target would have had to change class. If you know its "
        "shares, give target_shares."
    )
    aim = Aim(outlook.shares, 1 - outlook.noise, cautious=True)
    return Verdict(outlook.model, aim, _joined(reason, unbalanced))


def _distance(shares: np.ndarray, others: np.ndarray) -> float:
    """The total variation: the share of the rows that would have to change class."""
    return float(np.abs(shares - others).sum() / 2)


def _joined(reason: str | None, other: str) -> str:
    return f"{reason} {other}" if reason else other
