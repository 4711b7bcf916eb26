"""Recordings from the fit to smoothed predictions, bouts, the timeline and a live stream."""

import json
import subprocess
import sys
import tracemalloc
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from emfs_dask import load, load_predictor
from emfs_dask.cli import app
from emfs_dask.data.windows import cut_windows
from emfs_dask.errors import InputError
from emfs_dask.report import load_findings, plot_timeline

pytestmark = pytest.mark.filterwarnings("ignore::emfs_dask.errors.AdaptationWarning")

CLASSES, CHANNELS = np.array(["rest", "walk"]), ["a", "b"]
QUICK = "--kernel poly --degree 1 --max-rounds 1 --no-store"


def recording(seed, seconds=240, rate=20, **columns):
    """Each class lasts 20 s. Its level wavers, so a second alone is right about 85% of the time."""
    rng, time = np.random.default_rng(seed), np.arange(seconds * rate) / rate
    code = (time // 20 % 2).astype(int)
    level = 2.2 * code + rng.normal(size=seconds)[time.astype(int)]
    x = level[:, None] + rng.normal(0, 0.3, (len(time), 2))
    return pd.DataFrame(x.round(3), columns=CHANNELS).assign(t=time, y=CLASSES[code], **columns)


def emfs(line):
    done = CliRunner().invoke(app, [*line.split(), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("time")):
        people = (recording(seed, who=f"p{seed}", take=1) for seed in range(3))
        pd.concat(people).to_csv("source.csv", index=False)
        takes = pd.concat(recording(5 + take, who="new", take=take) for take in (1, 2))
        takes = takes.sort_values("t", kind="stable")
        takes[~takes["t"].between(50, 53.99) | (takes["take"] == 2)].to_csv("new.csv", index=False)
        reading = "--time t --label y --domain who --recording take --length 1 --step 0.5"
        assert emfs(f"fit source.csv new.csv {reading} {QUICK} -o run")["smoothing_helps"]
    return folder


@pytest.fixture(autouse=True)
def in_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.fixture(scope="module")
def light(folder):
    return load_predictor(folder / "run")


# The commands


@pytest.mark.parametrize("flag", ["--smooth", "--causal"])
def test_the_command_a_store_and_python_give_one_answer(flag):
    done = emfs(f"predict run new.csv {flag} --probabilities -o p.csv")
    assert done["accuracy"] > done["unsmoothed"]["accuracy"] + (
        0.03 if flag == "--smooth" else 0.01
    )
    found = pd.read_csv("p.csv")
    assert ((found["probability_walk"] > 0.5) == (found["prediction"] == "walk")).all()
    windows = cut_windows("new.csv", like="run", by_label=False)
    expected = load("run").predict_sequence(windows.X, causal=flag == "--causal").compute()
    assert found["prediction"].tolist() == expected.tolist()
    assert len(np.unique(windows.recording.compute())) == 3
    windows.write("windows.zarr")
    emfs(f"predict run windows.zarr {flag} -o p.csv")
    assert pd.read_csv("p.csv")["prediction"].tolist() == expected.tolist()


def test_bouts_cover_each_recording_but_its_gap():
    done = emfs("predict run new.csv --smooth --bouts bouts.csv -o p.csv")
    bouts, events = pd.read_csv("bouts.csv"), done["events"]
    assert list(bouts) == ["domain", "recording", "start", "end", "class", "confidence"]
    durations = (bouts["end"] - bouts["start"]).groupby(bouts["recording"]).sum()
    assert durations.to_dict() == {1: 236, 2: 240}
    assert sum(own["seconds"] for own in done["time_in_class"]) == 476
    assert bouts["confidence"].between(0.5, 1).all()
    assert (events["found"], events["missed"], events["true_changes"]) == (25, 0, 22)
    assert events["predicted_changes"] <= 1.3 * 22
    raw = emfs("predict run new.csv --bouts raw.csv -o p.csv")
    assert raw["bouts"] > 3 * done["bouts"] == 3 * len(bouts)


@pytest.mark.parametrize("clock", ["ms", "timestamps"])
def test_bouts_are_read_back_as_intervals_and_summed_by_day(clock, tmp_path):
    first = pd.Timestamp("2024-03-30 23:58:30", tz="Europe/Paris")
    for take in (1, 2):
        rows = recording(take, who="new", take=1).drop(columns="y")
        times = first + pd.to_timedelta(rows["t"], "s")
        times = (1000 * (first.timestamp() + rows["t"])).round() if clock == "ms" else times
        (tmp_path / "in").mkdir(exist_ok=True)
        rows.assign(t=times).to_csv(tmp_path / f"in/{take}.csv", index=False)
    data = f"{tmp_path}/in --time-zone Europe/Paris" + " --time-unit ms" * (clock == "ms")
    done = emfs(f"predict run {data} --smooth --bouts bouts.csv -o p.csv")
    days = pd.DataFrame(done["time_in_class"]).groupby("day")["seconds"].sum()
    assert days.to_dict() == pytest.approx({"2024-03-30": 180, "2024-03-31": 300})
    again = emfs(f"predict run {data} --smooth --intervals bouts.csv -o p.csv")
    assert again["labelled_rows"] == 958
    assert again["accuracy"] == 1


def test_windows_further_apart_than_the_fits_are_not_smoothed():
    cut_windows("new.csv", like="run", step=4, by_label=False).write("apart.zarr")
    for data in ("new.csv --step 4", "apart.zarr"):
        with pytest.raises(InputError, match=r"every 4 s.* --step 0\.5"):
            emfs(f"predict run {data} --smooth -o p.csv")
    assert emfs("predict run apart.zarr --bouts bouts.csv -o p.csv")["bouts"] > 20
    assert "smoothing_helps" not in emfs(
        f"fit run/windows.zarr apart.zarr {QUICK} --no-report -o far"
    )


def test_the_bouts_overwrite_nothing():
    for outputs, message in {"new.csv -o p.csv": "input", "p.csv -o ./p.csv": "same"}.items():
        with pytest.raises(InputError, match=message):
            emfs(f"predict run new.csv --bouts {outputs}")


def test_the_report_draws_the_predictions_beside_the_labels():
    findings = load_findings("run")
    first, second = findings.timeline["recordings"]
    assert (first["name"], len(first["labelled"]), len(second["labelled"])) == ("new 1", 13, 12)
    emfs("predict run new.csv --smooth --bouts bouts.csv -o p.csv")
    bouts = pd.read_csv("bouts.csv").query("recording == 2")
    np.testing.assert_allclose(second["predicted"][:, :2], bouts[["start", "end"]])
    assert len(plot_timeline(findings).collections) == 4
    assert "Events found" in Path("run/report.html").read_text(encoding="utf-8")


def test_questions_are_spread_over_time_and_intervals_are_answers(tmp_path):
    emfs("ask run -n 20 -o ask.csv")
    asked = pd.read_csv("ask.csv").sort_values("start")
    assert len(asked) == 20
    assert asked.groupby("recording")["start"].diff().min() >= 476 / 60 - 0.5

    starts = np.arange(0, 240, 20)
    diary = pd.DataFrame({"start": starts, "end": starts + 20, "label": ["walk", "rest"] * 6})
    diary.to_csv("diary.csv", index=False)
    recording(8, who="odd").drop(columns="y").to_csv("march.csv", index=False)
    recording(9, who="odd").drop(columns="y").to_csv("april.csv", index=False)
    emfs(f"adapt run march.csv --intervals diary.csv --use-labels --no-report -o {tmp_path}/run")
    later = emfs(f"predict {tmp_path}/run april.csv --intervals diary.csv --smooth -o p.csv")
    assert later["accuracy"] > 0.9


def test_a_regressions_table_is_smoothed_by_its_recordings():
    def table(seed):
        rng, y = np.random.default_rng(seed), np.tile(np.sin(np.arange(150) / 12), 3)
        rows = pd.DataFrame(y[:, None] + rng.normal(size=(450, 2)), columns=CHANNELS)
        return rows.assign(y=y, session=np.repeat([*"pqr"], 150))

    table(0).to_csv("levels.csv", index=False)
    later = table(1)
    later.loc[70, "a"] = np.nan
    later.to_csv("later.csv", index=False)
    emfs(f"fit levels.csv --label y --task regression --recording session {QUICK} --no-report -o r")
    done = emfs("predict r later.csv --missing drop --smooth -o p.csv")
    assert done["rmse"] < 0.8 * done["unsmoothed"]["rmse"]
    model = load("r").set_params(missing="drop")
    expected = model.predict_sequence(later[CHANNELS], later["session"])
    np.testing.assert_allclose(pd.read_csv("p.csv")["prediction"], expected, atol=1e-5)
    with pytest.raises(InputError, match="--bouts needs classes"):
        emfs("predict r later.csv --bouts bouts.csv -o p.csv")


def sessions(seed):
    """Two people's rows alternate, and both number their six sessions alike."""
    rng = np.random.default_rng(seed)
    code = np.repeat(rng.integers(2, size=(12, 2)), 15, axis=0).ravel()
    rows = pd.DataFrame(code[:, None] + rng.normal(size=(360, 2)), columns=CHANNELS).round(3)
    return rows.assign(y=CLASSES[code], who=["p", "q"] * 180, session=np.arange(360) // 60)


def test_a_tables_recordings_end_with_their_domain(tmp_path):
    sessions(0).to_csv("sessions.csv", index=False)
    reading = "--label y --domain who --recording sess* --no-report"
    emfs(f"landmarks sessions.csv {reading} -o {tmp_path}/run")
    model, later = load(tmp_path / "run").set_params(missing="drop"), sessions(1)
    assert model.model_.smoothing.counts.sum() == 360 - 12
    later.loc[::14, "a"] = np.nan
    later.to_csv("later.csv", index=False)
    emfs(f"predict {tmp_path}/run later.csv --missing drop --smooth -o p.csv")
    expected = model.predict_sequence(later[CHANNELS], later["session"], later["who"])
    assert pd.read_csv("p.csv")["prediction"].fillna("").tolist() == [e or "" for e in expected]
    later.assign(a=np.nan).drop(columns="session").to_csv("later.csv", index=False)
    line = f"predict {tmp_path}/run later.csv --missing drop --smooth --probabilities -o p.csv"
    assert "told recordings apart by 'session'" in CliRunner().invoke(app, line.split()).output
    assert pd.read_csv("p.csv")["prediction"].isna().sum() == 360


def test_evaluate_leaves_out_whole_recordings_of_a_table():
    sessions(0).to_csv("sessions.csv", index=False)
    found = emfs("evaluate sessions.csv --label y --drop session --recording 4")
    assert [fold["rows"] for fold in found["domains"]] == [180, 180]
    assert found["mean"]["smoothed"]["accuracy"] > found["mean"]["model"]["accuracy"] + 0.05


# Streams


def pushed(stream, rows, sizes):
    """The probabilities and starts of the rows' windows, in packets of these sizes in turn."""
    ends, found = np.cumsum(np.resize(sizes, len(rows))), []
    for first, stop in zip([0, *ends], ends[: np.searchsorted(ends, len(rows)) + 1], strict=False):
        predictions = stream.push(rows[first:stop])
        assert predictions.tolist() == CLASSES[stream.probabilities.argmax(axis=1)].tolist()
        found.append((stream.probabilities, stream.starts))
    stream.flush()
    return map(np.concatenate, zip(*found, (stream.probabilities, stream.starts), strict=True))


@pytest.mark.parametrize(("rate", "sizes"), [(20, [1]), (20, [7, 0, 300]), (60, [13]), (50, [31])])
def test_a_stream_gives_the_causal_decoding(light, rate, sizes):
    x = recording(7, 60, rate)[CHANNELS].to_numpy(copy=True)
    x[100, 0] = np.nan
    features = light.window_features(x, rate=rate)
    probabilities, starts = pushed(light.stream(rate=rate), x, sizes)
    assert starts.tolist() == [window / 2 for window in range(119)]
    expected = light.predict_sequence(features, causal=True)
    assert CLASSES[probabilities.argmax(axis=1)].tolist() == expected.tolist()
    assert (expected != light.predict(features)).any()


@pytest.mark.parametrize("sizes", [[3], [500]])
def test_a_stream_treats_gaps_holes_and_a_reset_clock_as_a_file_does(light, sizes):
    rows = pd.concat([recording(7, 30), recording(8, 10)], ignore_index=True).drop(columns="y")
    rows.loc[[0, 45, 61, *range(300, 330), 599], "b"] = np.nan
    rows = rows.drop(index=[90, *range(150, 170)])
    rows.to_csv("broken.csv", index=False)
    emfs("predict run broken.csv --causal --probabilities -o p.csv")
    probabilities, starts = pushed(light.stream(), rows, sizes)
    expected = pd.read_csv("p.csv")
    np.testing.assert_allclose(starts, expected["start"])
    np.testing.assert_allclose(probabilities[:, 1], expected["probability_walk"], atol=1e-4)


def test_a_stream_answers_at_once_and_survives_bad_packets(light):
    stream, x = light.stream(), recording(7, 1)[CHANNELS].to_numpy()
    buffer = np.empty(2)
    for buffer[:] in x[:19]:
        assert not len(stream.push(buffer))
    for bad, time in [(np.zeros((4, 3)), None), ([["a", "b"]], None), (x[:1], [5.0])]:
        with pytest.raises(InputError):
            stream.push(bad, time)
    assert len(stream.push(x[19].tolist())) == 1
    np.testing.assert_array_equal(stream.probabilities, next(pushed(light.stream(), x, [20])))
    with pytest.raises(InputError, match="stamped on arrival"):
        light.stream().push(np.tile(x, (3, 1)), np.arange(60) // 2 / 10)


def test_a_stream_reads_a_frames_rows_by_name_and_refuses_milliseconds(light):
    rows = recording(7, 1).assign(b=lambda rows: rows["b"] + 1)
    stream, by_row = light.stream(), light.stream()
    stream.push(rows)
    for _, row in rows[["b", "t", "y", "a"]].iterrows():
        by_row.push(row)
    assert by_row.probabilities.tolist() == stream.probabilities.tolist() != []
    with pytest.raises(InputError, match="must be in seconds"):
        light.stream().push(rows[CHANNELS], 1000 * rows["t"])


def test_a_stream_tells_drift_from_a_long_bout_in_bounded_memory(light):
    stream, rows = light.stream(), recording(7, 120)
    assert (stream.drift, stream.drifted) == (None, False)
    resting = rows[rows["y"] == "rest"][CHANNELS].to_numpy()
    stream.push(resting)
    assert not stream.drifted
    tracemalloc.start()
    held = []
    for _ in range(12):
        stream.push(resting + np.array([3, 0]))
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert stream.drifted
    assert held[-1] - held[1] < 2 * resting.nbytes


def test_a_stream_imports_numpy_alone():
    code = """if True:
        import sys, numpy as np, emfs_dask
        stream = emfs_dask.load_predictor("run").stream("new", rate=100)
        assert len(stream.push(np.random.default_rng(0).normal(size=(3000, 2)))) > 50
        assert stream.drift is not None
        assert not {"scipy", "pandas", "sklearn", "dask"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
