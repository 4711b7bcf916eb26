"""Only DSA is tested on its real files. The others are written from their published layouts."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from emfs_dask.data.sensors import load_dataset
from emfs_dask.data.windows import cut_windows
from emfs_dask.errors import InputError


def write_numbers(path, rows, separator=" "):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(path, sep=separator, header=False, index=False, na_rep="NaN")


def zipped(folder):
    return Path(shutil.make_archive(str(folder), "zip", folder.parent, folder.name))


def table(store):
    frame = pd.DataFrame(store.x[:], columns=store.names)
    return frame.assign(**{k: v[:] for k, v in {**store.categories, **store.numbers}.items()})


def numbered_columns(n_rows, width):
    """Each cell holds its column's number, counted from 1 as the publishers do."""
    return np.tile(np.arange(1.0, width + 1), (n_rows, 1))


@pytest.fixture
def pamap2(tmp_path):
    rows = numbered_columns(600, 54)
    rows[:, 0] = 8.38 + np.arange(600) / 100
    rows[:, 1] = np.repeat([0, 4, 24], 200)
    rows[np.arange(600) % 11 > 0, 2] = np.nan  # heart rate comes at 9 Hz
    rows[250, 3:20] = np.nan  # one lost packet
    rows[500:550, 37:] = np.nan  # a lost connection
    for name in ("Protocol/subject101", "Protocol/subject102", "Optional/subject101"):
        write_numbers(tmp_path / "PAMAP2_Dataset" / f"{name}.dat", rows)
    return tmp_path / "PAMAP2_Dataset"


def test_dsa_real_files_match_the_benchmark_copy(data_dir, tmp_path):
    store = load_dataset("dsa", data_dir / "dsa" / "raw_sample.zip", tmp_path / "dsa.zarr")
    rows = table(store).query("domain == 3")
    with np.load(data_dir / "dsa" / "subject3.npz") as file:
        expected = file["signals"][::60].reshape(-1, 45)
    np.testing.assert_allclose(rows[store.names], expected, rtol=1e-3, atol=1e-6)
    assert rows["label"].iloc[[0, -1]].tolist() == ["sitting", "basketball"]
    assert len(cut_windows(tmp_path / "dsa.zarr", length=5)) == 8 * 19


def test_dsa_segments_join_unless_one_is_absent(tmp_path):
    for segment in (1, 2, 4):
        write_numbers(tmp_path / f"data/a17/p2/s0{segment}.txt", numbered_columns(125, 45), ",")
    rows = table(load_dataset("dsa", tmp_path / "data", tmp_path / "dsa.zarr"))
    assert rows.loc[0, ["right_arm_acc_x", "left_leg_mag_z", "label"]].tolist() == [
        10,
        45,
        "rowing",
    ]
    (batch,) = cut_windows(tmp_path / "dsa.zarr", length=3).batches()
    assert batch.where["start"].tolist() == [0, 3, 6, 15]


def test_pamap2_fills_heart_rate_and_leaves_a_gap_for_a_lost_connection(pamap2, tmp_path):
    store = load_dataset("pamap2", pamap2, tmp_path / "out.zarr")
    rows = table(store)
    columns = {"heart_rate": 3, "hand_acc16_x": 5, "chest_gyro_x": 28, "ankle_mag_z": 50}
    assert (rows[list(columns)] == list(columns.values())).all(axis=None)
    assert store.categories["domain"].values == [101, 102]
    assert store.categories["label"].values == ["walking", "rope jumping"]
    assert store.info["recordings"]["incomplete_rows"] == 2 * (50 + 5)
    windows = cut_windows(tmp_path / "out.zarr", length=1)
    assert windows.recipe.rate == 100
    assert windows.y.compute().tolist() == ["walking", "walking", "rope jumping"] * 2
    assert len(windows.recut(by_label=False)) == 10
    everything = load_dataset("pamap2", pamap2, tmp_path / "all.zarr", part="all")
    assert everything.categories["recording"].values == ["optional", "protocol"]


def test_a_zip_inside_a_zip_reads_like_the_folder(pamap2, tmp_path):
    expected = table(load_dataset("pamap2", pamap2, tmp_path / "folder.zarr"))
    download = tmp_path / "downloads" / "pamap2+physical+activity+monitoring.zip"
    download.parent.mkdir()
    with zipfile.ZipFile(download, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(zipped(pamap2), "PAMAP2_Dataset.zip")
        archive.writestr("__MACOSX/._PAMAP2_Dataset.zip", "not a zip")
    for path in (download, download.parent):
        found = table(load_dataset("pamap2", path, tmp_path / "zip.zarr"))
        pd.testing.assert_frame_equal(found, expected)


@pytest.fixture
def opportunity(tmp_path):
    rows = numbered_columns(240, 250)
    rows[:, 0] = np.round(np.arange(240) * 100 / 3)
    rows[:, 243] = np.repeat([0, 1, 5], 80)
    rows[:, 34:37] = np.nan  # an accelerometer that is not loaded
    for name in ("S1-ADL1", "S1-Drill", "S4-ADL5"):
        write_numbers(tmp_path / "Opportunity" / "dataset" / f"{name}.dat", rows)
    return load_dataset("opportunity", zipped(tmp_path / "Opportunity"), tmp_path / "out.zarr")


def test_opportunity_recordings_labels_and_rate(opportunity):
    assert opportunity.shape == (720, 77)
    windows = cut_windows(opportunity.location.url, length=2)
    assert (windows.recipe.rate, windows.domains, windows.counts["recordings"]) == (30, [1, 4], 3)
    assert windows.y.compute().tolist() == ["stand", "lie"] * 3


def test_opportunity_channels_match_the_published_columns(opportunity, data_dir):
    text = (data_dir / "layouts" / "opportunity_columns.txt").read_text(errors="replace")
    published = dict(re.findall(r"Column: (\d+) InertialMeasurementUnit ([^;]+)", text))
    short = {"right_upper_arm": "rua", "right_lower_arm": "rla", "left_upper_arm": "lua"}
    short |= {"left_lower_arm": "lla", "left_shoe": "lshoe", "right_shoe": "rshoe"}
    short |= {"mag": "magnetic", "euler": "eu", "nav_acc": "nava", "body_acc": "bodya"}
    short |= {"body_gyro": "angvelbodyframe", "nav_gyro": "angvelnavframe"}
    for name, column in zip(opportunity.names, opportunity.x[:1][0], strict=True):
        ours = re.sub("|".join(short), lambda match: short[match[0]], name).replace("_", "")
        assert ours == re.sub("[ _-]", "", published[str(int(column))]).lower()


def test_hhar_devices_keep_their_own_clocks_and_rates(tmp_path):
    lines = ["Index,Arrival_Time,Creation_Time,x,y,z,User,Model,Device,gt"]
    for user in "ab":
        for model, rate, boot in [("nexus4", 200, 1424696631913248572), ("samsungold", 50, 10**13)]:
            for i in range(5 * rate):
                label = "stand" if i < 4 * rate else "null"
                time = boot + i * 10**9 // rate
                lines.append(f"{i},1424696633908,{time},1,2,3,{user},{model},{model}_1,{label}")
    (tmp_path / "Activity recognition exp").mkdir()
    (tmp_path / "Activity recognition exp/Phones_gyroscope.csv").write_text("\n".join(lines))
    download, out = zipped(tmp_path / "Activity recognition exp"), tmp_path / "out.zarr"
    store = load_dataset("hhar", download, out, part="phones_gyroscope", domain="model")
    assert store.categories["label"].values == ["stand"]
    windows = cut_windows(out, length=2)
    assert (windows.recipe.rate, windows.domains) == (50, ["nexus4", "samsungold"])
    assert (len(windows), windows.counts["unlabelled_rows"]) == (8, 500)
    with pytest.raises(InputError, match=r"no file like Phones_accelerometer\.csv"):
        load_dataset("hhar", download, out)


@pytest.fixture
def vlcs(tmp_path):
    x, y = np.random.default_rng(0).random((6, 4096), np.float32), np.array([1, 2, 3, 4, 5, 1])
    (tmp_path / "VLCS").mkdir()
    for name in ("SUN09", "Caltech101"):
        content = {"fts": x, "labels": y, "data": np.column_stack([x, y])}
        savemat(tmp_path / "VLCS" / f"{name}.mat", content)
    return tmp_path / "VLCS", x, y


@pytest.mark.parametrize("keys", [{"x_key": "fts", "y_key": "labels"}, {"x_key": "data"}])
def test_vlcs_labels_come_from_a_key_or_the_last_column(vlcs, tmp_path, keys):
    folder, x, y = vlcs
    store = load_dataset("vlcs", zipped(folder), tmp_path / "out.zarr", **keys)
    np.testing.assert_array_equal(store.x[:], np.vstack([x, x]))
    assert store.categories["label"][:].tolist() == [*y, *y]
    assert store.categories["domain"][:].tolist() == ["Caltech101"] * 6 + ["SUN09"] * 6


@pytest.mark.parametrize(
    ("keys", "message"),
    [({}, "--x-key"), ({"x_key": "X"}, "fts"), ({"x_key": "fts"}, "--y-key")],
)
def test_vlcs_with_the_wrong_keys(vlcs, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        load_dataset("vlcs", vlcs[0], tmp_path / "out.zarr", **keys)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "Cannot read .*subject102"),
        ("1 2 3\n", "subject102.dat has 3 columns"),
        ("a " * 54, "Cannot read .*subject102"),
        ("8 " * 54, "activity 8"),
        ("1 " * 3 + "inf " * 51, "infinite"),
    ],
)
def test_a_damaged_file_is_named_and_the_earlier_output_survives(
    pamap2, tmp_path, content, message
):
    before = load_dataset("pamap2", pamap2, tmp_path / "out.zarr")
    (pamap2 / "Protocol" / "subject102.dat").write_text(content)
    with pytest.raises(InputError, match=message):
        load_dataset("pamap2", pamap2, tmp_path / "out.zarr")
    assert len(type(before).open(before.location).x[:]) == before.shape[0]


def test_wrong_names_paths_and_options(pamap2, tmp_path):
    cut_short = tmp_path / "short.zip"
    cut_short.write_bytes(zipped(pamap2).read_bytes()[:500])
    shutil.copytree(pamap2, tmp_path / "copy")
    for name, path, options, message in [
        ("mnist", pamap2, {}, "dsa, pamap2"),
        ("dsa", pamap2, {}, "no file like"),
        ("dsa", tmp_path / "absent", {}, "does not exist"),
        ("dsa", pamap2, {"part": "all"}, "--part does not apply"),
        ("pamap2", pamap2, {"part": "most"}, "'protocol', 'optional', 'all'"),
        ("pamap2", cut_short, {}, "Cannot read .*short.zip"),
        ("pamap2", tmp_path, {}, "one copy"),
    ]:
        with pytest.raises(InputError, match=message):
            load_dataset(name, path, tmp_path / "out.zarr", **options)


def test_the_commands_go_from_a_download_to_windows(pamap2, emfs):
    loaded = json.loads(
        emfs("dataset", "pamap2", zipped(pamap2), "-o", "raw.zarr", "--json").stdout
    )
    assert (loaded["rows"], loaded["incomplete_rows"], loaded["domains"]) == (1090, 110, [101, 102])
    cut = emfs("windows", "raw.zarr", "--length", 1, "--drop", "heart_rate", "-o", "windows.zarr")
    assert "6 windows" in cut.stdout
    assert "110" in cut.stdout


def test_a_recipe_from_a_loader_s_store_cuts_stores_and_files_alike(opportunity, tmp_path):
    windows = cut_windows(opportunity.location, length=2, drop="*shoe*", by_label=False)
    assert (len(windows.recipe.channels), windows.source) == (45, opportunity.location)
    table(opportunity).to_csv(tmp_path / "export.csv", index=False)
    for path in (opportunity.location, tmp_path / "export.csv"):
        np.testing.assert_array_equal(
            cut_windows(path, like=windows.recipe, by_label=False).X, windows.X
        )
    by_run = cut_windows(opportunity.location, length=2, domain="recording")
    assert by_run.domains == ["ADL1", "Drill", "ADL5"]
