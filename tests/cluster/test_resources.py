"""A plan holds on every worker: unequal ones, late ones, and the one that a fit is nested in."""

import numpy as np
import pytest
from samples import shifted_blobs
from threaded_cluster import add_worker, threaded_cluster

from emfs_dask import EMFSClassifier
from emfs_dask.cluster.resources import USABLE_SHARE, Resources, WorkerSize, worker_sizes
from emfs_dask.engine.plan import PROCESS_BYTES
from emfs_dask.engine.progress import Progress, reporting_to
from emfs_dask.errors import ClusterError, PlanError

XS, YS, XT, _ = shifted_blobs()
WIDE = np.random.default_rng(0).normal(size=(len(YS), 200))


def fit(x=XS, **settings):
    small = {"kernel": "poly", "features_per_round": 10, "max_rounds": 1}
    return EMFSClassifier(**small | settings).fit(x, YS)


def test_what_fits_the_size_that_stands_for_all_fits_each_worker():
    rng = np.random.default_rng(0)
    for _ in range(300):
        sizes = [WorkerSize(rng.integers(1, 33), rng.integers(4, 400) * 10**8) for _ in range(3)]
        planned = Resources.of_workers(sizes)
        usable = USABLE_SHARE * planned.worker_memory
        shared = rng.uniform(PROCESS_BYTES, usable)
        task = (usable - shared) / planned.threads
        assert all(shared + task * threads <= USABLE_SHARE * size + 1 for threads, size in sizes)
        assert planned.all_threads == sum(size.threads for size in sizes)
    assert Resources.of_workers([WorkerSize(4, 10**9)] * 2).threads == 4


def test_the_smallest_worker_decides_although_another_has_less_for_each_thread():
    with threaded_cluster((1, "300MB"), (8, "2GB")), pytest.raises(PlanError, match="of its 300"):
        fit()


def test_workers_with_no_limit_share_their_host():
    with threaded_cluster((1, 0), (3, 0)) as client:
        half = Resources.of(None).driver_memory // 2
        assert sorted(worker_sizes(client).values()) == [(1, half), (3, half)]


@pytest.mark.parametrize(("memory", "is_enough"), [("1GB", True), ("300MB", False)])
def test_a_smaller_worker_that_joins_late_must_hold_the_plan(memory, is_enough):
    class AddsAWorker(Progress):
        def start(self, stage, n_tasks=None):
            if len(client.nthreads()) == 1:
                add_worker(client, 1, memory)

    with threaded_cluster((1, "2GB")) as client, reporting_to(AddsAWorker()):
        if is_enough:
            assert fit().score(XS, YS) > 0.8
            assert len(client.nthreads()) == 2
        else:
            with pytest.raises(ClusterError, match=r"Worker tcp://.* joined with 300\.0 MB"):
                fit()


def test_a_fit_inside_a_task_has_that_workers_memory_and_one_thread(client):
    nested = client.submit(Resources.of, None).result()
    assert (nested.worker_memory, nested.driver_memory, nested.all_threads) == (2e9, 1.6e9, 1)
    large = EMFSClassifier(kernel="poly", features_per_round=3000, max_rounds=2)
    with pytest.raises(PlanError, match=r"on the worker that runs it, which has 1\.6 GB"):
        client.submit(large.fit, WIDE, YS).result()
    small = EMFSClassifier(kernel="poly", max_rounds=1)
    assert client.submit(small.fit, XS, YS).result().score(XS, YS) > 0.8
