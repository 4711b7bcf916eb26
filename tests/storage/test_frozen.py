"""What each format version stored still opens whole, and its models predict as they did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from report_pages import Page
from typer.testing import CliRunner

from emfs_dask import load
from emfs_dask.cli import app
from emfs_dask.errors import InputError
from emfs_dask.report import load_findings
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore

FORMATS = sorted((Path(__file__).parents[2] / "storage").glob("v*.zip"))
# For each frozen run, the command that made it and the file whose predictions are recorded.
RUNS = {
    "run": ("fit source.csv target.csv --label y", "target.csv"),
    "landmarks-run": ("landmarks rows.zarr --n-components 8", "target.csv"),
    "windows-run": ("fit windows.zarr --degree 1 --no-store", "recording.csv"),
}


@pytest.fixture(params=FORMATS, ids=lambda archive: archive.stem, autouse=True)
def in_a_copy(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return request.param.stem


def emfs(command):
    done = CliRunner().invoke(app, [*command.split(), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def table(path):
    text = dict.fromkeys(["y", "prediction"], str)
    return pd.read_csv(path, keep_default_na=False, na_values=[""], dtype=text)


def open_rows(path):
    store = RowStore.open(Location.parse(path))
    store.verify()
    return store


def test_models_give_their_recorded_results():
    expected = json.loads(Path("expected.json").read_text())
    assert len(expected) >= 5
    for name, recorded in expected.items():
        found = getattr(load(name), recorded["method"])(table("source.csv")[:4])
        np.testing.assert_allclose(found, recorded["values"], atol=1e-5, err_msg=name)
    assert list(load("run").classes_) == ["007", "NA", "walk"]


def test_a_runs_rows_and_summary():
    store, rows = open_rows("run/source.zarr"), table("source.csv")
    np.testing.assert_array_equal(store.x[:], rows[store.names].to_numpy(np.float32))
    assert list(store.categories["label"][:]) == list(rows["y"])
    assert load_findings("run").score["accuracy"] > 0.9


def test_a_row_store_keeps_its_text_and_knows_which_rows_were_dropped():
    store, given = open_rows("rows.zarr"), table("gappy.csv")
    complete = given.dropna()
    np.testing.assert_array_equal(store.x[:], complete[[*"abc"]].to_numpy(np.float32))
    assert list(store.categories["label"][:]) == list(complete["y"])
    assert list(store.categories["domain"][:]) == list(complete["who"])
    assert store.info["counts"]["dropped_rows"] == 2
    emfs("predict run rows.zarr --keep id -o now.csv")
    predicted = table("now.csv")
    assert list(predicted["id"]) == list(given["id"])
    assert list(predicted["prediction"].isna()) == list(given["b"].isna())


def test_a_window_stores_recipe_gives_the_features_that_it_gave():
    emfs("windows recording.csv --like windows.zarr -o again.zarr")
    old, new = open_rows("windows.zarr"), open_rows("again.zarr")
    assert new.names == old.names
    np.testing.assert_allclose(new.x[:], old.x[:], atol=1e-5)
    assert list(new.categories["label"][:]) == list(old.categories["label"][:])
    emfs("predict windows-run windows.zarr -o now.csv")
    assert table("now.csv")["prediction"].equals(table("predictions/windows-run.csv")["prediction"])


@pytest.mark.parametrize("run", RUNS)
def test_a_run_predicts_as_it_did_and_draws_its_report(run):
    emfs(f"predict {run} {RUNS[run][1]} --probabilities -o now.csv")
    pd.testing.assert_frame_equal(table("now.csv"), table(f"predictions/{run}.csv"), atol=1e-5)
    figures = emfs(f"report {run}")
    classes = load(run).classes_.tolist()
    assert [entry["name"] for entry in figures["classes"]] == classes
    page = Page(Path(figures["report"]).read_text(encoding="utf-8"))
    assert set(classes) < set(page.pictures["Class shares"])


@pytest.mark.parametrize("run", ["categories-run", "regression-run"])
def test_a_run_with_categories_weights_and_offsets_predicts_as_it_did(run, in_a_copy):
    if in_a_copy == "v1":
        pytest.skip("format 1 had none of these")
    emfs(f"predict {run} plans.csv -o now.csv {'--probabilities' * (run == 'categories-run')}")
    now, recorded = (pd.read_csv(path) for path in ("now.csv", f"predictions/{run}.csv"))
    pd.testing.assert_frame_equal(now, recorded, atol=1e-5, rtol=0)
    assert any("plan=" in feature["name"] for feature in emfs(f"report {run}")["features"])


@pytest.mark.parametrize(
    ("run", "data"),
    [("people-run", "arrivals.csv"), ("sparse-run", "words.svm"), ("joined-run", "study")],
)
def test_runs_of_several_targets_sparse_rows_and_joined_sensors(run, data, in_a_copy):
    if in_a_copy == "v1":
        pytest.skip("format 1 had none of these")
    assert emfs(f"predict {run} {data} --probabilities -o now.csv")["accuracy"] > 0.9
    pd.testing.assert_frame_equal(table("now.csv"), table(f"predictions/{run}.csv"), atol=1e-5)


@pytest.mark.filterwarnings("ignore::emfs_dask.errors.AdaptationWarning")
def test_a_kept_source_still_adapts_and_a_profile_still_checks(in_a_copy):
    x, y = table("source.csv").drop(columns="y"), table("source.csv")["y"]
    if in_a_copy == "v1":
        with pytest.raises(InputError, match="must be fitted again"):
            load("run").adapt_to(x)
        return
    recorded = pd.read_csv("predictions/adaptable.csv")
    np.testing.assert_allclose(load("adaptable.zarr").predict_proba(x + 1), recorded, atol=1e-5)
    moved = x + np.array([6, 0, 0])
    for model in (load("adaptable.zarr"), load("people-run")):
        assert model.check(moved, sample_domain=model.targets_[0]).drifted
        assert model.adapt_to(moved).score(moved, y) > 0.9


@pytest.mark.parametrize("run", RUNS)
def test_a_fit_can_be_repeated_into_an_old_runs_folder(run, local_cluster):
    command, data = RUNS[run]
    old_header = Path(run, "model.zarr", "zarr.json").read_text()
    emfs(f"{command} -o {run} --no-report --scheduler {local_cluster.scheduler_address}")
    assert Path(run, "model.zarr", "zarr.json").read_text() != old_header
    assert emfs(f"predict {run} {data} -o now.csv")["accuracy"] > 0.9


def test_a_runs_record_still_guards_its_targets(in_a_copy):
    if in_a_copy == "v1":
        pytest.skip("format 1 kept no record")
    with pytest.raises(InputError, match="'n1', 'n3', which this command would not keep"):
        emfs("fit source.csv target.csv --label y -o people-run")
    assert emfs("adapt people-run --no-report")["target_rows"] == 180
    assert emfs("adapt people-run target.csv")["known_targets"] == ["n1", "n3", "target"]
    assert len(load_findings("people-run").verdict["targets"]) == 3


def test_a_runs_answers_still_count_and_follow_their_rows(in_a_copy):
    if in_a_copy in ("v1", "v2"):
        pytest.skip("no run with answers was frozen")
    table("later/target.csv")[::-1].to_csv("later/target.csv", index=False)
    (target,) = emfs("adapt answered-run later/target.csv --no-report")["targets"]
    assert (target["name"], target["answers"]) == ("later/target", 6)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("shops-run", "shops-run shops.csv"), ("smooth", "windows-run recording.csv --smooth")],
)
def test_dates_encoded_categories_gaps_and_transitions(name, arguments, in_a_copy):
    if in_a_copy in ("v1", "v2"):
        pytest.skip("the format had none of these")
    assert emfs(f"predict {arguments} --probabilities -o now.csv")["accuracy"] > 0.9
    pd.testing.assert_frame_equal(table("now.csv"), table(f"predictions/{name}.csv"), atol=1e-5)


def test_corrections_standards_and_other_columns():
    if not Path("instruments.json").exists():
        pytest.skip("the format had none of these")
    model = load("instruments.zarr")
    for name, recorded in json.loads(Path("instruments.json").read_text()).items():
        rows = pd.DataFrame(recorded["rows"])
        found = model.predict_proba(rows, name)
        np.testing.assert_allclose(found, recorded["predict_proba"], atol=1e-5)
        np.testing.assert_allclose(model.correct(rows, name).fillna(0), recorded["correct"])
        assert not np.array_equal(recorded["correct"], rows)
