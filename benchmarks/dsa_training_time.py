"""The landmark paper's Fig. 3: training time against rows, with and without landmarks.

The rows are drawn at random from DSA's raw rows. A time is that of the whole fit.
Usage: EMFS_DATA=... python benchmarks/dsa_training_time.py [--most-rows N] [--output FILE.png]
"""

import argparse
from pathlib import Path

import numpy as np
from dsa_data import raw_rows
from matplotlib.figure import Figure
from measure import print_table, timed

from emfs_dask import LandmarkClassifier

HEADS = {"svm": "Linear SVM", "ridge": "Ridge"}
SHARES = {1.0: "all rows", 0.25: "25% landmarks"}
FEWEST_ROWS = 4000
IMAGE = Path("landmark-time.png")


def draw(sizes, times, path):
    figure = Figure(figsize=(6, 4), layout="constrained")
    ax = figure.subplots()
    for (head, keep), seconds in times.items():
        style = {"color": f"C{list(HEADS).index(head)}", "linestyle": "--" if keep == 1 else "-"}
        ax.plot(sizes, seconds, marker="o", label=f"{HEADS[head]}, {SHARES[keep]}", **style)
    ax.set(xlabel="Training rows", ylabel="Seconds", xlim=(0, None), ylim=(0, None))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.legend(frameon=False)
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most-rows", type=int, default=128_000)
    parser.add_argument("--output", type=Path, default=IMAGE)
    arguments = parser.parse_args()
    x, activity, subject = raw_rows(segments=8)
    order = np.random.default_rng(0).permutation(len(x))

    def seconds(n_rows, head, keep):
        rows = order[:n_rows]
        model = LandmarkClassifier.paper(head=head, keep=keep)
        return timed(model.fit, x[rows], activity[rows], subject[rows])[1]

    seconds(1000, "svm", 0.25)  # pays for the imports
    sizes = [n for n in FEWEST_ROWS * 2 ** np.arange(6) if n <= arguments.most_rows]
    times = {(h, k): [seconds(n, h, k) for n in sizes] for h in HEADS for k in SHARES}
    header = ["Rows", *(f"{HEADS[head]}, {SHARES[keep]}, s" for head, keep in times)]
    print_table(header, zip((f"{n:,}" for n in sizes), *times.values(), strict=True))
    draw(sizes, times, arguments.output)


if __name__ == "__main__":
    main()
