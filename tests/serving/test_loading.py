"""Loading and predicting need NumPy alone, and give what the estimators give."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lab_data import assay
from samples import shifted_blobs
from sklearn.base import is_classifier

from emfs_dask import EMFSClassifier, load, load_predictor, save
from emfs_dask.errors import AdaptationWarning, InputError

FROZEN = Path(__file__).parents[2] / "storage"
MODELS = ["run", "regressor.zarr", "landmarks-run", "landmarks-knn.zarr"]
ROWS = pd.read_csv(FROZEN / "v1" / "target.csv")[[*"abc"]]

SERVE = """
import json, sys
import numpy as np
import emfs_dask

def imported():
    return sorted({name.partition(".")[0] for name in sys.modules})

rows, paths = json.loads(sys.argv[1]), sys.argv[2:]
found = [emfs_dask.load_predictor(path).predict(np.array(rows)).tolist() for path in paths[1:]]
windows = emfs_dask.load_predictor(paths[0]).predict_windows(np.sin(np.arange(40.0)))
light = imported()
from emfs_dask import EMFSClassifier
for path in paths[1:]:
    emfs_dask.load(path).predict(rows, 0)
print(json.dumps([found, windows.tolist(), light, imported()]))
"""


def test_what_a_fresh_interpreter_imports():
    paths = [FROZEN / version / name for version in ("v1", "v2") for name in MODELS]
    rows, of_windows = ROWS.to_numpy(), FROZEN / "v2" / "windows-run"
    command = [sys.executable, "-c", SERVE, json.dumps(rows.tolist()), of_windows, *paths]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found, windows, light, with_the_classes = json.loads(done.stdout)
    for path, predicted in zip(paths, found, strict=True):
        assert predicted == pytest.approx(load(path).predict(rows).tolist())
    assert windows == load(of_windows).predict_windows(np.sin(np.arange(40.0))).tolist()
    never = {"dask", "distributed", "matplotlib", "numba", "onnx"}
    assert not {*never, "pandas", "pyarrow", "scipy", "sklearn", "zarr", "fsspec", "narwhals"} & {
        *light
    }
    assert not never & {*with_the_classes}


@pytest.mark.parametrize("name", MODELS)
def test_plain_rows_get_the_estimators_results(name):
    light, full = load_predictor(FROZEN / "v2" / name), load(FROZEN / "v2" / name)
    forms = [ROWS, ROWS.to_numpy(np.float32), ROWS.to_numpy().astype(int), ROWS.to_numpy().tolist()]
    if hasattr(full, "feature_names_in_"):
        forms.append(ROWS[[*"cab"]].assign(note="text"))
    for rows in forms:
        np.testing.assert_array_equal(light.predict(rows), full.predict(rows), strict=True)
        if is_classifier(full):
            np.testing.assert_allclose(light.predict_proba(rows), full.predict_proba(rows), 1e-12)


def test_categories_missing_values_and_targets(tmp_path):
    xs, ys, xt, _ = shifted_blobs(90, 60, n_columns=2, noise=2)
    source = pd.DataFrame(xs + 1e9).add_prefix("x").assign(plan=np.array(["pro", "3", None])[ys])
    target = pd.DataFrame(xt + 1e9).add_prefix("x").assign(plan=["pro", 3.0, None, "new"] * 15)
    target.loc[::7, "x0"] = np.nan
    full = EMFSClassifier(kernel="poly", max_rounds=1, missing="mean")
    targets, answers = {"a": target, "b": source.assign(x0=source["x0"] + 5)}, {"a": {1: -5}}
    full.fit(source, ys, X_target=targets, y_target=answers, new_classes=[-5])
    save(full, tmp_path)
    light = load_predictor(tmp_path)
    for name in targets:
        for rows in (target, target.to_numpy(), target.to_numpy().tolist()):
            expected = full.predict_proba(target, name)
            np.testing.assert_allclose(light.predict_proba(rows, name), expected, atol=1e-12)
    with pytest.warns(AdaptationWarning, match="No sample_domain says which"):
        light.predict(target)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1, np.nan, 3]], "NaN at row 0"),
        ([[1, 1e300, 3]], "too large for float32"),
        ([[1, 2]], "has 2 features"),
        (ROWS.drop(columns="b"), "lacks 1 of the source's columns"),
    ],
)
def test_bad_rows_get_the_estimators_errors(rows, message):
    with pytest.raises(InputError, match=message):
        load_predictor(FROZEN / "v1" / "run").predict(rows)


def test_load_gives_the_estimator_itself_in_a_fresh_interpreter():
    code = "import sys, emfs_dask as e; assert type(e.load(sys.argv[1])) is e.EMFSClassifier"
    subprocess.run([sys.executable, "-c", code, FROZEN / "v1" / "run"], check=True)


def test_a_map_is_no_predictor():
    with pytest.raises(InputError, match="holds a PolynomialMap, which makes no predictions"):
        load_predictor(FROZEN / "v2" / "map.zarr")


def test_a_predictor_refuses_domains_in_another_order_than_the_rows():
    x, y = assay(90, 0)
    predictor = EMFSClassifier(kernel="poly", max_rounds=1).fit(x, y, X_target={"b": x + 1}).model_
    domains = pd.Series(["b", 0] * 45)[::-1]
    for method in (predictor.predict, predictor.correct):
        with pytest.raises(InputError, match="different orders"):
            method(x, domains)
