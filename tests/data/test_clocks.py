"""Stamps of arrival, the hour that occurs twice, event markers, and forms of intervals."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reading import write
from sensor_data import arrivals, collect, recording
from typer.testing import CliRunner

from emfs_dask import load
from emfs_dask.cli import app
from emfs_dask.data.windows import WindowRecipe, cut_windows
from emfs_dask.data.windows import rows as file_rows
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.model.windows import clock
from emfs_dask.model.windows.recording import WindowInput
from emfs_dask.model.windows.samples import features_of_samples
from emfs_dask.storage import rows as row_storage

CASES = Path(__file__).parents[1] / "cases" / "clocks"
TIMED = {"length": 2, "time": "time"}
BY_TIME = {"length": 2, "time": "t", "by_label": False}


@pytest.fixture(scope="module")
def even():
    return cut_windows(CASES / "even.csv", **TIMED, label="activity")


@pytest.mark.parametrize("name", ["pairs", "bursts", "packet_stamps", "jittery_clock"])
def test_packets_give_the_windows_of_an_even_clock(name, even):
    frame = pd.read_csv(CASES / f"{name}.csv").rename(columns={"timestamps": "time"})
    windows = cut_windows(frame, **TIMED, label="activity")
    evenly = frame.assign(time=np.arange(3000) / 50)
    np.testing.assert_array_equal(windows.X, cut_windows(evenly, like=even.recipe).X)
    assert (windows.recipe.rate, len(windows), windows.counts["filled_rows"]) == (50, 28, 0)
    shape = WindowInput.of(even.recipe.to_json(), None, len(even.names))
    in_memory = features_of_samples(frame, shape, None, None)
    np.testing.assert_array_equal(in_memory, windows.recut(by_label=False).X)


def test_a_model_of_even_samples_predicts_packets_alike(tmp_path):
    def run(*words):
        assert CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False).exit_code == 0

    flags = "--time time --label activity --length 2 --kernel poly --max-rounds 1 --no-report"
    run("fit", CASES / "even.csv", *flags.split(), "-o", tmp_path / "run")
    run("predict", tmp_path / "run", CASES / "bursts.csv", "-o", tmp_path / "out.csv")
    found, frame = (
        pd.read_csv(tmp_path / "out.csv")["prediction"],
        pd.read_csv(CASES / "bursts.csv"),
    )
    assert found.tolist() == load(tmp_path / "run").predict_windows(frame).tolist()
    unmixed = frame.groupby(frame.index // 100)["activity"].agg(set).map(len) == 1
    assert found[unmixed].tolist() == frame["activity"][::100][unmixed.to_numpy()].tolist()


def test_a_clock_is_never_a_channel():
    frame = pd.read_csv(CASES / "jittery_clock.csv")
    for name in ("timestamps", "lsl_time"):
        with pytest.raises(InputError, match=f"'{name}' (is named|runs) like"):
            cut_windows(frame.rename(columns={"timestamps": name}), rate=50, length=2, label="last")


def device(seed, **link):
    """A slow wave, sent in packets."""
    taken, stamped = arrivals(seed, **{"sizes": (3, 9), "delay": 0.01, **link})
    return pd.DataFrame({"t": stamped, "wave": np.sin(3 * (taken - taken[0]))})


def test_the_times_do_not_depend_on_batches_chunks_or_other_recordings(tmp_path, monkeypatch):
    for module in (clock, file_rows):
        monkeypatch.setattr(module, "BLOCK", 256)
    monkeypatch.setattr(file_rows, "_WAITING_ROWS", 8 * 256)
    frames = [device(n, n=3000, loss=0.02, gaps=n).assign(who=f"p{n}") for n in range(3)]
    frames[2]["t"] += 1000
    pd.concat(frames).sort_values("t", kind="stable").to_csv(tmp_path / "a.csv", index=False)
    whole = cut_windows(tmp_path / "a.csv", **BY_TIME, domain="who", rate=50)
    x, where = collect(whole)
    alone = cut_windows(frames[1].drop(columns="who"), **BY_TIME, rate=50)
    np.testing.assert_allclose(x[where["domain"] == "p1"], alone.X, atol=1e-3)
    monkeypatch.setattr("emfs_dask.data.readers.text.BLOCK_CHARACTERS", 9000)
    monkeypatch.setattr(row_storage, "_MOST_CHUNK_ROWS", 1500)
    chunked = cut_windows(tmp_path / "a.csv", **BY_TIME, domain="who", rate=50)
    assert chunked.counts == whole.counts
    for found, expected in zip(collect(chunked), (x, where), strict=True):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_lost_packets_are_filled_and_gaps_split():
    frame = device(0, sizes=(5, 5), n=3000).drop([*range(500, 505), *range(1500, 1600)])
    counts = cut_windows(frame, **BY_TIME).counts
    assert (counts["input_rates"], counts["filled_rows"], counts["gaps"]) == ([50, 50], 5, 1)


def test_sensors_in_packets_are_joined(tmp_path):
    for name, rate in {"acc": 50, "gyro": 20}.items():
        row = np.arange(10 * rate)
        frame = pd.DataFrame({"t": row // 10 * 10 / rate, "x": np.sin(row / rate)})
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    x, _ = collect(cut_windows(tmp_path, **BY_TIME, join=True))
    expected = np.sin(np.arange(400) / 50).reshape(4, 100).mean(axis=1)
    np.testing.assert_allclose(x[["acc_x_mean", "gyro_x_mean"]].T, [expected] * 2, atol=1e-3)


@pytest.mark.parametrize("offset", [0, 0.003, -0.07])
def test_two_devices_are_no_packets_unless_the_rate_says_so(offset):
    row = np.arange(400)
    frame = pd.DataFrame({"t": row // 2 / 20 + row % 2 * offset, "x": np.sin(row / 40 + row % 2)})
    with pytest.raises(InputError, match=r"2 signals that take turns.*--rate of 40"):
        cut_windows(frame, **BY_TIME)
    assert len(cut_windows(frame, **BY_TIME, rate=40)) == 5


def test_a_row_out_of_order_is_counted_and_splits_nothing():
    windows = cut_windows(recording(4).iloc[[*range(9), 10, 9, *range(11, 80)]], **BY_TIME)
    assert (len(windows), windows.counts["late_rows"], windows.counts["filled_rows"]) == (2, 1, 1)


def test_the_hour_that_occurs_twice(monkeypatch):
    monkeypatch.setattr("emfs_dask.data.readers.text.BLOCK_CHARACTERS", 4000)
    settings = {"length": 300, "time": "time", "time_zone": "Europe/London", "by_label": False}
    starts = collect(cut_windows(CASES / "autumn_hour.csv", **settings))[1]["start"]
    assert starts.tolist() == list(pd.date_range("2023-10-28 23:30Z", periods=36, freq="5min"))


def local_times(start, n_rows, step, zone="Europe/Dublin"):
    moments = pd.date_range(start, periods=n_rows, freq=step)
    return recording(n_rows, 1).assign(t=moments.tz_convert(zone).tz_localize(None))


@pytest.mark.parametrize(
    ("start", "step"),
    [("2023-10-28 20:00Z", 3600), ("2023-10-29 00:30Z", 600), ("2023-10-28 23:50Z", 60)],
)
def test_each_recording_s_order_settles_its_hour(start, step):
    frame = pd.concat(local_times(start, 24, f"{step}s").assign(who=who) for who in "pq")
    settings = {**BY_TIME, "length": 12 * step, "domain": "who", "time_zone": "Europe/Dublin"}
    starts = collect(cut_windows(frame, **settings))[1]["start"]
    expected = pd.date_range(start, periods=2, freq=f"{12 * step}s")
    assert starts.dt.round("min").tolist() == [*expected, *expected]


def test_a_recording_within_that_hour_is_ambiguous():
    with pytest.raises(InputError, match=r"row 1: .* occurs twice"):
        cut_windows(
            local_times("2023-10-29 01:10Z", 24, "1s"), **BY_TIME, time_zone="Europe/Dublin"
        )


def test_a_window_starts_at_each_marker(monkeypatch):
    frame = pd.read_csv(CASES / "event_markers.csv")
    settings = {**TIMED, "length": 1, "label": "marker", "unlabelled": 0}
    windows, marked = cut_windows(frame, **settings), np.flatnonzero(frame["marker"])
    x, where = collect(windows)
    assert where["first_row"].tolist() == (marked + 1).tolist()
    assert where["label"].tolist() == [1, 2] * 20
    np.testing.assert_allclose(
        x["x_mean"], [frame["x"][i : i + 50].mean() for i in marked], atol=1e-6
    )
    assert windows.groups is None
    monkeypatch.setattr(row_storage, "_MOST_CHUNK_ROWS", 310)  # a marker is a chunk's first row
    recipe = WindowRecipe.from_json(windows.recipe.to_json())
    np.testing.assert_array_equal(cut_windows(frame, like=recipe, by_label=False).X, x)
    with pytest.warns(AdaptationWarning, match="No row has a marker"):
        assert len(cut_windows(frame.drop(columns="marker"), like=recipe, by_label=False)) == 60


def test_held_markers_that_overlap_or_meet_a_gap():
    frame = recording(60).drop(range(600, 640))
    frame["cue"] = np.where(frame.index % 20 < 3, "go", None)
    with pytest.raises(InputError, match="--markers"):
        cut_windows(frame, length=2, time="t", label="cue")
    windows = cut_windows(frame, length=2, time="t", label="cue", markers=True)
    starts, groups = collect(windows)[1]["start"].to_numpy(), windows.groups.compute()
    np.testing.assert_allclose(starts, [*range(29), *range(32, 59)])
    assert windows.counts["markers_without_window"] == 2
    overlap_across = (abs(starts - starts[:, None]) < 2) & (abs(groups) != abs(groups[:, None]))
    assert overlap_across.any()
    assert not overlap_across[groups > 0].any()
    assert (groups > 0).mean() > 0.8


def test_events_in_a_file_of_their_own(tmp_path):
    events = write(tmp_path, "onset,duration,kind\n-9,0,a\n1.01,0,a\n2.5,0,a\n4,0,b\n")
    windows = cut_windows(recording(8), length=2, time="t", intervals=events, markers=True)
    found = collect(windows)[1][["start", "label"]].to_numpy().tolist()
    assert found == [[1.05, "a"], [2.5, "a"], [4, "b"]]
    assert windows.counts["unused_intervals"] == 1


@pytest.mark.parametrize(
    ("name", "settings", "first", "every"),
    [
        ("annotator_no_header.txt", {"rename": ["3=start", "4=end", "6=label"]}, 0, 15),
        ("in_milliseconds.txt", {"intervals_from_start": True}, 1, 14),
        ("changes_only.csv", {}, 0, 15),
    ],
)
def test_annotators_files(name, settings, first, every):
    windows = cut_windows(CASES / "readings.csv", **TIMED, intervals=CASES / name, **settings)
    again = cut_windows(CASES / "readings.csv", like=windows.recipe, intervals=CASES / name)
    for _, where in map(collect, (windows, again)):
        np.testing.assert_allclose(where["start"][::7], first + every * np.arange(4))
        assert where["label"].tolist() == (["sway"] * 7 + ["shake"] * 7) * 2
    assert windows.recipe.channels == ("x", "y", "z")


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("start,end,label\n0,30,a\n30,90,b\n", {"intervals_unit": "1/30"}),
        ("start (min),duration_ms,label\n0,999.9,a\n0.0166666,2000,b\n", {"label": "label"}),
        ("Begin Time - ss.msec,End Time - ss.msec,label\n0,1,a\n1,3,b\n", {}),
        ("start,end,label\n0:00:00,0:00:01,a\n0:00:01,0:00:03,b\n", {"intervals_unit": "ms"}),
        ("0,a\n1,b\n", {}),
        ("start_ms\tlabel\n0\ta\n1,000\tb\n", {"decimal": "."}),
        ("@0,@1,a\n@1,@3,b\n".replace("@", "1970-01-01 00:00:0"), {}),
        ("a\t0:00:00\nb\t0:00:01\n", {}),
        ("time,doing\n1,b\n0,a\n", {}),
        ("start,label,who\n0,a,me\n1,b,you\n", {}),
        ("start,label,sure\n0,a,1\n1,b,0.5\n", {"rename": "sure=note"}),
        ("recording,start,end,class,confidence,event count\n,0,1,a,0.9,3\n,1,3,b,0.8,4\n", {}),
    ],
)
def test_more_forms_of_intervals(tmp_path, text, settings):
    windows = cut_windows(
        recording(3), length=1, time="t", intervals=write(tmp_path, text), **settings
    )
    assert "".join(windows.y.compute()) == "abb"


def test_intervals_name_recordings_as_the_windows_do(tmp_path):
    for name in "pq":
        both = pd.concat(recording(1, take=take) for take in (1, 2))
        both.to_csv(tmp_path / f"{name}.csv", index=False)
    settings = {"length": 1, "time": "t", "recording": ["@file", "take"]}
    where = collect(cut_windows(tmp_path / "?.csv", **settings, by_label=False))[1]
    bouts = where[["recording", "start", "end"]].assign(**{"class": [*"abcd"]}, confidence=0.9)
    for columns in (list(bouts), ["recording", "start", "class"]):
        bouts[columns].to_csv(tmp_path / "bouts.csv", index=False)
        windows = cut_windows(tmp_path / "?.csv", **settings, intervals=tmp_path / "bouts.csv")
        assert "".join(windows.y.compute()) == "abcd"


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("start,bis,label\n0,1,a\n", {}, "names no end.*--rename bis=end"),
        ("start,label\n0,a\n0,b\n", {}, "rows 2 and 3: the intervals overlap"),
        ("start,label\n0,a\n", {"intervals_unit": "weeks"}, "--intervals-unit is 'weeks'"),
        (
            "start,end,y\n900,999,a\n",
            {"intervals_from_start": True},
            r"s\. For another unit.*unit\.",
        ),
        ("start_ms\tlabel\n0\ta\n1,500\tb\n", {}, "1,500 could be a decimal fraction.*--decimal"),
        ("0,1\n1,2\n2,3\n", {}, "no labels"),
        ("file,start,end,confidence\na,0,3,0.5\n", {}, "no column for the intervals' label"),
        ("x,1,0,3,a\n", {"rename": ["3=start", "4=end"]}, "--rename 1=label"),
    ],
)
def test_unclear_intervals(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        cut_windows(recording(3), length=1, time="t", intervals=write(tmp_path, text), **settings)


def test_training_windows_with_nothing_but_empty_labels():
    with pytest.raises(InputError, match="every row's is empty or means none"):
        cut_windows(recording(3, y=0), length=1, time="t", label="y", unlabelled=0)


def test_bouts_are_on_the_readings_clock_whatever_the_recipe_s_intervals_were(tmp_path):
    frame, frames = recording(3, start=1), write(tmp_path, "start,label\n0,a\n30,b\n", "video.csv")
    described = {"intervals_unit": "1/30", "intervals_from_start": True}
    recipe = cut_windows(frame, length=1, time="t", intervals=frames, **described).recipe
    bouts = write(tmp_path, "recording,start,end,class,confidence\n,1,2,a,1\n,2,4,b,1\n")
    for intervals in (frames, bouts):
        assert "".join(cut_windows(frame, like=recipe, intervals=intervals).y.compute()) == "abb"


def night(form):
    """A minute at 50 Hz from 23:59:30, and its times of day."""
    moments = pd.date_range("2024-03-01 23:59:30", periods=3000, freq="20ms")
    frame = pd.DataFrame({"t": np.arange(3000) / 50, "wave": np.sin(np.arange(3000) / 9)})
    return frame, frame.assign(t=moments.strftime(form))


@pytest.mark.parametrize(
    ("form", "is_given"), [("%H:%M:%S.%f", False), ("%I:%M:%S.%f %p", False), ("%Hh%M %S.%f", True)]
)
def test_times_of_day_run_on_past_midnight(tmp_path, monkeypatch, form, is_given):
    monkeypatch.setattr("emfs_dask.data.readers.text.BLOCK_CHARACTERS", 9000)
    plain, frame = night(form)
    two = pd.concat([frame.assign(who="a"), frame.assign(who="b")]).sort_index(kind="stable")
    settings = {**BY_TIME, "length": 7, "time_format": form if is_given else None}
    windows = cut_windows(write(tmp_path, two.to_csv(index=False)), domain="who", **settings)
    assert windows.counts["time_reversals"] == windows.counts["gaps"] == 0
    expected = cut_windows(plain, **BY_TIME | {"length": 7}).X.compute()
    np.testing.assert_allclose(windows.X.compute()[::2], expected, atol=1e-3)


@pytest.mark.parametrize(
    "intervals",
    [
        "start,end,label\n00:00:10,00:00:30,c\n23:59:30,23:59:50,a\n23:59:50,00:00:10,b\n",
        "start,label\n23:59:00,a\n23:59:50,b\n00:00:10,c\n",
    ],
)
def test_intervals_in_times_of_day_follow_the_readings_past_midnight(tmp_path, intervals):
    frame = night("%H:%M:%S.%f")[1]
    windows = cut_windows(frame, length=2, time="t", intervals=write(tmp_path, intervals))
    assert windows.y.compute().tolist() == ["a"] * 10 + ["b"] * 10 + ["c"] * 10


@pytest.mark.parametrize(
    ("form", "idle"),
    [
        (None, {"time_zone": "Europe/Paris"}),
        (None, {"intervals_unit": "ms"}),
        ("%Y-%m-%d %H:%M:%S.%f", {"time_unit": "ms"}),
    ],
)
def test_an_option_for_times_that_the_readings_lack_is_named(form, idle):
    (name,) = idle
    with pytest.warns(AdaptationWarning, match=f"--{name.replace('_', '-')} had no effect"):
        cut_windows(night(form or "%H")[bool(form)][:200], **BY_TIME, **idle)
