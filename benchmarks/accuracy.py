"""Accuracy on the 36 image tasks.

python benchmarks/accuracy.py default            the default, and adapt=False
python benchmarks/accuracy.py plain              1-NN and logistic regression
python benchmarks/accuracy.py paper              .paper() with both kernels, with and without 1-NN
python benchmarks/accuracy.py grid               .paper() at each gamma of the paper's grid
python benchmarks/accuracy.py spread             the default, dropping 5% of the rows 10 times
"""

import argparse
import sys
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from measure import data_folder, print_table
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from emfs_dask import EMFSClassifier
from emfs_dask.data.images import SUITES, load_tasks
from emfs_dask.errors import AdaptationWarning


def source_only(task, *steps):
    return make_pipeline(*steps).fit(task.X_source, task.y_source).predict(task.X_target)


def logistic(task):
    return source_only(task, StandardScaler(), LogisticRegression(max_iter=1000))


def emfs(task, **settings):
    with warnings.catch_warnings(action="ignore", category=AdaptationWarning):
        model = EMFSClassifier(**settings).fit(task.X_source, task.y_source, X_target=task.X_target)
    return model.predict(task.X_target)


def default_methods(task):
    yield "adapt=False", emfs(task, adapt=False)
    yield "Default", emfs(task)


def plain_methods(task):
    yield "1-NN", source_only(task, Normalizer(), KNeighborsClassifier(1))
    yield "Logistic regression", logistic(task)


def grid_methods(task):
    for gamma in (0.01, 0.1, 1, 10, 100):
        model = EMFSClassifier.paper(regularization=gamma)
        with warnings.catch_warnings(action="ignore"):
            model.fit(task.X_source, task.y_source, X_target=task.X_target)
        yield f"gamma = {gamma}", model.predict(task.X_target)


def paper_methods(kernels, task):
    for kernel in kernels:
        model = EMFSClassifier.paper(kernel=kernel)
        source = model.fit_transform(task.X_source, task.y_source, X_target=task.X_target)
        nearest = KNeighborsClassifier(1).fit(source, task.y_source)
        yield f"paper, {kernel}", model.predict(task.X_target)
        yield f"paper, {kernel}, 1-NN", nearest.predict(model.transform(task.X_target))


def measure(methods, tasks):
    """A row for each task and a column for each method. Progress goes to stderr."""
    rows = {}
    for task in tasks:
        scores = {name: 100 * np.mean(found == task.y_target) for name, found in methods(task)}
        rows[task.suite, task.name] = scores
        print(task.suite, task.name, *(f"{s:.1f}" for s in scores.values()), file=sys.stderr)
    return pd.DataFrame(rows).T


def print_means(results):
    means = results.groupby(level=0, sort=False).mean()
    rows = [[name, *column, column.mean()] for name, column in means.items()]
    print_table(["Accuracy, %", *means.index, "Mean"], rows)


def image_tasks(suites=SUITES):
    return (task for suite in suites for task in load_tasks(suite, data_folder()))


def dropping_rows(task, seed):
    rng = np.random.default_rng(seed)
    source, target = (
        np.sort(rng.permutation(len(y))[: round(0.95 * len(y))])
        for y in (task.y_source, task.y_target)
    )
    return replace(
        task,
        name=f"{task.name}, seed {seed}",
        X_source=task.X_source[source],
        y_source=task.y_source[source],
        X_target=task.X_target[target],
        y_target=task.y_target[target],
    )


def spread(suites, n_runs):
    rows = []
    for suite in suites:
        tasks = list(image_tasks([suite]))
        runs = ((dropping_rows(task, seed) for task in tasks) for seed in range(n_runs))
        means = 100 * np.array([np.mean([np.mean(emfs(t) == t.y_target) for t in r]) for r in runs])
        rows.append([suite, n_runs, means.mean(), means.std(ddof=1), means.min(), means.max()])
    print_table(["Accuracy, %", "Runs", "Mean", "Standard deviation", "Lowest", "Highest"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["default", "plain", "paper", "grid", "spread"])
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--kernels", nargs="+", default=["poly", "gaussian"])
    parser.add_argument("--step", type=int, default=1, help="keep every STEP-th task of a suite")
    parser.add_argument("--runs", type=int, default=10, help="for `spread`")
    options = parser.parse_args()
    if options.what == "spread":
        spread(options.suites, options.runs)
    else:
        paper = partial(paper_methods, options.kernels)
        methods = {
            "default": default_methods,
            "plain": plain_methods,
            "paper": paper,
            "grid": grid_methods,
        }
        tasks = (t for s in options.suites for t in list(image_tasks([s]))[:: options.step])
        results = measure(methods[options.what], tasks)
        if options.what == "grid":
            results["The best for each task"] = results.max(axis=1)
        print_means(results)
