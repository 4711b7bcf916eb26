"""DSA's 5-second windows, leaving one subject out, with clean and with spoilt training labels.

Usage: EMFS_DATA=... python benchmarks/dsa_windows.py
"""

import warnings

import numpy as np
from dsa_data import SUBJECTS, window_features
from measure import print_table
from sklearn.ensemble import RandomForestClassifier

from emfs_dask import LandmarkClassifier
from emfs_dask.errors import AdaptationWarning

N_ACTIVITIES = 19


def clean(activity, subject, held_out):
    return activity


def wrong(activity, subject, held_out):
    """30% of all labels become another activity's."""
    rng = np.random.default_rng(held_out)
    other = (activity - 1 + rng.integers(1, N_ACTIVITIES, len(activity))) % N_ACTIVITIES + 1
    return np.where(rng.random(len(activity)) < 0.3, other, activity)


def permuted(activity, subject, held_out):
    """The next subject gives every activity the label of another, consistently."""
    cycle = np.random.default_rng(held_out).permutation(N_ACTIVITIES) + 1
    renamed = np.zeros(N_ACTIVITIES + 1, dtype=int)
    renamed[cycle] = np.roll(cycle, 1)
    return np.where(subject == held_out % len(SUBJECTS) + 1, renamed[activity], activity)


def one_fold(x, activity, subject, held_out, spoil):
    test = subject == held_out
    labels, sources = spoil(activity, subject, held_out)[~test], subject[~test]
    model = LandmarkClassifier().fit(x[~test], labels, sources)
    plain = LandmarkClassifier(consensus=False, keep=1, scale=model.scale_, sigma=model.sigma_)
    plain.fit(x[~test], labels, sources)
    is_wrong = labels != activity[~test]
    named = [entry["source"] for entry in model.source_report_ if entry["suspect"]]
    return [
        model.score(x[test], activity[test]),
        plain.score(x[test], activity[test]),
        model.predict_proba(x[test]).max(axis=1).mean(),
        model.suspects_[is_wrong].mean() if is_wrong.any() else np.nan,
        model.suspects_[~is_wrong].mean(),
        named == ([held_out % len(SUBJECTS) + 1] if spoil is permuted else []),
    ]


def main():
    warnings.simplefilter("ignore", AdaptationWarning)  # the table counts the named subjects
    x, activity, subject, _ = window_features()
    rows = []
    for title, spoil in {"Clean": clean, "30% wrong": wrong, "One permuted": permuted}.items():
        folds = np.array([one_fold(x, activity, subject, s, spoil) for s in SUBJECTS])
        means = ["" if np.isnan(mean) else 100 * mean for mean in folds.mean(axis=0)[:-1]]
        rows.append([title, *means, f"{folds[:, -1].sum():.0f} of {len(folds)}"])
    header = ["Labels", "Accuracy", "Plain ridge", "Mean confidence", "Wrong labels dropped"]
    print_table([*header, "Right labels dropped", "Folds that name the right suspects"], rows)
    forest = [
        RandomForestClassifier(random_state=0)
        .fit(x[subject != s], activity[subject != s])
        .score(x[subject == s], activity[subject == s])
        for s in SUBJECTS
    ]
    print(f"Random forest, clean labels: {100 * np.mean(forest):.1f}")


if __name__ == "__main__":
    main()
