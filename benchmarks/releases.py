"""The time, peak memory and disk of some jobs in several checkouts, which take turns.

git worktree add ../released 360526c
python benchmarks/releases.py ../released .
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measure import data_folder, megabytes, peak_memory, print_table, timed


def image_fit(suite, name):
    from emfs_dask import EMFSClassifier
    from emfs_dask.data.images import load_tasks

    task = next(task for task in load_tasks(suite, data_folder()) if task.name == name)
    x, y, target = task.X_source, task.y_source, task.X_target
    EMFSClassifier().fit(x[::20], y[::20], X_target=target[::20])  # pays for the imports
    return timed(EMFSClassifier().fit, x, y, X_target=target)[1]


def sensor_fit(method):
    """On every fourth raw row of DSA, 285,000 in all."""
    import emfs_dask

    files = [np.load(data_folder() / "dsa" / f"subject{n}.npz") for n in range(1, 9)]
    x = [file["signals"].reshape(-1, 45)[::4].astype(np.float32) for file in files]
    y = np.concatenate([np.repeat(file["activity"], 125)[::4] for file in files[:7]])
    if method == "landmarks":
        model, people = (
            emfs_dask.LandmarkClassifier(n_components=512),
            np.arange(len(y)) // len(x[0]),
        )
        return timed(model.fit, np.vstack(x[:7]), y, people)[1]
    return timed(emfs_dask.EMFSClassifier(kernel=method).fit, np.vstack(x[:7]), y, X_target=x[7])[1]


def command(*arguments):
    from emfs_dask.cli import app

    return timed(app, [*arguments, "-o", "out"], standalone_mode=False)[1]


JOBS = {
    "digits": lambda: image_fit("digits", "USPS->MNIST"),
    "pie": lambda: image_fit("pie", "PIE05->PIE07"),
    "sensors, poly": lambda: sensor_fit("poly"),
    "sensors, landmarks": lambda: sensor_fit("landmarks"),
    "ingest": lambda: command("ingest", "../large.csv", "--label", "y"),
    "demo": lambda: command("demo"),
    "small table": lambda: command("fit", "../small.csv", "../later.csv", "--label", "y"),
}


def write_inputs(folder):
    rng = np.random.default_rng(0)
    for name, shape in {"large": (200_000, 45), "small": (1000, 8), "later": (500, 8)}.items():
        x = rng.normal(size=shape).round(5) + (name == "later")
        frame = pd.DataFrame(x).add_prefix("c").assign(y=x[:, 0] * x[:, 1] > x[:, 2])
        frame.to_csv(folder / f"{name}.csv", index=False)


def run_in(checkout, job, folder):
    """Seconds, peak bytes and bytes written, from a fresh process."""
    with tempfile.TemporaryDirectory(dir=folder) as own:
        done = subprocess.run(
            [sys.executable, Path(__file__).resolve(), "--child", job],
            cwd=own,
            env=os.environ
            | {"PYTHONPATH": str(checkout), "EMFS_DATA": str(data_folder().resolve())},
            capture_output=True,
            text=True,
            check=True,
        )
        written = sum(path.stat().st_size for path in Path(own).rglob("*") if path.is_file())
    return [*json.loads(done.stdout.splitlines()[-1]), written]


def compare(checkouts, jobs, repeats):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for job in jobs:
            runs = [[run_in(c.resolve(), job, folder) for c in checkouts] for _ in range(repeats)]
            best = np.min(runs, axis=0)
            for checkout, (seconds, peak, written) in zip(checkouts, best, strict=True):
                times = f"{seconds:.2f}", f"{seconds / best[0, 0]:.2f}x"
                rows.append([job, checkout, *times, megabytes(peak), f"{written / 1e6:.2f} MB"])
    print_table(["Job", "Checkout", "Seconds", "Against the first", "Peak", "Written"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkouts", nargs="*", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS, metavar="JOB")
    parser.add_argument("--repeats", type=int, default=3, help="the least of these counts")
    parser.add_argument("--child", choices=JOBS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        warnings.simplefilter("ignore")
        print(json.dumps([JOBS[options.child](), peak_memory()]))
    else:
        compare(options.checkouts, options.jobs, options.repeats)
