"""Small jobs here and in a release: a fit on the demo's files, a first prediction, one raw window.

git worktree add ../released 360526c
python benchmarks/start_up.py ../released

Each checkout fits its own default models. The checkouts take turns, and the best time counts.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import print_table, timed

from emfs_dask.data.demo import demo_tables

FIRST_PREDICTION = """
import emfs_dask, numpy
emfs_dask.load("run").predict(numpy.ones((1, 64)))
"""
FIT_ON_WINDOWS = """
import emfs_dask.report.page  # so that no timed run compiles it
from emfs_dask.cli import app
for command in [
    "windows ../people.csv --time t --label activity --length 2.56 -o train.zarr",
    "windows ../newcomer.csv --like train.zarr --target -o new.zarr",
    "fit train.zarr new.zarr --no-report --workers 1 -o windows-run",
]:
    app(command.split(), standalone_mode=False)
"""
ONE_WINDOW = """
import timeit
import emfs_dask, pandas
model, frame = emfs_dask.load("windows-run"), pandas.read_csv("../newcomer.csv", nrows=128)
samples = frame.drop(columns=["t", "activity"]).to_numpy()
if hasattr(model, "predict_windows"):
    predict = lambda: model.predict_windows(samples)
else:
    from emfs_dask.data.windows import cut_windows
    recipe = cut_windows(frame, like="train.zarr", by_label=False).recipe
    predict = lambda: model.predict(cut_windows(frame, like=recipe, by_label=False).X.compute())
assert len(predict()) == 1
for _ in range(2):
    print(min(timeit.repeat(predict, number=2, repeat=8)) / 2)
    model.get_params()  # a loaded model becomes the scikit-learn estimator
"""


def write_inputs(folder):
    for name, table in zip(["source", "target"], demo_tables(), strict=True):
        table.to_csv(folder / f"{name}.csv", index=False)
    rng, time = np.random.default_rng(0), np.arange(128 * 240) / 50
    activity = np.arange(len(time)) * 6 // len(time)
    channels = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]
    for name, gain in {"people": 1.0, "newcomer": 1.3}.items():
        motion = np.sin(time * (5 + activity))[:, None] * np.linspace(0.2, 1, 6)
        signals = gain * (motion + rng.normal(size=motion.shape))
        frame = pd.DataFrame(signals.round(4), columns=channels).assign(t=time, activity=activity)
        frame.to_csv(folder / f"{name}.csv", index=False)


def python(checkout, folder, *arguments):
    """What a new interpreter printed, and the seconds from its start to its end."""
    environment = {**os.environ, "PYTHONPATH": str(checkout)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, *arguments]
    done, seconds = timed(
        subprocess.run, command, cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout, seconds


def measure(checkout, folder):
    shutil.rmtree(folder / "run", ignore_errors=True)  # or the fit would resume
    fit = "-m emfs_dask fit ../source.csv ../target.csv --label digit -o run"
    return [
        python(checkout, folder, *fit.split())[1],
        min(python(checkout, folder, "-c", FIRST_PREDICTION)[1] for _ in range(2)),
        *map(float, python(checkout, folder, "-c", ONE_WINDOW)[0].split()),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("release", type=Path, help="A checkout of the release.")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    checkouts = {
        "release": arguments.release.absolute(),
        "here": Path(__file__).absolute().parents[1],
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_inputs(folder)
        for name, checkout in checkouts.items():
            (folder / name).mkdir()
            python(checkout, folder / name, "-c", FIT_ON_WINDOWS)
        rounds = [
            [measure(checkout, folder / name) for name, checkout in checkouts.items()]
            for _ in range(arguments.rounds)
        ]
    jobs = [
        ("`emfs fit` on the demo's files, with the report", "s", 1),
        ("Import, load and a first prediction", "s", 1),
        ("One raw window of 128 x 6 samples", "ms", 1000),
        ("The same, once scikit-learn is imported", "ms", 1000),
    ]
    rows = [
        [job, f"{old * scale:.3g} {unit}", f"{new * scale:.3g} {unit}", f"{old / new:.1f}x"]
        for (job, unit, scale), old, new in zip(jobs, *np.min(rounds, axis=0), strict=True)
    ]
    print_table(["Job", "Release", "Here", "As fast"], rows)


if __name__ == "__main__":
    main()
