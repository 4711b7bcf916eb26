"""The result of a comparison: its frame, its summary, and the sentence on which model to use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from emfs_dask.checking.metrics import METRIC_TITLES
from emfs_dask.checking.verdict import listed
from emfs_dask.errors import InputError

TRIVIAL = ("commonest class", "mean")
LOSSES = ("log_loss", "rmse", "mae")
"""The metrics of which less is better."""
SMOOTHED = " smoothed"
"""Ends the name of the model whose predictions are decoded over time."""
EVENT_COUNTS = (
    *("events_found", "events_missed", "false_alarms"),
    *("true_changes", "predicted_changes"),
)
_BY_CLASS = ("recall", "precision", "average_precision")
_LEVEL = 0.05


class Scores(pd.DataFrame):
    """A row for each left-out domain and model. Whatever is derived from it is a plain frame."""

    @classmethod
    def of(cls, splits: Sequence[dict[str, Any]], **about: Any) -> Scores:
        """``about`` has the deciding ``metric``, the ``notes``, and whether it ``is_by_domain``."""
        rows = []
        for split in splits:
            for name, found in split["models"].items():
                row = {"domain": split["domain"], "model": name, "rows": split["rows"], **found}
                for own in row.pop("by_class", ()):
                    row |= {f"{m}_{own['label']}": own[m] for m in _BY_CLASS if m in own}
                rows.append({key: np.nan if v is None else v for key, v in row.items()})
        scores = cls(rows)
        scores.attrs = about
        return scores

    @property
    def metrics(self) -> list[str]:
        return [name for name in METRIC_TITLES if name in self]

    @property
    def notes(self) -> list[str]:
        """Which rows were sampled or did not count, and what the fits warned of."""
        return self.attrs["notes"]

    def deciding(self, metric: str | None = None) -> str:
        return require_metric(metric or self.attrs["metric"], self.metrics)

    def summary(self, metric: str | None = None) -> pd.DataFrame:
        """A row for each model, the best first.

        It has the means over the domains, and for the deciding metric its ``std``, its ``worst``
        value, and the ``p_value`` of the model's difference from the best.
        """
        metric = self.deciding(metric)
        models, is_loss = self.groupby("model", sort=False), metric in LOSSES
        means = models[[*self.metrics, "train_rows", "fit_seconds", "predict_seconds"]].mean()
        found = means.assign(
            std=models[metric].std(), worst=models[metric].agg("max" if is_loss else "min")
        ).sort_values(metric, ascending=is_loss, kind="stable")
        own = {name: rows[metric].to_numpy() for name, rows in models}
        best, sizes = own[found.index[0]], models.get_group(found.index[0])["rows"].to_numpy()
        p_values = [self._p_value(best, own[name], sizes, metric) for name in found.index[1:]]
        return found.assign(p_value=[np.nan, *p_values])

    def advice(self, metric: str | None = None) -> str:
        """One sentence on which model to use. A lead that may be chance is called no win."""
        metric = self.deciding(metric)
        summary, title = self.summary(metric), METRIC_TITLES[metric]
        word = title if title.isupper() else title[0].lower() + title[1:]
        ranked = summary[summary[metric].notna()]
        own = self["model"].iloc[0]
        pair = [name for name in ranked.index if name in (own, own + SMOOTHED)]
        both, ranked = ranked[metric][pair], ranked.drop(pair[1:])  # the better stands for both
        if len(ranked) < 2:
            return f"The left-out rows give no {word} to compare, so choose another metric."
        best, *others = ranked.index
        n = int(self[self["model"] == best][metric].count())
        over = f"{n} {'domain' if self.attrs['is_by_domain'] else 'fold'}{'s' * (n > 1)}"
        tied = [name for name in others if not ranked["p_value"][name] < _LEVEL]
        trivial = next((name for name in (best, *tied) if name in TRIVIAL), None)
        if trivial and trivial != best and self._leads_throughout(best, trivial, metric):
            tied, trivial = [name for name in tied if name != trivial] or tied, None

        def shown(*names: str) -> str:
            return listed([f"{name} ({_figure(metric, ranked[metric][name])})" for name in names])

        if trivial == best:
            text = f"Use none of them: in {word}, none beats always predicting the {shown(best)}"
        elif trivial:
            text = (
                f"No model is shown to beat always predicting the {shown(trivial)}: {shown(best)} "
                f"has the best mean {word}, but over {over} that may be chance"
            )
        elif tied:
            text = (
                f"There is no clear winner: {shown(best)} has the best mean {word} and is the best "
                f"bet, but over {over} its lead on {shown(*tied)} may be chance"
            )
        else:
            text = (
                f"Use {shown(best)}: over {over}, its mean {word} beats that of the next best, "
                f"{shown(others[0])}, by more than chance"
            )
        if absent := [name for name in summary.index if name not in (*ranked.index, *pair)]:
            text += f" (without probabilities, {' and '.join(absent)} could not be compared)"
        if (sampled := ranked["train_rows"] < ranked["train_rows"].max()).any():
            text += f"; the rivals learnt from {ranked['train_rows'][sampled].max():,.0f} rows only"
        if len(pair) < 2:
            return f"{text}."
        plain, smoothed = (_figure(metric, both[name]) for name in (own, own + SMOOTHED))
        how = "predict with `emfs predict --smooth`, or with predict_sequence"
        how = how if pair[0] != own else "leave it out"
        return f"{text}. Smoothing takes the {word} of {own} from {plain} to {smoothed}: {how}."

    def _leads_throughout(self, best: str, other: str, metric: str) -> bool:
        """In every domain, and by more than the draw of the rows explains.

        A constant's score swings with a domain's class priors, so the test over a few domains may
        fail even for a model that has plainly learnt something.
        """
        own, others = (self[self["model"] == name].dropna(subset=metric) for name in (best, other))
        leads = own[metric].to_numpy() - others[metric].to_numpy()
        leads = -leads / others[metric].mean() if metric in LOSSES else leads
        return bool(leads.min() > 0 and leads.mean() > 2 / np.sqrt(own["rows"].sum()))

    def _p_value(self, a: np.ndarray, b: np.ndarray, sizes: np.ndarray, metric: str) -> float:
        """A paired, two-sided t-test. Folds share their training rows, and so get the correction
        of Nadeau and Bengio (2003).
        """
        known = ~np.isnan(a - b)
        if (n := int(known.sum())) < 2:
            return np.nan
        differences = (a - b)[known]
        if not (gap := abs(differences.mean())):
            return 1.0
        variance = differences.var(ddof=1) * (1 / n + (not self.attrs["is_by_domain"]) / (n - 1))
        # One lucky row in every domain has no spread at all, but is still one row.
        unit = np.abs([a[known], b[known]]).mean() if metric in LOSSES else 1
        variance = max(variance, gap * unit / sizes[known].sum())
        return float(2 * stats.t.sf(gap / np.sqrt(variance), n - 1))

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self.notes, self.advice()])


def wilcoxon_p(scores: Scores, metric: str) -> float | None:
    """Two-sided, on the domains' differences between the model and its baseline."""
    own, baseline, *_ = (rows[metric].to_numpy() for _, rows in scores.groupby("model", sort=False))
    pairs = np.array([own, baseline])[:, ~np.isnan(own - baseline)]
    if pairs.shape[1] < 2:
        return None
    differences = ((pairs[0] - pairs[1]) / (np.abs(pairs).max() or 1)).round(12)  # so equals tie
    unequal = differences[differences != 0]
    return float(stats.wilcoxon(unequal).pvalue) if len(unequal) > 1 else 1.0


def require_metric(metric: str, known: Sequence[str]) -> str:
    if metric not in (choices := [name for name in known if name != "bias"]):
        raise InputError(f"The metric must be one of {', '.join(choices)}, not {metric!r}.")
    return metric


def _figure(metric: str, value: float) -> str:
    if metric in (*LOSSES, "r2"):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:.1%}"
