"""Whether a larger source adapts worse: one of DSA's subjects, from the raw rows of the others.

python benchmarks/larger_source.py [--subjects 8] [--rows 10000 997500] [--draws 3]
"""

import argparse
import warnings

import numpy as np
from dsa_data import raw_rows, subject_rows
from measure import print_table

from emfs_dask import EMFSClassifier


def accuracies(source, target, n_rows, seed):
    """Of the default on a random ``n_rows`` of the source, and once told the class shares."""
    (x, y), (x_target, y_target) = source, target
    rows = np.sort(np.random.default_rng(seed).permutation(len(x))[:n_rows])
    model = EMFSClassifier(random_state=seed).fit(x[rows], y[rows], X_target=x_target)
    alone = model.score(x_target[::5], y_target[::5])
    told = model.set_params(target_shares=[1 / 19] * 19).adapt_to(x_target)
    return 100 * alone, 100 * told.score(x_target[::5], y_target[::5])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", nargs="+", type=int, default=[8])
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 997_500])
    parser.add_argument("--draws", type=int, default=3)
    options, table = parser.parse_args(), []
    for subject in options.subjects:
        source = raw_rows(subjects=[other for other in range(1, 9) if other != subject])[:2]
        target = subject_rows(subject)
        for n_rows in options.rows:
            found = np.array([accuracies(source, target, n_rows, s) for s in range(options.draws)])
            each = ", ".join(f"{value:.1f}" for value in found[:, 0])
            table.append([subject, f"{n_rows:,}", *found.mean(axis=0), each])
    print_table(
        ["Subject", "Source rows", "Default", "With target_shares", "The default's draws"], table
    )


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
