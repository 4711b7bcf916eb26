"""The landmark paper's protocol: the first 1,000 raw rows of each activity, one subject left out.

Usage: EMFS_DATA=... python benchmarks/dsa_paper.py
"""

import numpy as np
from dsa_data import SUBJECTS, raw_rows
from measure import print_table
from sklearn.metrics import roc_auc_score

from emfs_dask import LandmarkClassifier

TEST_STEP = 5  # neighbouring rows are nearly equal, and 1-NN is slow on all of them


def scores(model, x, activity):
    shares = model.predict_proba(x)
    accuracy = np.mean(model.classes_[shares.argmax(axis=1)] == activity)
    auc = roc_auc_score(activity, shares, multi_class="ovr")
    return 100 * accuracy, 100 * auc, 100 * shares.max(axis=1).mean()


def one_fold(x, activity, subject, held_out, head):
    train, test = np.flatnonzero(subject != held_out), np.flatnonzero(subject == held_out)
    model = LandmarkClassifier.paper(head=head).fit(x[train], activity[train], subject[train])
    drawn = np.random.default_rng(held_out).choice(train, model.landmarks_.sum(), replace=False)
    random = LandmarkClassifier.paper(head=head, keep=1)
    random.fit(x[drawn], activity[drawn], subject[drawn])
    test = test[::TEST_STEP]
    ours, theirs = (scores(m, x[test], activity[test]) for m in (model, random))
    return [len(drawn), *ours, *theirs[:2]]


def main():
    x, activity, subject = raw_rows(segments=8)
    rows = []
    for title, head in {"Linear SVM": "svm", "1-NN": "knn"}.items():
        count, *means = np.mean([one_fold(x, activity, subject, s, head) for s in SUBJECTS], axis=0)
        rows.append([title, f"{count:,.0f}", *means])
    header = ["Head", "Landmarks", "Accuracy", "Macro AUC", "Mean confidence"]
    print_table([*header, "Random subset: accuracy", "Random subset: macro AUC"], rows)


if __name__ == "__main__":
    main()
