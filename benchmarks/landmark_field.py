"""LandmarkClassifier beside a random forest, leaving out each quarter of the sources in turn.

The sources are people, or hospitals for heart.
Usage: EMFS_DATA=... python benchmarks/landmark_field.py [SET ...]
"""

import sys
import warnings

import numpy as np
from field_data import read_set
from measure import print_table
from sklearn.ensemble import RandomForestClassifier

from emfs_dask import LandmarkClassifier
from emfs_dask.errors import AdaptationWarning

SETS = ("myo", "ucihar", "wisdm", "heart")
N_FOLDS = 4


def one_fold(x, y, source, test):
    x = np.where(np.isnan(x), np.nanmedian(x[~test], axis=0), x)
    landmarks = LandmarkClassifier().fit(x[~test], y[~test], source[~test])
    forest = RandomForestClassifier(100, random_state=0).fit(x[~test], y[~test])
    return [100 * model.score(x[test], y[test]) for model in (landmarks, forest)]


def main():
    warnings.simplefilter("ignore", AdaptationWarning)  # unusual people are named, and kept
    rows = []
    for name in sys.argv[1:] or SETS:
        data = read_set(f"{name}.npz")
        x, y = data["X"], data["y"]
        names, source = np.unique(data["domain"], return_inverse=True)
        folds = [one_fold(x, y, source, source % N_FOLDS == fold) for fold in range(N_FOLDS)]
        leads = ", ".join(f"{ours - forest:+.1f}" for ours, forest in folds)
        rows.append([name, len(names), *np.mean(folds, axis=0), leads])
    print_table(["Set", "Sources", "Landmarks", "Random forest", "Lead in each fold"], rows)


if __name__ == "__main__":
    main()
