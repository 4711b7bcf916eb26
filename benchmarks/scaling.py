"""How an EMFS fit scales, on DSA's raw rows: subjects 1 to 7 are the source, and 8 the target.

python benchmarks/scaling.py rows      1.14 million rows against ten noisy copies; 3 GB of disk
python benchmarks/scaling.py workers   one worker against two, streamed and stored; 16 GB of disk
python benchmarks/scaling.py memory    peak memory against the plan: tall, wide and degree 3
"""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from dsa_data import subject_rows
from jobs import fit_apart, write_rows
from measure import data_folder, megabytes, print_table

from emfs_dask import EMFSClassifier
from emfs_dask.data.images import load_pie

POLY = partial(EMFSClassifier, kernel="poly")


def dsa(folder, copies):
    """The source's and the target's stores. Each further copy has noise of 5% of the spread."""
    rng = np.random.default_rng(0)

    def batches(subjects):
        for x, activity in map(subject_rows, subjects):
            yield x, activity
            for _ in range(copies - 1):
                yield x + 0.05 * x.std(axis=0) * rng.standard_normal(x.shape, "f4"), activity

    sides = {"source": range(1, 8), "target": [8]}
    return [write_rows(folder / f"{k}{copies}.zarr", 45, batches(v)) for k, v in sides.items()]


def rows(folder, _):
    small, large = (fit_apart(POLY(), *dsa(folder, c), 2, "1.5GB") for c in (1, 10))
    table = [
        [f"{o.plan.n_rows:,}", len(o.model.history_), o.seconds, *map(megabytes, peaks)]
        for o in (small, large)
        for peaks in [(o.driver_peak, o.worker_peak, o.plan.worker_bytes)]
    ]
    print_table(["Rows", "Rounds", "Seconds", "Driver peak", "Worker peak", "Planned"], table)
    print(f"Time grew {large.seconds / small.seconds:.1f}x, and the driver's peak")
    print(f"{large.driver_peak / small.driver_peak:.2f}x.")


def workers(folder, options):
    stores, table = dsa(folder, options.copies), []
    for name, store in {"Streamed": None, "Stored": folder / "run"}.items():
        times = []
        for count in (1, 2):
            times.append(fit_apart(POLY(store=store), *stores, count, "1.5GB").seconds)
            shutil.rmtree(folder / "run", ignore_errors=True)
        table.append([name, *times, f"{times[0] / times[1]:.2f}x"])
    print_table(["Map", "One worker, s", "Two workers, s", "Speed-up"], table)


def memory(folder, _):
    pie = load_pie(data_folder())
    faces = [write_rows(folder / f"{pose}.zarr", 1024, [pie[pose]]) for pose in ("PIE05", "PIE07")]
    jobs = {
        "Tall: DSA": (EMFSClassifier(), dsa(folder, 1)),
        'Wide: PIE 05 to 07, basis="input"': (EMFSClassifier(basis="input"), faces),
        "Degree 3: PIE 05 to 07": (EMFSClassifier(degree=3), faces),
    }
    table = []
    for name, (model, stores) in jobs.items():
        o = fit_apart(model, *stores, 2, "1.5GB")
        sizes = (o.worker_peak, o.plan.worker_bytes, o.driver_peak, o.plan.driver_bytes)
        table.append([name, f"{o.plan.n_features:,}", *map(megabytes, sizes), o.seconds])
    print_table(
        ["Job", "Features", "Worker peak", "Planned", "Driver peak", "Planned", "Seconds"], table
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["rows", "workers", "memory"])
    parser.add_argument("--copies", type=int, default=3, help="of DSA, for `workers`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        globals()[arguments.what](Path(temporary), arguments)
