"""Does adapting ever do harm? The default beside adapt=False, on data where it easily could.

python benchmarks/harm.py suites   reviews, gas drift, and targets with skewed or missing classes
python benchmarks/harm.py people   DSA's subjects, likewise skewed
python benchmarks/harm.py beyond   harder cases: any gas batch as the source, and more skews
python benchmarks/harm.py units    one column multiplied by 1,000 in both domains
"""

import argparse
from dataclasses import replace
from itertools import permutations

import numpy as np
from accuracy import emfs, image_tasks, measure
from dsa_data import window_features
from measure import data_folder, print_table

from emfs_dask import EMFSClassifier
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


def gas_batches():
    for file in sorted((data_folder() / "gas_drift").glob("batch?.dat.gz")):
        yield file.name.partition(".")[0], read(file)


def gas():
    (_, first), *later = gas_batches()
    return (Task("Gas drift", name, *first, *batch) for name, batch in later)


def dsa():
    x, activity, subject, _ = window_features()
    for held_out in np.unique(subject):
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
            yield restricted(task, keep, kind, seed)


def imbalanced_alike(tasks, seed):
    """The first class thinned 4 to 1 in both domains."""
    rng = np.random.default_rng(seed)
    for task in tasks:
        source, target = (
            (y != y.min()) | (rng.random(len(y)) < 0.25) for y in (task.y_source, task.y_target)
        )
        thinned = replace(task, X_source=task.X_source[source], y_source=task.y_source[source])
        yield restricted(thinned, target, "both imbalanced", seed)


def with_two_classes(tasks, seed):
    rng = np.random.default_rng(seed)
    for task in tasks:
        classes = rng.permutation(np.unique(task.y_target))[:2]
        yield restricted(task, np.isin(task.y_target, classes), "two classes", seed)


def restricted(task, keep, kind, seed):
    return replace(
        task,
        suite=f"{task.suite}, {kind}",
        name=f"{task.name}, seed {seed}",
        X_target=task.X_target[keep],
        y_target=task.y_target[keep],
    )


def comparer():
    """Tasks that share a source share its baseline."""
    baselines = {}

    def compared(task):
        key = hash(task.X_source.tobytes())
        if key not in baselines:
            baselines[key] = EMFSClassifier(adapt=False).fit(task.X_source, task.y_source)
        yield "baseline", baselines[key].predict(task.X_target)
        yield "default", emfs(task)

    return compared


def suites(seeds):
    images = list(image_tasks(["digits", "coil"]))
    report([*reviews(), *gas(), *(task for seed in seeds for task in unbalanced(images, seed))])


def people(seeds):
    report(unbalanced(dsa(), seeds[0]))


def beyond(seeds):
    images = list(image_tasks(["coil"]))
    batches = dict(gas_batches())
    tasks = [
        Task("Gas drift, later sources", f"{source}->{target}", *batches[source], *batches[target])
        for source, target in permutations(batches, 2)
        if source != "batch1"
    ]
    tasks += [task for task in unbalanced(reviews(), seeds[0]) if "skewed" in task.suite]
    tasks += imbalanced_alike(reviews(), seeds[0])
    tasks += unbalanced(image_tasks(["office_caltech"]), seeds[0])
    tasks += [task for seed in seeds for task in with_two_classes(images, seed)]
    report(tasks)


def report(tasks):
    rows = []
    for suite, results in measure(comparer(), tasks).groupby(level=0, sort=False):
        gains = results["default"] - results["baseline"]
        summary = [gains.mean(), gains.min(), int((gains < -5).sum())]
        rows.append([suite, len(results), *results.mean(), *summary])
    header = ["Tasks", "adapt=False", "Default", "Mean gain", "Least gain"]
    print_table(["Accuracy, %", *header, "Losses over 5"], rows)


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
    parser.add_argument("what", choices=["suites", "people", "beyond", "units"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203, 204, 205])
    options = parser.parse_args()
    globals()[options.what](options.seeds)
