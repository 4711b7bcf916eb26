"""LandmarkClassifier beside a random forest, leaving out each quarter of the sources in turn.

The sources are people, or hospitals for heart.
Usage: EMFS_DATA=... python benchmarks/landmark_field.py [SET ...]
"""

import sys
import warnings

import numpy as np
from measure import data_folder, print_table
from sklearn.ensemble import RandomForestClassifier

from emfs_dask import LandmarkClassifier
from emfs_dask.data.windows.features import window_features
from emfs_dask.errors import AdaptationWarning

SETS = ("myo", "ucihar", "wisdm", "heart")
N_FOLDS = 4


def load(name):
    """The rows, their classes and their sources."""
    with np.load(data_folder() / "field" / f"{name}.npz") as file:
        x, y, source = file["X"], file["y"], file["domain"]
    if x.ndim == 3:  # raw windows, whose channels come as x, y and z
        channels = [str(number) for number in range(x.shape[1])]
        x = np.vstack([window_features(some, channels) for some in np.array_split(x, 50)])
    return x, y, source


def one_fold(x, y, source, test):
    x = np.where(np.isnan(x), np.nanmedian(x[~test], axis=0), x)
    landmarks = LandmarkClassifier().fit(x[~test], y[~test], source[~test])
    forest = RandomForestClassifier(100, random_state=0).fit(x[~test], y[~test])
    return [100 * model.score(x[test], y[test]) for model in (landmarks, forest)]


def main():
    warnings.simplefilter("ignore", AdaptationWarning)  # unusual people are named, and kept
    rows = []
    for name in sys.argv[1:] or SETS:
        x, y, source = load(name)
        names, source = np.unique(source, return_inverse=True)
        folds = [one_fold(x, y, source, source % N_FOLDS == fold) for fold in range(N_FOLDS)]
        leads = ", ".join(f"{ours - forest:+.1f}" for ours, forest in folds)
        rows.append([name, len(names), *np.mean(folds, axis=0), leads])
    print_table(["Set", "Sources", "Landmarks", "Random forest", "Lead in each fold"], rows)


if __name__ == "__main__":
    main()
