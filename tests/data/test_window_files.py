"""Users' files through the command, and new recordings through a stored recipe."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sensor_data import collect, messy_recordings, recording
from typer.testing import CliRunner

from emfs_dask.cli import app
from emfs_dask.data.ingest import ingest
from emfs_dask.data.readers import ReadOptions
from emfs_dask.data.windows import WindowSettings, cut_windows, window_batches
from emfs_dask.errors import AdaptationWarning, EMFSError, InputError
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore

FLAGS = ["--length", "2", "--time", "t", "--label", "activity", "--domain", "who"]
SETTINGS = {"length": 2, "time": "t", "label": "activity", "domain": "who"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The command in this process, in a folder that holds raw.csv."""
    monkeypatch.chdir(tmp_path)
    messy_recordings(0).to_csv("raw.csv", index=False)
    return lambda *words: CliRunner().invoke(app, ["windows", *words], catch_exceptions=False)


def opened(path):
    return RowStore.open(Location.parse(path))


def features(batches):
    return np.concatenate([batch.x for batch in batches])


def test_the_command_stores_windows_with_their_recipe_and_counts(run, tmp_path):
    report = json.loads(run("raw.csv", *FLAGS, "-o", "w.zarr", "--json").stdout)
    expected, store = cut_windows(messy_recordings(0), **SETTINGS), opened("w.zarr")
    np.testing.assert_array_equal(store.x[:], expected.X.compute())
    assert expected.counts.items() <= report.items()
    assert report["filled_readings"] > 0 < report["incomplete_rows"]
    assert (report["rate"], report["cut_by"], store.info["windows"]["length"]) == (20, "label", 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["raw.csv", "w.zarr"]
    assert len(list((tmp_path / "w.zarr").glob("g*"))) == 1  # the raw rows are gone


def test_a_target_gets_the_source_s_recipe(run):
    run("raw.csv", *FLAGS, "-o", "source.zarr")
    messy_recordings(0).query("who == 'p2'").to_csv("new.csv", index=False)
    run("new.csv", "--like", "source.zarr", "--target", "-o", "target.zarr")
    source, target = opened("source.zarr"), opened("target.zarr")
    assert (target.names, target.info["windows"]) == (source.names, source.info["windows"])
    assert target.info["window_counts"]["input_rates"][0] > 50
    assert "walk" in target.categories["label"].values


def test_the_text_has_the_counts_and_python_takes_the_store_as_a_recipe(run):
    text = run("raw.csv", *FLAGS, "-o", "w.zarr").stdout
    assert "Recordings: 3\n" in text
    assert "Missing readings by channel: 'acc_y' " in text
    windows = cut_windows("raw.csv", like="w.zarr")
    assert windows.recipe.to_json() == opened("w.zarr").info["windows"]
    with pytest.raises(InputError, match="not a Windows"):
        cut_windows("raw.csv", like=windows)


def test_a_store_of_windows_knows_its_columns_and_warns_of_others(run):
    run("raw.csv", *FLAGS, "-o", "w.zarr")
    store = ingest("w.zarr", "copy.zarr", ReadOptions(label="activity", domain="who"))
    assert store.location == Location.parse("w.zarr")
    with pytest.warns(AdaptationWarning, match="no column 'device' for --domain"):
        ingest("w.zarr", "copy.zarr", ReadOptions(domain="device"))


@pytest.mark.parametrize(
    ("written", "mark", "start"),
    [
        ("{:,.2f}", ".", 999),
        ("{:,.2f}", ",", 999),
        ("{:,.0f}", ".", 5000),
        ("{:.3f}", ",", 5),
    ],
)
def test_times_with_thousands_separators(tmp_path, written, mark, start):
    unit, scale = ("ms", 1000) if written == "{:,.0f}" else ("s", 1)
    frame = recording(4)
    times = (start + scale * frame["t"]).map(written.format)
    frame["t"] = times.str.translate(str.maketrans(".,", ",.")) if mark == "," else times
    frame.to_csv(tmp_path / "a.csv", index=False, sep="\t", decimal=mark)
    windows = cut_windows(tmp_path / "a.csv", length=2, time="t", time_unit=unit, by_label=False)
    np.testing.assert_allclose(collect(windows)[1]["start"], start / scale + np.array([0, 2]))


def test_the_command_on_a_running_cluster(run, local_cluster):
    run("raw.csv", *FLAGS, "-o", "w.zarr", "--scheduler", local_cluster.scheduler_address)
    np.testing.assert_array_equal(opened("w.zarr").x[:], cut_windows("raw.csv", **SETTINGS).X)


def test_a_failure_loses_nothing_and_leaves_nothing(run, tmp_path):
    run("raw.csv", *FLAGS, "-o", "w.zarr")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("keep me")

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = files()
    for words, message in [
        (["raw.csv", *FLAGS, "--length", "60", "-o", "w.zarr"], "no window"),
        (["raw.csv", *FLAGS, "--length", "60", "-o", "new.zarr"], "no window"),
        (["raw.csv", *FLAGS, "-o", "raw.csv"], "overwrite"),
        (["raw.csv", *FLAGS, "-o", "mine"], "did not write"),
        (["raw.csv", "--like", "w.zarr", "-o", "w.zarr"], "overwrite"),
        (["raw.csv", "--like", "w.zarr", "--length", "3", "-o", "new.zarr"], "leave out --length"),
        (["w.zarr", *FLAGS, "-o", "new.zarr"], "windows already"),
    ]:
        with pytest.raises(EMFSError, match=message):
            run(*words)
        assert files() == before


def test_no_window_crosses_two_files(tmp_path):
    for name in ("a", "b"):
        recording(3).drop(columns="t").to_csv(tmp_path / f"{name}.csv", index=False)
    _, where = collect(cut_windows(tmp_path / "*.csv", length=2, rate=20, by_label=False))
    assert where[["recording", "first_row", "last_row"]].to_numpy().tolist() == [
        ["a.csv", 2, 41],
        ["b.csv", 2, 41],
    ]


def test_a_marker_for_unlabelled_rows(tmp_path):
    recording(6).assign(activity=np.repeat([0, 7, 0], 40)).to_csv(tmp_path / "a.csv", index=False)
    windows = cut_windows(tmp_path / "a.csv", length=2, time="t", label="activity", unlabelled=0)
    assert (len(windows), windows.counts["unlabelled_rows"]) == (1, 80)


def test_a_dask_frame_with_the_time_as_its_index():
    frame = messy_recordings(1)
    lazy = dd.from_pandas(frame.set_index("t"), npartitions=4)
    np.testing.assert_array_equal(cut_windows(lazy, **SETTINGS).X, cut_windows(frame, **SETTINGS).X)


def test_prediction_reads_a_new_person_s_export_with_the_stored_recipe(tmp_path):
    training = messy_recordings(0).assign(session=1)
    recipe = cut_windows(training, **SETTINGS, recording="session").recipe.to_json()
    new, path = recording(7, rate=40, start=50), tmp_path / "new.csv"
    expected = cut_windows(new, length=2, time="t", rate=20, by_label=False).X.compute()

    export = new[["t", "acc_z", "acc_y", "acc_x"]].rename(columns=str.upper).assign(note="hi")
    export.to_csv(path, index=False, sep=";", decimal=",")
    (batch,) = window_batches(recipe, path)
    np.testing.assert_array_equal(batch.x, expected)
    assert batch.labels is None
    assert batch.where.iloc[1].to_dict() == {
        "first_row": 82,
        "last_row": 161,
        "start": 52,
        "end": 54,
    }

    new.drop(columns="t").to_csv(path, index=False)
    with pytest.raises(InputError, match="'t' for --time"):
        next(window_batches(recipe, path))
    batches = window_batches(recipe, path, ReadOptions(), WindowSettings(rate=40))
    np.testing.assert_array_equal(features(batches), expected)

    new.drop(columns="acc_y").to_csv(path, index=False)
    with pytest.raises(InputError, match="acc_y"):
        next(window_batches(recipe, path))


def test_prediction_keeps_people_and_sessions_apart_and_ignores_labels(tmp_path):
    frame = pd.concat([messy_recordings(seed).assign(session=seed) for seed in (0, 1)])
    windows = cut_windows(frame, **SETTINGS, recording="session")
    frame.drop(columns="activity").to_parquet(tmp_path / "new.parquet")
    (batch,) = window_batches(windows.recipe.to_json(), tmp_path / "new.parquet")
    np.testing.assert_array_equal(batch.x, windows.recut(by_label=False).X)
    assert len(batch.where.groupby(["domain", "recording"])) == batch.counts["recordings"] == 6


def test_files_without_a_header(tmp_path):
    frame = recording(5).assign(activity=3)[["t", "activity", "acc_x", "acc_y", "acc_z"]]
    frame.to_csv(tmp_path / "a.dat", sep=" ", header=False, index=False)
    frame.drop(columns="activity").to_csv(tmp_path / "b.dat", sep=" ", header=False, index=False)
    windows = cut_windows(tmp_path / "a.dat", length=2, time="1", label="2")
    assert windows.names[0] == "3_mean"
    for name in ("a.dat", "b.dat"):
        batches = window_batches(windows.recipe.to_json(), tmp_path / name)
        np.testing.assert_array_equal(features(batches), windows.X)
