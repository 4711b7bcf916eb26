"""Landmarks on stores and clusters: the plan, the blocks, memory and resuming."""

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster
from landmark_data import assert_same_fit, sources

from emfs_dask import LandmarkClassifier
from emfs_dask.cluster.resources import Resources
from emfs_dask.engine import plan
from emfs_dask.engine.progress import Progress, reporting_to
from emfs_dask.errors import PlanError

X, Y, SOURCE = sources(n_sources=3, n_rows=1500, noise=2)
PASSES = ["Comparing the sources", "Weighing each source's rows", "Collecting the landmarks"]


class Stages(Progress):
    def __init__(self, stop_at=None):
        self.started, self.stop_at = [], stop_at

    def start(self, stage, n_tasks=None):
        if stage == self.stop_at:
            raise KeyboardInterrupt
        self.started.append(stage)


def fit(x=X, y=Y, stages=None, **settings):
    chosen = {"n_components": 48, "keep": 0.5} | settings
    with reporting_to(stages or Stages()):
        return LandmarkClassifier(**chosen).fit(x, y, SOURCE)


def chunks(store):
    return {p: p.stat().st_mtime_ns for p in store.glob("map.zarr/*/features/c/*/*")}


@pytest.fixture(scope="module")
def undisturbed():
    return fit()


@pytest.fixture
def small_blocks(monkeypatch):
    """Seven blocks of one tile row, and three tile columns."""
    monkeypatch.setattr(plan.Tiling, "of", lambda *_: plan.Tiling(700, 20))
    monkeypatch.setattr(plan, "block_budget", lambda resources: 1)


@pytest.mark.parametrize("stored", [False, True])
def test_blocks_and_storing_do_not_change_the_fit(undisturbed, small_blocks, stored, tmp_path):
    assert_same_fit(fit(store=tmp_path if stored else None), undisturbed, X)
    assert len(chunks(tmp_path)) == 21 * stored


@pytest.mark.parametrize("head", ["ridge", "knn"])
def test_a_cluster_fits_a_zarr_array_and_leaves_the_rows_lazy(head, small_blocks, client, tmp_path):
    rows = zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(400, 6))
    model = fit(rows, store=tmp_path / "run", head=head)
    assert all(isinstance(a, da.Array) for a in (model.weights_, model.landmarks_, model.suspects_))
    assert_same_fit(model, fit(head=head), X)
    counts = np.bincount(SOURCE, model.landmarks_.compute())
    assert counts.tolist() == [entry["landmarks"] for entry in model.source_report_]


@pytest.mark.parametrize("stage", [*PASSES, "Training the head"])
def test_a_repeated_fit_keeps_the_finished_stages(undisturbed, stage, tmp_path):
    lazy = da.from_array(X)
    with pytest.raises(KeyboardInterrupt):
        fit(lazy, stages=(first := Stages(stop_at=stage)), store=tmp_path)
    written, second = chunks(tmp_path), Stages()
    assert_same_fit(fit(lazy, stages=second, store=tmp_path), undisturbed, X)
    repeated = set(first.started) & set(second.started)
    assert repeated == {"Checking the rows", "Sampling rows", "Writing the map"} | (
        {"Learning what the sources agree on"} if stage == PASSES[0] else set()
    )
    assert chunks(tmp_path) == written


def test_other_settings_reuse_the_map_but_never_a_stale_stage(tmp_path):
    fit(store=tmp_path)
    written = chunks(tmp_path)
    changes = [{}, {"regularization": 50.0}, {"keep": 0.2}, {"consensus": False}, {"head": "svm"}]
    for change in changes:
        assert_same_fit(fit(store=tmp_path, **change), fit(**change), X)
        assert chunks(tmp_path) == written
    other_maps = [{"x": X[:, ::-1]}, {"random_state": 1}, {"sigma": 9.0}, {"algorithm": "paper"}]
    for change in [{"y": (Y + 1) % 3}, *other_maps]:
        assert_same_fit(fit(store=tmp_path, **change), fit(**change), X)
    assert not set(chunks(tmp_path)) & set(written)


def test_damaged_tiles_and_checkpoints_are_made_again(undisturbed, small_blocks, tmp_path):
    fit(store=tmp_path)
    lost, flipped, *_ = chunks(tmp_path)
    lost.unlink()
    flipped.write_bytes(flipped.read_bytes()[::-1])
    for path in tmp_path.glob("landmark-[cw]*.zarr/*/0/c/**/0"):
        if path.is_file():
            path.write_bytes(b"torn")
    stages = Stages()
    assert_same_fit(fit(store=tmp_path, stages=stages), undisturbed, X)
    assert set(PASSES) <= set(stages.started)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"head": "svm"}, r"2,500,000 landmarks.*limit is 65,536.*head=\"ridge\""),
        ({"n_components": 10**6}, "needs .* lower n_components"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_before_any_row_is_read(settings, message):
    def unreadable(block):
        raise AssertionError("a row was read")

    x = da.zeros((10**7, 5)).map_blocks(unreadable, meta=np.zeros((0, 0)))
    with pytest.raises(PlanError, match=message):
        LandmarkClassifier(**settings).fit(x, da.zeros(10**7, dtype=int))


def test_blocks_follow_the_workers_memory_and_the_driver_stays_flat():
    def planned(n_rows, memory):
        shape, model = plan.DataShape(n_rows, 500, 19, 8), LandmarkClassifier(n_components=1024)
        return model._plan(shape, Resources(2, 1, memory))

    assert planned(10**8, 10**9).block_rows < planned(10**8, 4 * 10**9).block_rows
    assert planned(10**8, 2 * 10**9).driver_bytes < 1.1 * planned(10**6, 2 * 10**9).driver_bytes


def test_one_source_may_be_larger_than_the_worker():
    n_rows, n_features, limit = 450_000, 512, 700 * 10**6
    assert 4 * n_features * (n_rows - 20_000) > 1.2 * limit
    place = da.arange(n_rows, chunks=50_000)
    y, source = place % 2, (place < 20_000).astype(int)
    x = da.random.default_rng(0).normal(size=(n_rows, 3), chunks=(50_000, 3))
    x += (4 * y + 0.3 * source)[:, None]
    settings = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "memory_limit": limit}
    with (
        LocalCluster(dashboard_address="127.0.0.1:0", **settings) as cluster,
        Client(cluster) as client,
    ):
        workers = set(client.nthreads())
        model = LandmarkClassifier(
            n_components=n_features, keep=0.1, sigma="median", scale="standard"
        )
        model.fit(x, y, source)
        assert set(client.nthreads()) == workers
        assert model.score(x[-2000:], y[-2000:]) > 0.99
    assert model.source_report_[0]["landmarks"] == pytest.approx(43_000, rel=0.1)
