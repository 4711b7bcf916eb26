"""DSA's 5-second windows with EMFS, which sees the left-out subject's windows but no label of them.

Usage: EMFS_DATA=... python benchmarks/dsa_emfs.py [SUBJECT ...]
"""

import sys

import numpy as np
from dsa_data import SUBJECTS, window_features
from measure import print_table

from emfs_dask import EMFSClassifier


def main():
    x, activity, subject, _ = window_features()
    rows = []
    for held_out in map(int, sys.argv[1:] or SUBJECTS):
        test = subject == held_out
        models = [
            EMFSClassifier(adapt=adapt).fit(
                x[~test], activity[~test], sample_domain=subject[~test], X_target=x[test]
            )
            for adapt in (True, False)
        ]
        rows.append([held_out, *(100 * model.score(x[test], activity[test]) for model in models)])
    rows.append(["Mean", *np.mean(rows, axis=0)[1:]])
    print_table(["Subject", "EMFS", "adapt=False"], rows)


if __name__ == "__main__":
    main()
