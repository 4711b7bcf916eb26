"""All of DSA's 1.14 million raw rows with 1,024 Fourier features, on 2 workers of 1.5 GB.

Beside it, scikit-learn's RBFSampler and RidgeClassifier in memory: the features alone are 4.7 GB.
Each runs in a process of its own, so that its peak memory is its own.
Usage: EMFS_DATA=... python benchmarks/dsa_all_rows.py [--segments N] [--no-scikit-learn]
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from dsa_data import SEGMENTS, raw_rows, raw_store
from measure import megabytes, peak_memory, print_table, timed, worker_peaks
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from emfs_dask import LandmarkClassifier
from emfs_dask.cluster.connect import connect
from emfs_dask.cluster.options import ClusterOptions
from emfs_dask.cluster.resources import Resources
from emfs_dask.engine.plan import DataShape

N_FEATURES = 1024
N_WORKERS = 2


def landmarks(store):
    model = LandmarkClassifier(n_components=N_FEATURES)
    labels, subjects = store.categories["label"], store.categories["domain"]
    with connect(ClusterOptions(workers=N_WORKERS, memory_limit="1.5GB")) as client:
        workers = set(worker_peaks(client))
        with threadpool_limits(N_WORKERS):
            _, seconds = timed(model.fit, store, labels, subjects)
        peaks = worker_peaks(client)
        shape = DataShape(*store.shape, len(labels.values), len(subjects.values))
        plan = model._plan(shape, Resources.of(client))
    if set(peaks) != workers:
        raise SystemExit("A worker was restarted, so the fit did not stay within its memory.")
    driver = f"{megabytes(peak_memory())} (plan: {megabytes(plan.driver_bytes)})"
    worker = f"{megabytes(max(peaks.values()))} (plan: {megabytes(plan.worker_bytes)})"
    return ["LandmarkClassifier", f"{store.shape[0]:,}", seconds, driver, worker]


def scikit_learn(segments):
    x, activity, _ = raw_rows(segments)
    fourier = RBFSampler(gamma=1 / (2 * x.shape[1]), n_components=N_FEATURES, random_state=0)
    model = make_pipeline(StandardScaler(), fourier, RidgeClassifier())
    with threadpool_limits(N_WORKERS):
        _, seconds = timed(model.fit, x, activity)
    return ["RBFSampler and RidgeClassifier", f"{len(x):,}", seconds, megabytes(peak_memory()), ""]


def alone(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=SEGMENTS, help="of 60 for each activity")
    parser.add_argument("--no-scikit-learn", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [alone(landmarks, raw_store(Path(folder) / "raw.zarr", arguments.segments))]
    if not arguments.no_scikit_learn:
        rows.append(alone(scikit_learn, arguments.segments))
    print_table(["Method", "Rows", "Seconds", "Main process's peak", "Worker's peak"], rows)


if __name__ == "__main__":
    main()
