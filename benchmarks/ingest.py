"""Time and peak memory of ingesting a CSV file, and one ten times larger.

    python benchmarks/ingest.py [--rows 200000] [--columns 45]

Each file is read in a new process. Starting Python and importing are not timed.
"""

import argparse
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from measure import megabytes, peak_memory, print_table, timed

from emfs_dask.data.ingest import ingest
from emfs_dask.data.readers import ReadOptions
from emfs_dask.storage.location import Location


def write_csv(path, rows, columns, copies):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, columns)).round(5)).add_prefix("x")
    frame["activity"] = random.choice(["walking", "sitting", "rowing"], rows)
    header, _, body = frame.to_csv(index=False).partition("\n")
    with path.open("w") as file:
        file.write(header + "\n")
        for _ in range(copies):
            file.write(body)


def run(path, store):
    _, seconds = timed(ingest, path, store, ReadOptions(label="activity"))
    Location.parse(store).remove()
    return seconds, peak_memory()


def in_new_process(path, store):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, path, store).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=200_000, help="of the smaller file")
    parser.add_argument("--columns", type=int, default=45)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        paths = {copies: Path(name) / f"{copies}.csv" for copies in (1, 10)}
        for copies, path in paths.items():
            write_csv(path, arguments.rows, arguments.columns, copies)
        runs = {copies: [] for copies in paths}
        for _ in range(arguments.repeats):
            for copies, path in paths.items():
                runs[copies].append(in_new_process(path, Path(name) / "rows.zarr"))
        sizes = {copies: path.stat().st_size for copies, path in paths.items()}

    seconds = {copies: statistics.median(s for s, _ in runs[copies]) for copies in runs}
    peaks = {copies: max(peak for _, peak in runs[copies]) for copies in runs}
    table = [
        [f"{arguments.rows * n:,}", megabytes(sizes[n]), f"{seconds[n]:.2f} s", megabytes(peaks[n])]
        for n in runs
    ]
    table.append(["Ratio", *(f"{of[10] / of[1]:.2f}" for of in (sizes, seconds, peaks))])
    print_table(["Rows", "File", "Median time", "Peak memory"], table)


if __name__ == "__main__":
    main()
