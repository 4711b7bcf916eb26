"""What the benchmarks share: the data folder, clocks, peak memory and Markdown tables."""

import os
import re
import sys
import time
from pathlib import Path


def data_folder():
    if not os.environ.get("EMFS_DATA"):
        sys.exit("Set EMFS_DATA to the folder of benchmark data. docs/benchmarks.md describes it.")
    return Path(os.environ["EMFS_DATA"])


def timed(function, *arguments, **keywords):
    """The function's result, and the seconds that it took."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - start


def peak_memory():
    """The most bytes that this process has had resident, as Linux counts it."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status).group(1))


def worker_peaks(client):
    """`peak_memory` of each worker. A worker that was restarted shows under a new address."""

    def status():
        return Path("/proc/self/status").read_text()

    return {
        worker: 1024 * int(re.search(r"VmHWM:\s+(\d+)", text).group(1))
        for worker, text in client.run(status).items()
    }


def megabytes(n_bytes):
    return f"{n_bytes / 1e6:,.0f} MB"


def print_table(header, rows):
    def line(cells):
        shown = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "| " + " | ".join(shown) + " |"

    print(line(header), "|" + "---|" * len(header), *map(line, rows), "", sep="\n", flush=True)
