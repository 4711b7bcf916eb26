"""The reduction for metrics, against scikit-learn's functions on all the rows at once."""

import pickle

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as reference

from emfs_dask.checking.metrics import (
    ClassSums,
    ErrorSums,
    chunk_by_domain,
    combine,
    combine_by_domain,
)

CLASSES = ["a", "absent", "b", "rare"]
LABELS = ["a", "b", "new", "rare"]


def classified(rng, n_rows=3000, sharpness=1.0):
    """Some rows have no label, one class has no rows, and one label is no class."""
    labels = rng.choice([*LABELS, None], n_rows, p=[0.4, 0.3, 0.1, 0.03, 0.17])
    logits = rng.normal(size=(n_rows, 4)) + (labels[:, None] == CLASSES)
    probabilities = softmax(sharpness * logits, axis=1)
    predicted = np.array(CLASSES)[probabilities.argmax(axis=1)]
    return labels, predicted, rng.random(n_rows) * (rng.random(n_rows) > 0.1), probabilities


def regressed(rng, n_rows=500, n_outputs=1, offset=0.0):
    labels = rng.normal(size=(n_rows, n_outputs)) * np.arange(1, n_outputs + 1) + offset
    predicted = labels + 0.3 * rng.normal(size=labels.shape) + 0.1
    labels[:40] = np.nan
    return labels, predicted, rng.random(n_rows) * (rng.random(n_rows) > 0.1)


def sum_classes(*columns):
    return ClassSums.chunk(*columns, classes=CLASSES)


def assert_same(found, expected):
    if expected is None:
        assert found is None
        return
    for each in ("by_class", "by_output"):
        for ours, theirs in zip(found.pop(each, []), expected.pop(each, []), strict=True):
            assert ours == pytest.approx(theirs)
    assert found == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("sharpness", [0, 0.1, 1, 10])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_classifiers_metrics_are_scikit_learns(sharpness, weighted):
    labels, predicted, weights, shares = classified(np.random.default_rng(0), sharpness=sharpness)
    found = sum_classes(labels, predicted, weights if weighted else None, shares).finalize()

    known = np.isin(labels, LABELS)
    y, predicted = labels[known].astype(str), predicted[known]
    shares = np.insert(shares[known], 3, 0, axis=1)
    columns = ["a", "absent", "b", "new", "rare"]
    given = {"sample_weight": weights[known] if weighted else None}
    precision, recall, f1, support = reference.precision_recall_fscore_support(
        y, predicted, labels=LABELS, zero_division=np.nan, **given
    )
    for name, expected in {"precision": precision, "recall": recall, "support": support}.items():
        by_class = np.array([own[name] for own in found["by_class"]], dtype=float)
        np.testing.assert_allclose(by_class, expected)
    assert [own["label"] for own in found["by_class"]] == LABELS
    exact = {
        "labelled_rows": len(y),
        "accuracy": reference.accuracy_score(y, predicted, **given),
        "balanced_accuracy": reference.balanced_accuracy_score(y, predicted, **given),
        "macro_f1": f1.mean(),
        "log_loss": reference.log_loss(y, shares, labels=columns, **given),
    }
    assert {name: found[name] for name in exact} == pytest.approx(exact)
    ranked = {
        "auc": reference.roc_auc_score,
        "average_precision": reference.average_precision_score,
    }
    for name, metric in ranked.items():
        expected = [metric(y == c, shares[:, columns.index(c)], **given) for c in LABELS]
        assert [own[name] for own in found["by_class"]] == pytest.approx(expected, abs=1e-2)
        assert found[name] == pytest.approx(np.mean(expected), abs=5e-4 if name == "auc" else 5e-3)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_regressors_metrics_are_scikit_learns(offset, n_outputs):
    columns = regressed(np.random.default_rng(1), n_outputs=n_outputs, offset=offset)
    y, predicted, weights = (column[40:] for column in columns)
    found = ErrorSums.chunk(*columns).finalize()
    each = reference.r2_score(y, predicted, sample_weight=weights, multioutput="raw_values")
    assert [own["r2"] for own in found.pop("by_output", [found])] == pytest.approx(each)
    assert found == pytest.approx(
        {
            "labelled_rows": np.count_nonzero(weights),
            "rmse": reference.mean_squared_error(y, predicted, sample_weight=weights) ** 0.5,
            "mae": reference.mean_absolute_error(y, predicted, sample_weight=weights),
            "r2": reference.r2_score(y, predicted, sample_weight=weights),
            "bias": np.average((predicted - y).mean(axis=1), weights=weights),
        }
    )


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("classify", [True, False])
def test_any_split_into_chunks_gives_the_same_for_all_rows_and_each_domain(seed, classify):
    rng = np.random.default_rng(seed)
    columns = classified(rng, 300) if classify else regressed(rng, 300, 1 + seed % 3, 10.0**seed)
    domains = rng.choice(["north", "south", "tiny"], 300, p=[0.6, 0.39, 0.01])

    def sum_rows(rows):
        return (sum_classes if classify else ErrorSums.chunk)(*(c[rows] for c in columns))

    def by_domain(piece):
        return chunk_by_domain(domains[piece], lambda _, rows: sum_rows(piece[rows]))

    cuts = np.sort([0, 1, *rng.integers(300, size=rng.integers(20))])  # an empty piece, and a row
    pieces = np.split(rng.permutation(300), cuts)
    assert_same(combine(map(sum_rows, pieces)).finalize(), sum_rows(np.arange(300)).finalize())
    found = combine_by_domain(map(by_domain, pieces))
    assert set(found) == set(domains)
    for name, sums in found.items():
        assert_same(sums.finalize(), sum_rows(domains == name).finalize())


def test_the_sums_do_not_grow_with_the_rows():
    rng = np.random.default_rng(0)
    for make, sum_rows in [(classified, sum_classes), (regressed, ErrorSums.chunk)]:
        few, many = (len(pickle.dumps(sum_rows(*make(rng, n)))) for n in (5000, 100_000))
        assert many < few + 20


def test_what_the_rows_leave_undefined_is_none():
    unlabelled = ClassSums.chunk(np.array([None, None]), np.array(["a", "a"]))
    assert (unlabelled.finalize(), unlabelled.predicted_rows) == (None, {"a": 2})
    only_a = np.array(["a", "a"])
    assert sum_classes(only_a, only_a, None, np.full((2, 4), 0.25)).finalize()["auc"] is None
    assert ErrorSums.chunk(np.full(3, np.nan), np.zeros(3)).finalize() is None
    assert ErrorSums.chunk(np.full(3, 1e9 + 0.1), np.zeros(3)).finalize()["r2"] is None
