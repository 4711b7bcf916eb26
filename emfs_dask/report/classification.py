"""A classifier's findings: its confidence, its score, and what adapting changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.data.readers.labels import label_text, match_labels
from emfs_dask.report.findings import Section

CONFIDENCE_BINS = 20
_MOST_CELLS = 10_000
_MOST_CHANGED_ROWS = 200


@dataclass(frozen=True)
class Predictions:
    """Class numbers and the confidence, for each sampled target row.

    A ``truth`` of -1 is no label. One beyond the classes is a label that the source lacks.
    """

    predicted: np.ndarray
    confidence: np.ndarray
    truth: np.ndarray

    @classmethod
    def of(
        cls, predicted: np.ndarray, probabilities: np.ndarray, y: np.ndarray, classes: np.ndarray
    ) -> Predictions:
        truth = class_numbers(y, classes)
        truth[(truth < 0) & pd.notna(y)] = len(classes)
        return cls(class_numbers(predicted, classes), probabilities.max(axis=1), truth)


def class_numbers(labels: Any, classes: np.ndarray) -> np.ndarray:
    """Each label's place among the classes, or -1."""
    places = {label: place for place, label in enumerate(classes.tolist())}
    return np.array([places.get(label, -1) for label in match_labels(labels, classes)], dtype=int)


def number_labels(labels: Sequence[Any], classes: np.ndarray) -> np.ndarray:
    """As `class_numbers`, but labels that are no class are numbered after the classes."""
    numbers = class_numbers(labels, classes)
    numbers[numbers < 0] = len(classes) + np.arange((numbers < 0).sum())
    return numbers


def count_sample(y: np.ndarray, predicted: np.ndarray, n_classes: int) -> tuple[list, np.ndarray]:
    """The sample's distinct labels, and its counts in the form of `count_predictions`."""
    codes, labels = pd.factorize(y)
    counts = np.zeros((len(labels) + 1, n_classes), dtype=int)
    np.add.at(counts, (codes, predicted), 1)
    return labels.tolist(), counts


def describe_score(labels: Sequence[Any], counts: np.ndarray, classes: Any) -> Section | None:
    """From (labels, classes) counts."""
    if not counts.sum():
        return None
    places = number_labels(labels, classes)
    unknown = np.flatnonzero(places >= len(classes))
    confusion = np.zeros((len(classes) + len(unknown), len(classes)), dtype=np.int64)
    np.add.at(confusion, places, counts)
    true, predicted = np.nonzero(confusion)
    cells = np.column_stack([true, predicted, confusion[true, predicted]])
    return {
        "accuracy": float(np.trace(confusion) / confusion.sum()),
        "unknown_labels": [label_text(labels[i]) for i in unknown.tolist()],
        "label_rows": confusion.sum(axis=1).tolist(),
        "right_rows": np.diagonal(confusion).tolist(),
        "cells": cells[np.argsort(-cells[:, 2], kind="stable")[:_MOST_CELLS]],
    }


def describe_confidence(found: Predictions) -> Section:
    bins = np.minimum((found.confidence * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
    right, unlabelled = found.truth == found.predicted, found.truth < 0
    groups = {"right": right, "wrong": ~right & ~unlabelled, "unlabelled": unlabelled}
    counts = {
        name: np.bincount(bins[rows], minlength=CONFIDENCE_BINS).tolist()
        for name, rows in groups.items()
    }
    return counts | {"mean": float(found.confidence.mean())}


def describe_changes(before: np.ndarray, found: Predictions, rows: np.ndarray) -> Section:
    """``before`` has the baseline's predictions, and ``rows`` each row's place in the target."""
    after, truth = found.predicted, found.truth
    changed = np.flatnonzero(before != after)
    table = pd.DataFrame(
        {"before": before, "after": after, "rows": 1}
        | {"fixed": truth == after, "broken": truth == before}
    ).iloc[changed]
    flows = table.groupby(["before", "after"], as_index=False).sum()
    flows = flows.sort_values("rows", ascending=False, kind="stable")[:_MOST_CHANGED_ROWS]
    labelled = truth >= 0
    accuracies = [
        float((predicted == truth)[labelled].mean()) if labelled.any() else None
        for predicted in (before, after)
    ]
    return {
        "compared_rows": len(after),
        "changed_rows": len(changed),
        "fixed_rows": int(table["fixed"].sum()),
        "broken_rows": int(table["broken"].sum()),
        "accuracy_before": accuracies[0],
        "accuracy_after": accuracies[1],
        "flows": flows.to_dict("records"),
        "examples": [
            {
                "row": int(rows[i]) + 1,
                "before": int(before[i]),
                "after": int(after[i]),
                "label": int(truth[i]),
                "confidence": float(found.confidence[i]),
            }
            for i in np.sort(np.random.default_rng(0).permutation(changed)[:_MOST_CHANGED_ROWS])
        ],
    }
