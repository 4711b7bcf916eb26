"""From sampled rows and their predictions to the sections of `Findings`. No model is needed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from emfs_dask.checking.metrics import ERROR_METRICS, ClassSums, chunk
from emfs_dask.data.readers import label_text, match_labels
from emfs_dask.report.findings import Section, histogram_edges

CONFIDENCE_BINS = 20
_MOST_CELLS = 10_000
_MOST_POINTS = 1000
_MOST_EXAMPLES = 200


def project(values: np.ndarray, *, standardize: bool) -> Section:
    """The rows on their first two principal axes, and each axis's share of the variance."""
    dtype = np.float64 if standardize else values.dtype  # columns may be too large to square
    centred = values - values.mean(axis=0, dtype=np.float64).astype(dtype)
    if standardize:
        deviations = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
        centred /= np.where(deviations > 0, deviations, 1)
    plane, shares = np.zeros((len(values), 2), dtype=np.float32), np.zeros(2)
    if total := np.vdot(centred, centred):
        left, lengths, _ = randomized_svd(centred, min(2, *centred.shape), random_state=0)
        plane[:, : len(lengths)] = left * lengths * math.sqrt(len(values) / total)
        shares[: len(lengths)] = lengths**2 / total
    return {"xy": plane, "variance": shares.tolist()}


def class_numbers(labels: Any, classes: np.ndarray) -> np.ndarray:
    """Each label's place among the classes, or -1."""
    places = {label: place for place, label in enumerate(classes.tolist())}
    return np.array([places.get(label, -1) for label in match_labels(labels, classes)], dtype=int)


def describe_score(sums: ClassSums, classes: np.ndarray) -> Section | None:
    """The metrics, and the confusion matrix. Labels that are no class come after the classes."""
    if (metrics := sums.finalize()) is None:
        return None
    known = classes.tolist()
    unknown = [own["label"] for own in metrics.pop("by_class") if own["label"] not in known]
    places = {label: place for place, label in enumerate([*known, *unknown])}
    cells = np.array(
        sorted(
            (places[label], places[guess], round(n_rows))
            for (label, guess), n_rows in sums.confusion.items()
            if label is not None
        )
    )
    return metrics | {
        "unknown_labels": [label_text(label) for label in unknown],
        "label_rows": np.bincount(cells[:, 0], cells[:, 2], len(places)).astype(int).tolist(),
        "right_rows": [round(sums.confusion[label, label]) for label in known],
        "cells": cells[np.argsort(-cells[:, 2], kind="stable")[:_MOST_CELLS]],
    }


def describe_confidence(
    confidence: np.ndarray, predicted: np.ndarray, labels: np.ndarray
) -> Section:
    """The other arguments are as in `describe_changes`."""
    bins = np.minimum((confidence * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
    right, unlabelled = labels == predicted, np.isnan(labels)
    groups = {"right": right, "wrong": ~right & ~unlabelled, "unlabelled": unlabelled}
    counts = {
        name: np.bincount(bins[rows], minlength=CONFIDENCE_BINS).tolist()
        for name, rows in groups.items()
    }
    return counts | {"mean": float(confidence.mean())}


def describe_outputs(source: np.ndarray, predicted: np.ndarray, labels: np.ndarray) -> Section:
    """Histograms of the source's labels, the target's predictions and the target's labels."""
    labelled = ~np.isnan(labels)
    groups = {"source": source, "predicted": predicted, "target": labels[labelled]}
    groups = {name: values for name, values in groups.items() if len(values)}
    edges = histogram_edges(np.concatenate([*groups.values()]))
    return {
        "edges": edges,
        "groups": [
            {
                "name": name,
                "mean": float(values.mean()),
                "deviation": float(values.std()),
                "lowest": float(values.min()),
                "highest": float(values.max()),
                "counts": np.histogram(values.clip(edges[0], edges[-1]), edges)[0].tolist(),
            }
            for name, values in groups.items()
        ],
        "pairs": _some_points(labels[labelled], predicted[labelled]) if labelled.any() else None,
    }


def describe_changes(
    before: np.ndarray,
    after: np.ndarray,
    labels: np.ndarray,
    places: np.ndarray,
    confidence: np.ndarray | None = None,
) -> Section:
    """The predictions before and after adapting, of the target's rows at these ``places``.

    A classifier has a ``confidence``, and its classes are numbers, of which one beyond the last
    is any label that it lacks. NaN is no label.
    """
    section = compare_scores(before, after, labels, classify=confidence is not None)
    changed = np.flatnonzero(before != after)
    columns = {"row": places + 1, "before": before, "after": after}
    if confidence is None:
        moves = after - before
        shown = changed[np.argsort(-np.abs(moves[changed]), kind="stable")[:_MOST_EXAMPLES]]
        columns["label"] = np.where(np.isnan(labels), np.array(None), labels)
        section |= {
            "mean_change": float(moves.mean()),
            "mean_absolute_change": float(np.abs(moves).mean()),
            "pairs": _some_points(before, after),
        }
    else:
        shown = np.sort(np.random.default_rng(0).permutation(changed)[:_MOST_EXAMPLES])
        columns |= {"label": np.nan_to_num(labels, nan=-1).astype(int), "confidence": confidence}
        section |= _class_flows(before[changed], after[changed], labels[changed])
    examples = [{name: own.item(row) for name, own in columns.items()} for row in shown]
    return section | {"examples": examples}


def compare_scores(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, *, classify: bool
) -> Section:
    """The part of `describe_changes` that also has a meaning for several outputs together."""
    section: Section = {"compared_rows": len(after)}
    for when, predicted in {"before": before, "after": after}.items():
        metrics = chunk(labels, predicted, classify=classify).finalize() or {}
        names = ["accuracy"] if classify else ERROR_METRICS
        section |= {f"{name}_{when}": metrics.get(name) for name in names}
    return section


def _class_flows(before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> Section:
    """From the rows whose class changed: the commonest changes, and how many of them helped."""
    table = pd.DataFrame(
        {"before": before, "after": after, "rows": 1}
        | {"fixed": labels == after, "broken": labels == before}
    )
    flows = table.groupby(["before", "after"], as_index=False).sum()
    flows = flows.sort_values("rows", ascending=False, kind="stable")[:_MOST_EXAMPLES]
    return {
        "changed_rows": len(table),
        "fixed_rows": int(table["fixed"].sum()),
        "broken_rows": int(table["broken"].sum()),
        "flows": flows.to_dict("records"),
    }


def _some_points(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(np.column_stack([x, y]))[:_MOST_POINTS]
