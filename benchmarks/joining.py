"""Time and peak memory of joining sensors: ten times the sessions, and ten times their length.

A session has an accelerometer at 100 Hz, a gyroscope at 50 Hz, a heart rate at 1 Hz and a file of
intervals. The seconds leave out Python's start.
Usage: python benchmarks/joining.py [SESSIONS SECONDS]
"""

import multiprocessing
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from measure import megabytes, peak_memory, print_table, timed

from emfs_dask.data.windows import cut_windows

SENSORS = {"acc": (100, "xyz"), "gyro": (50, "xyz"), "heart": (1, ["rate"])}
STRETCH = 60  # seconds of one activity


def write_sessions(folder, n_sessions, seconds):
    rng = np.random.default_rng(0)
    for number in range(n_sessions):
        session = folder / f"session{number}"
        session.mkdir(parents=True)
        for name, (rate, axes) in SENSORS.items():
            n = seconds * rate
            columns = {"t": ((np.arange(n) + rng.uniform(0, 0.1, n)) / rate).round(5)}
            columns |= {axis: rng.normal(size=n).round(4) for axis in axes}
            pyarrow.csv.write_csv(pa.table(columns), session / f"{name}.csv")
        starts = np.arange(0, seconds, STRETCH)
        labels = {"start": starts, "end": starts + STRETCH, "label": np.arange(len(starts)) % 5}
        pyarrow.csv.write_csv(pa.table(labels), session / "labels.csv")


def join_and_cut(folder):
    settings = {"length": 5, "time": "t", "join": True, "intervals": "labels.csv"}
    windows = cut_windows(folder / "in", **settings, store=folder / "raw.zarr")
    return windows.write(folder / "windows.zarr").shape[0]


def measure(folder):
    return *timed(join_and_cut, folder), peak_memory()


def main(n_sessions=2, seconds=1800):
    rows, base = [], None
    for sessions, length in [
        (n_sessions, seconds),
        (10 * n_sessions, seconds),
        (n_sessions, 10 * seconds),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            write_sessions(Path(folder) / "in", sessions, length)
            with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
                n_windows, took, peak = fresh_process.apply(measure, [Path(folder)])
        base = base or (took, peak)
        readings = sessions * length * sum(rate for rate, _ in SENSORS.values())
        sizes = [sessions, f"{length:,} s", f"{readings:,}", f"{n_windows:,}"]
        rows.append([*sizes, took, took / base[0], megabytes(peak), f"{peak / base[1]:.2f}"])
    header = [
        "Sessions",
        "Length",
        "Readings",
        "Windows",
        "Seconds",
        "Ratio",
        "Peak memory",
        "Ratio",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
