"""Samples in memory give the features and the predictions that their file gives."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sensor_data import collect, recording

from emfs_dask import EMFSRegressor, load
from emfs_dask.data.windows import cut_windows
from emfs_dask.errors import InputError

FROZEN = Path(__file__).parents[2] / "storage"
AXES = ["acc_x", "acc_y", "acc_z"]


def fitted(frame, **options):
    """A model on some of the features in another order, and its recipe."""
    windows = cut_windows(frame, by_label=False, **options)
    x = collect(windows)[0].iloc[:, ::-2]
    model = EMFSRegressor(kernel="poly", degree=1, max_rounds=1).fit(x, x.iloc[:, 1])
    return model, windows.recipe


@pytest.fixture(scope="module")
def trained():
    return fitted(recording(20, who="a"), length=2, step=0.5, time="t", recording="who")


def of_the_file(frame, model, recipe, **options):
    x = collect(cut_windows(frame, like=recipe, by_label=False, **options))[0]
    return x[model.feature_names_in_].to_numpy()


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_runs_model_needs_no_file(version, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/no such folder")
    model, frame = (
        load(FROZEN / version / "windows-run"),
        pd.read_csv(FROZEN / version / "recording.csv"),
    )
    expected = pd.read_csv(FROZEN / version / "predictions" / "windows-run.csv")["prediction"]
    raw = frame["acc"].to_numpy()
    assert expected.nunique() > 1
    for samples in (frame, raw, raw[:, None].tolist(), raw.reshape(-1, 20, 1)):
        assert model.predict_windows(samples).tolist() == expected.tolist()


@pytest.mark.parametrize("rate", [20, 40, 57])
def test_other_rates_with_jitter_and_holes(trained, rate):
    (model, recipe), rng = trained, np.random.default_rng(rate)
    frame = recording(5.3, rate, start=1.7e9, seed=rate)
    frame["t"] += rng.uniform(-0.1, 0.1, len(frame)) / rate
    frame.loc[[5, 30, 31], "acc_y"] = np.nan
    expected = of_the_file(frame, model, recipe)
    stamped = frame.set_index(pd.to_datetime(frame["t"], unit="s", utc=True)).drop(columns="t")
    raw = frame[AXES].to_numpy()
    for samples, time in ((frame.iloc[:, ::-1], None), (raw, frame["t"]), (stamped, None)):
        found = model.window_features(samples, time=time, like=recipe)
        np.testing.assert_allclose(found, expected, atol=1e-3 if samples is stamped else 1e-5)
    assert np.isnan(raw).sum() == 3


@pytest.mark.parametrize("offset", [0, 1e8])
def test_evenly_spaced_rows_give_the_same_bits(trained, offset):
    model, recipe = trained
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(170, 3)) + offset, columns=AXES)
    found = model.window_features(frame.to_numpy(), rate=40, like=recipe)
    np.testing.assert_array_equal(found, of_the_file(frame, model, recipe, rate=40), strict=True)


def test_a_trial_from_a_device_with_other_names_and_units():
    trials = [recording(2 + n / 7, seed=n, trial=n) for n in range(12)]
    frames = [trial.rename(columns={"acc_x": "ax"}) for trial in trials]
    options = {"rename": {"ax": "acc_x"}, "multiply": {"ax": 9.81, "acc_y": -2}}
    model, recipe = fitted(pd.concat(frames), time="t", trial="trial", **options)
    found = model.window_features(frames[3], like=recipe)
    np.testing.assert_allclose(found, of_the_file(frames[3], model, recipe), atol=1e-5)
    as_array = model.window_features(trials[3][AXES].to_numpy() * [9.81, 1, 1], like=recipe)
    np.testing.assert_allclose(as_array, found, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f[:39], "needs 2 s, which is 40 rows"),
        (lambda f: f[:1], "needs 2 s"),
        (lambda f: f[:0], "must have a row for each reading"),
        (lambda f: f[AXES].to_numpy().T, "these 3 columns: acc_x, acc_y, acc_z"),
        (lambda f: f.drop(columns="acc_z"), "lacks the channel 'acc_z'"),
        (lambda f: f.drop(range(50, 60)), r"Row 50 \(counting from 0\) comes 0.55 s after"),
        (lambda f: f[::-1], "comes -0.05 s after"),
        (lambda f: f.assign(t=0.0), "too far from the windows' 20 Hz"),
        (lambda f: f.assign(t="noon"), "Convert text"),
        (lambda f: f.assign(acc_x="high"), "real numbers"),
        (lambda f: f.assign(acc_x=1e300 * f["t"] ** 9), "too large"),
        (lambda f: f.assign(acc_y=f["acc_y"].shift()), "'acc_y' has no value in row 0"),
        (lambda f: f.assign(who=f.index % 2), "'who' names 2 recordings"),
    ],
)
def test_samples_that_cannot_be_used(trained, change, message):
    model, recipe = trained
    with pytest.raises(InputError, match=message):
        model.predict_windows(change(recording(5)), like=recipe)


def test_a_model_needs_the_recipe_of_its_own_windows(trained):
    model, recipe = trained
    with pytest.raises(InputError, match="no window recipe"):
        model.predict_windows(recording(5))
    with pytest.raises(InputError, match="not features of these windows"):
        load(FROZEN / "v1" / "run").predict_windows(recording(5), like=recipe)
