import hashlib

import numpy as np
import pooch
import pytest
import scipy.io
from sklearn.preprocessing import normalize
from web import serve

from emfs_dask.data import images
from emfs_dask.errors import InputError


def nearest_neighbour(task):
    similarity = normalize(task.X_target) @ normalize(task.X_source).T
    return 100 * np.mean(task.y_source[similarity.argmax(axis=1)] == task.y_target)


@pytest.mark.parametrize(("suite", "published"), [("digits", [44.7, 65.9]), ("coil", [83.6, 82.8])])
def test_nearest_neighbour_gives_the_published_accuracy(data_dir, suite, published):
    found = [nearest_neighbour(task) for task in images.load_tasks(suite, data_dir)]
    assert found == pytest.approx(published, abs=0.06)


def test_office_caltech_follows_the_protocol(data_dir):
    from sklearn.neighbors import KNeighborsClassifier

    scores = [
        KNeighborsClassifier(1)
        .fit(task.X_source, task.y_source)
        .score(task.X_target, task.y_target)
        for task in images.load_tasks("office_caltech", data_dir)
    ]
    assert (len(scores), 100 * np.mean(scores)) == (12, pytest.approx(31.4, abs=0.06))


def test_both_layouts_of_pie_give_the_same_tasks(tmp_path, monkeypatch):
    x = np.random.default_rng(0).integers(0, 255, (15, 8), dtype=np.uint8)
    y, poses = np.arange(15) // 5 + 1, np.tile([5, 7, 9, 27, 29], 3)
    (tmp_path / "pie").mkdir()
    np.savez(tmp_path / "pie/pie_32x32.npz", fea=x, gnd=y, pose=poses)
    (tmp_path / "mats").mkdir()
    for pose in set(poses):
        chosen = {"fea": x[poses == pose].astype(float), "gnd": y[poses == pose, None]}
        scipy.io.savemat(tmp_path / f"mats/PIE{pose:02}.mat", chosen)
    monkeypatch.setenv("EMFS_DATA", str(tmp_path))
    for folder in (None, tmp_path / "mats"):
        tasks = {task.name: task for task in images.load_tasks("pie", folder)}
        assert len(tasks) == 20
        np.testing.assert_array_equal(tasks["PIE27->PIE05"].X_source, x[3::5])
        assert tasks["PIE27->PIE05"].X_source.dtype == np.float32
        assert tasks["PIE27->PIE05"].y_target.tolist() == [1, 2, 3]


def test_the_checksums_are_those_of_the_real_files(data_dir):
    for name, digest in images._SHA256.items():
        (path,) = data_dir.glob(f"*/{name}")
        assert hashlib.sha256(path.read_bytes()).hexdigest() == digest


def test_a_download_is_checked_and_cached(tmp_path, monkeypatch):
    x, y = np.arange(12.0).reshape(4, 3), np.array([[1], [2], [3]])
    for name in ("COIL_1.mat", "COIL_2.mat"):
        scipy.io.savemat(tmp_path / name, {"X_src": x, "Y_src": y, "X_tar": -x, "Y_tar": y})
    monkeypatch.delenv("EMFS_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache" / name)
    with serve(tmp_path) as (address, fetched):
        monkeypatch.setattr(images, "ORIGIN", address)
        with pytest.raises(InputError, match="download=True"):
            list(images.load_tasks("coil"))
        assert not fetched
        with pytest.raises(InputError, match="SHA256"):
            list(images.load_tasks("coil", download=True))
        assert not list(tmp_path.glob("cache/*/*"))
        with pytest.raises(InputError, match="404"):
            images.load_pie(download=True)

        for path in tmp_path.glob("*.mat"):
            monkeypatch.setitem(images._SHA256, path.name, pooch.file_hash(path))
        fetched.clear()
        for _ in range(2):
            tasks = list(images.load_tasks("coil", download=True))
            np.testing.assert_array_equal(tasks[1].X_target, -x.T)
        assert fetched == ["/COIL_1.mat", "/COIL_2.mat"]


def test_an_unknown_suite_is_refused():
    with pytest.raises(InputError, match="office_caltech"):
        images.load_tasks("office")
