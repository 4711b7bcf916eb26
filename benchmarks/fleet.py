"""Several targets in one fit, and targets added later, beside a separate fit for each.

python benchmarks/fleet.py people   accuracy on myo and DSA
python benchmarks/fleet.py fifty    the time for 50 targets, on a million source rows
python benchmarks/fleet.py later    the time of adapt_to, by the source's size
"""

import argparse
import warnings

import numpy as np
from dsa_data import raw_rows, subject_rows, window_features
from field_data import read_set
from measure import print_table, timed

from emfs_dask import EMFSClassifier

TARGET_ROWS = 2000


def people_sets():
    myo = read_set("myo.npz")
    yield (
        "myo",
        myo["X"],
        myo["y"],
        myo["domain"],
        ["Female0", "Male10", "Male14", "Male4", "Male8"],
    )
    yield "DSA's windows", *window_features()[:3], [6, 7, 8]


def people():
    """The last of the new people comes later. Before that, they get the shared model."""
    for name, x, y, person, new in people_sets():
        source = x[~np.isin(person, new)], y[~np.isin(person, new)]
        targets = {p: x[person == p] for p in new}
        together = EMFSClassifier().fit(*source, X_target={p: targets[p] for p in new[:-1]})
        later = together.adapt_to(targets[new[-1]], name=new[-1])
        rows = []
        for p in new:
            alone = EMFSClassifier().fit(*source, X_target=targets[p])
            models = alone, later.for_target(p), together.for_target()
            title = f"{p}, added later" if p == new[-1] else p
            rows.append([title, *(100 * m.score(targets[p], y[person == p]) for m in models)])
        rows.append(["Mean", *np.mean([row[1:] for row in rows], axis=0)])
        print_table([name, "Separate fit", "One fit", "Targets pooled"], rows)


def drawn_targets(count):
    """Draws from DSA's subject 8, each with an offset of its own."""
    x, y = subject_rows(8)
    rng = np.random.default_rng(0)
    for _ in range(count):
        rows = rng.choice(len(x), TARGET_ROWS, replace=False)
        yield x[rows] + (0.2 * x.std(axis=0) * rng.normal(size=x.shape[1])).astype("f4"), y[rows]


def fifty(n_separate=2):
    x, y, _ = raw_rows(subjects=range(1, 8))
    targets = list(drawn_targets(50))
    named = {number: own for number, (own, _) in enumerate(targets, 1)}
    fleet, together = timed(EMFSClassifier().fit, x, y, X_target=named)
    rows = []
    for number, (own, truth) in enumerate(targets[:n_separate], 1):
        alone, seconds = timed(EMFSClassifier().fit, x, y, X_target=own)
        scores = alone.score(own, truth), fleet.score(own, truth, sample_domain=number)
        rows.append([number, seconds, *(100 * score for score in scores)])
    print_table(["Target", "Seconds alone", "Accuracy alone", "Accuracy among 50"], rows)
    apart = 50 * np.mean([row[1] for row in rows])
    print(f"{len(x):,} source rows: {together:.0f} s in one fit, {together / apart:.2f} of 50 fits")


def later():
    x, y, _ = raw_rows(subjects=range(1, 8))
    models = {step: EMFSClassifier().fit(x[::step], y[::step]) for step in (10, 1)}
    seconds = {step: [] for step in models}
    for target, _ in drawn_targets(5):
        for step, model in models.items():
            seconds[step].append(timed(model.adapt_to, target)[1])
    rows = [[f"{len(x[::step]):,}", f"{np.median(own):.2f}"] for step, own in seconds.items()]
    print_table(["Source rows", "Median seconds of adapt_to"], rows)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (people, fifty, later)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    with warnings.catch_warnings(action="ignore"):
        jobs[parser.parse_args().job]()
