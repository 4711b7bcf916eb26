"""Time and peak memory of `emfs windows` on a CSV file, and on one ten times as long.

Four devices at 50 to 200 Hz are interleaved, and 1% of the readings are missing.
Usage: python benchmarks/window_scale.py
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from measure import megabytes, print_table, timed

RATES = (50, 100, 150, 200)
CHANNELS = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]
STRETCH = 100  # seconds of one activity
FLAGS = "--length 5 --step 2.5 --time t --label activity --domain device --json"


def write_csv(path, stretches):
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for stretch in range(stretches):
            clocks = [pd.DataFrame({"t": np.arange(STRETCH * r) / r, "device": r}) for r in RATES]
            frame = pd.concat(clocks).sort_values("t", ignore_index=True)
            frame["t"] = (frame["t"] + stretch * STRETCH).round(6)
            x = rng.normal(size=(len(frame), len(CHANNELS))).round(4)
            frame[CHANNELS] = np.where(rng.random(x.shape) < 0.01, np.nan, x)
            table = pa.Table.from_pandas(frame.assign(activity=stretch % 5))
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not stretch))


def run(data, output):
    """The command's report, and its peak memory in bytes as Linux counts it."""
    command = [sys.executable, "-m", "emfs_dask", "windows", data, "-o", output, *FLAGS.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        report = json.load(process.stdout)
        return report, 1024 * os.wait4(process.pid, 0)[2].ru_maxrss


def main():
    rows = []
    for stretches in (20, 200):
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder) / "raw.csv"
            write_csv(data, stretches)
            (report, peak), seconds = timed(run, data, Path(folder) / "windows.zarr")
        rows.append([f"{report['input_rows']:,}", f"{report['rows']:,}", seconds, megabytes(peak)])
    print_table(["Rows", "Windows", "Seconds", "Peak memory"], rows)


if __name__ == "__main__":
    main()
