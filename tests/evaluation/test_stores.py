"""Leave-one-domain-out against scikit-learn's and SciPy's own functions."""

import numpy as np
import pytest
from landmark_data import sources
from scipy.stats import wilcoxon
from sklearn.metrics import f1_score, roc_auc_score

from emfs_dask import EMFSClassifier, LandmarkClassifier
from emfs_dask.cli.comparison import summarize_evaluation
from emfs_dask.evaluation.comparison import compare
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowWriter
from emfs_dask.workflows.evaluation import rows_of

X, Y, SOURCE = sources(n_rows=150, noise=3)


def store(path, x=X, y=Y, source=SOURCE):
    writer = RowWriter(Location.parse(path), x.shape[1], None)
    writer.append(x, {"label": y, "domain": source})
    return writer.finish()


def leave_one_domain_out(model, train, test):
    return summarize_evaluation("emfs", compare(model, rows_of(train), rows_of(test)))[0]


def three(metrics):
    return {name: metrics[name] for name in ("accuracy", "macro_f1", "auc")}


def reference(shares, y):
    present, predicted = np.unique(y), shares.argmax(axis=1)
    return {
        "accuracy": np.mean(predicted == y),
        "macro_f1": f1_score(y, predicted, labels=present, average="macro"),
        "auc": np.mean([roc_auc_score(y == c, shares[:, c]) for c in present]),
    }


def test_each_domain_is_scored_by_a_model_that_never_saw_it(tmp_path):
    rows = store(tmp_path, source=SOURCE - 1)  # here -1 is only a name
    model = LandmarkClassifier(n_components=32, keep=0.2)
    found = leave_one_domain_out(model, rows, rows)
    assert [entry["domain"] for entry in found["domains"]] == [-1, 0, 1, 2]
    for number, entry in enumerate(found["domains"]):
        test = number == SOURCE
        plain = LandmarkClassifier(n_components=32, keep=1, consensus=False)
        for side, alone in {"model": model, "baseline": plain}.items():
            shares = alone.fit(X[~test], Y[~test], SOURCE[~test]).predict_proba(X[test])
            assert three(entry[side]) == pytest.approx(reference(shares, Y[test]), abs=1e-3)
    own, base = (
        [entry[side]["auc"] for entry in found["domains"]] for side in ("model", "baseline")
    )
    assert found["wilcoxon_p"]["auc"] == wilcoxon(own, base).pvalue
    assert found["mean"]["model"]["auc"] == pytest.approx(np.mean(own))


def test_emfs_gets_the_test_rows_of_the_domain_as_its_target(tmp_path):
    moved = X + 3
    labels = np.where((SOURCE > 0) | (np.arange(len(Y)) < 30), None, Y)
    model = EMFSClassifier(max_rounds=1)
    found = leave_one_domain_out(model, store(tmp_path / "a"), store(tmp_path / "b", moved, labels))
    (entry,), test = found["domains"], SOURCE == 0
    model.fit(X[~test], Y[~test], sample_domain=SOURCE[~test], X_target=moved[test])
    assert entry["rows"] == 120
    assert entry["model"]["accuracy"] == model.score(moved[test][30:], Y[test][30:])
    assert entry["model"]["accuracy"] > entry["baseline"]["accuracy"]
    assert found["wilcoxon_p"]["accuracy"] is None


def test_a_domain_with_one_class_that_no_other_has_is_all_wrong_and_has_no_auc(tmp_path):
    rows = store(tmp_path, y=np.where(SOURCE == 0, 7, Y))
    found = leave_one_domain_out(LandmarkClassifier(n_components=16, consensus=False), rows, rows)
    assert three(found["domains"][0]["model"]) == {"accuracy": 0, "macro_f1": 0, "auc": None}
    assert found["mean"]["model"]["auc"] > 0.6
