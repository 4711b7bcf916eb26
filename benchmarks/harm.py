"""Does adapting ever do harm? The default beside adapt=False, on data where it easily could.

python benchmarks/harm.py suites   reviews, gas drift, and targets with skewed or missing classes
python benchmarks/harm.py units    one column multiplied by 1,000 in both domains
"""

import argparse
from dataclasses import replace
from itertools import permutations

import numpy as np
from accuracy import emfs, image_tasks, logistic, measure
from dsa_data import window_features
from measure import data_folder, print_table

from emfs_dask.data.images import Task
from emfs_dask.data.readers import ReadOptions, read_batches


def read(path, **options):
    batches = list(read_batches(path, ReadOptions(**options)))
    labels = np.concatenate([batch.labels for batch in batches])
    return np.concatenate([batch.x for batch in batches]), labels.astype(int)


def reviews():
    files = sorted((data_folder() / "amazon_reviews").glob("*_400.mat"))
    domains = {file.stem: read(file, key="fts", label="labels") for file in files}
    for source, target in permutations(domains, 2):
        yield Task("Amazon reviews", f"{source}->{target}", *domains[source], *domains[target])


def gas():
    first, *later = sorted((data_folder() / "gas_drift").glob("batch?.dat.gz"))
    return (Task("Gas drift", file.name, *read(first), *read(file)) for file in later)


def dsa():
    x, activity, subject, _ = window_features()
    for held_out in (2, 5, 8):
        own = subject == held_out
        yield Task("dsa", f"subject {held_out}", x[~own], activity[~own], x[own], activity[own])


def unbalanced(tasks, seed):
    """Each task twice: half of the target's classes thinned 10 to 1, and then absent."""
    rng = np.random.default_rng(seed)
    for task in tasks:
        for kind, share in {"skewed": 0.1, "missing classes": 0}.items():
            classes = rng.permutation(np.unique(task.y_target))
            is_rare = np.isin(task.y_target, classes[: len(classes) // 2])
            keep = ~is_rare | (rng.random(len(is_rare)) < share)
            yield replace(
                task,
                suite=f"{task.suite}, {kind}",
                name=f"{task.name}, seed {seed}",
                X_target=task.X_target[keep],
                y_target=task.y_target[keep],
            )


def compared(task):
    yield "logistic", logistic(task)
    yield "baseline", emfs(task, adapt=False)
    yield "default", emfs(task)


def suites(seeds):
    images = list(image_tasks(["digits", "coil"]))
    tasks = [*reviews(), *gas(), *unbalanced(dsa(), seeds[0])]
    tasks += [task for seed in seeds for task in unbalanced(images, seed)]
    rows = []
    for suite, results in measure(compared, tasks).groupby(level=0, sort=False):
        gains = results["default"] - results["baseline"]
        rows.append([suite, len(results), *results.mean(), gains.mean(), gains.min()])
    header = ["Tasks", "Logistic regression", "adapt=False", "Default", "Mean gain", "Least gain"]
    print_table(["Accuracy, %", *header], rows)


def units(seeds):
    def stretched(task):
        factors = np.ones(task.X_source.shape[1], dtype=np.float32)
        varying = np.flatnonzero(task.X_source.std(axis=0) > 0)
        factors[np.random.default_rng(seeds[0]).choice(varying)] = 1000
        yield "As given", emfs(task)
        changed = replace(task, X_source=task.X_source * factors, X_target=task.X_target * factors)
        yield "One column x 1,000", emfs(changed)

    tasks = [*image_tasks(["digits", "coil", "office_caltech"]), *gas()]
    results = measure(stretched, tasks)
    print(
        f"On {len(tasks)} tasks, the worst change is {results.diff(axis=1).iloc[:, 1].min():+.2f}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["suites", "units"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    options = parser.parse_args()
    globals()[options.what](options.seeds)
