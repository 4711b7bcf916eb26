"""Time and peak memory of ingesting ten times the rows (CSV) and ten times the columns (Parquet).

    python benchmarks/ingest.py [--rows 200000] [--columns 45] [--wide-rows 1000]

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


def write_parquet(path, rows, columns):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, columns)).astype(np.float32)).add_prefix("x")
    frame["activity"] = random.choice(["walking", "sitting", "rowing"], rows)
    frame.to_parquet(path)


def run(path, store):
    _, seconds = timed(ingest, path, store, ReadOptions(label="activity"))
    Location.parse(store).remove()
    return seconds, peak_memory()


def in_new_process(path, store):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, path, store).result()


def compare(title, paths, repeats):
    """Print a table for two files, given by their numbers of rows or columns."""
    runs = {count: [] for count in paths}
    for _ in range(repeats):
        for count, path in paths.items():
            runs[count].append(in_new_process(path, path.parent / "rows.zarr"))
    sizes = {count: path.stat().st_size for count, path in paths.items()}
    seconds = {count: statistics.median(s for s, _ in runs[count]) for count in runs}
    peaks = {count: max(peak for _, peak in runs[count]) for count in runs}
    table = [
        [f"{n:,}", megabytes(sizes[n]), f"{seconds[n]:.2f} s", megabytes(peaks[n])] for n in runs
    ]
    small, large = paths
    table.append(["Ratio", *(f"{of[large] / of[small]:.2f}" for of in (sizes, seconds, peaks))])
    print_table([title, "File", "Median time", "Peak memory"], table)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=200_000, help="of the smaller CSV file")
    parser.add_argument("--columns", type=int, default=45, help="of both CSV files")
    parser.add_argument("--wide-rows", type=int, default=1000, help="of both Parquet files")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        long = {arguments.rows * copies: Path(name) / f"{copies}.csv" for copies in (1, 10)}
        for rows, path in long.items():
            write_csv(path, arguments.rows, arguments.columns, rows // arguments.rows)
        compare("Rows", long, arguments.repeats)
        wide = {columns: Path(name) / f"{columns}.parquet" for columns in (2000, 20_000)}
        for columns, path in wide.items():
            write_parquet(path, arguments.wide_rows, columns)
        compare("Columns", wide, arguments.repeats)


if __name__ == "__main__":
    main()
