"""The default beside the models that a user already has, on natural shifts.

python benchmarks/field.py             all four tables
python benchmarks/field.py classes     accuracy, harm and confidence on the 54 tasks
python benchmarks/field.py unshifted   each set's first source, split at random
python benchmarks/field.py regression  the RMSE over the target's deviation
python benchmarks/field.py windows     UCI HAR and WISDM, on the published protocol
"""

import argparse
import sys
import warnings
from dataclasses import replace
from itertools import groupby

import numpy as np
import pandas as pd
from field_data import field_tasks, listing, pair_task, read_set
from joblib import Parallel, delayed
from measure import print_table
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from emfs_dask import EMFSClassifier, EMFSRegressor
from emfs_dask.errors import AdaptationWarning

DEFAULT, BASELINE, FOREST, RIDGE = "Default", "adapt=False", "Forest", "Centred ridge"


def fit_default(make, task, **settings):
    """The model, and whether it warned."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = make(**settings).fit(task.X_source, task.y_source, X_target=task.X_target)
    return model, any(issubclass(warning.category, AdaptationWarning) for warning in caught)


def coral(task):
    """skada's, on standardised columns, before a logistic regression."""
    import skada

    x = np.vstack([task.X_source, task.X_target])
    classes, y = np.unique(task.y_source, return_inverse=True)
    domain = np.repeat([1, -2], [len(y), len(task.X_target)])
    steps = StandardScaler(), skada.CORALAdapter(), LogisticRegression(max_iter=1000)
    pipeline = skada.make_da_pipeline(*steps)
    pipeline.fit(x, np.r_[y, np.full(len(task.X_target), -1)], sample_domain=domain)
    return classes[pipeline.predict(task.X_target)]


def classify(task, rivals):
    model, warned = fit_default(EMFSClassifier, task)
    others = {BASELINE: EMFSClassifier(adapt=False)}
    if rivals:
        others |= {
            FOREST: ensemble.RandomForestClassifier(100, random_state=0),
            "Boosted trees": ensemble.HistGradientBoostingClassifier(random_state=0),
            "Logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        }
    found = {DEFAULT: model.predict(task.X_target)}
    for name, other in others.items():
        found[name] = other.fit(task.X_source, task.y_source).predict(task.X_target)
    if rivals:
        found["CORAL"] = coral(task)
    scores = {name: 100 * np.mean(labels == task.y_target) for name, labels in found.items()}
    confidence = 100 * model.predict_proba(task.X_target).max(axis=1).mean()
    return scores | {"Confidence": confidence, "Warned": warned}


def regress(task, rivals):
    x, y, target = task.X_source, task.y_source, task.X_target
    found = {
        DEFAULT: fit_default(EMFSRegressor, task)[0].predict(target),
        BASELINE: EMFSRegressor(adapt=False).fit(x, y).predict(target),
    }
    if rivals:
        told = fit_default(EMFSRegressor, task, target_mean=task.y_target.mean())[0]
        forest = ensemble.RandomForestRegressor(100, max_features=1 / 3, random_state=0)
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 4, 17)))
        found |= {
            FOREST: forest.fit(x, y).predict(target),
            RIDGE: ridge.fit(x.astype(float), y).predict(target - target.mean(0) + x.mean(0)),
            "Told target_mean": told.predict(target),
        }
    truth = task.y_target
    return {name: np.sqrt(np.mean((p - truth) ** 2)) / truth.std() for name, p in found.items()}


def run(method, tasks, options):
    """A row for each task, by set. Progress goes to stderr."""

    def one(task):
        with warnings.catch_warnings(action="ignore"):
            scores = method(task, not options.alone)
        print(task.suite, task.name, *(f"{s:.3g}" for s in scores.values()), file=sys.stderr)
        return {"set": task.suite} | scores

    return pd.DataFrame(Parallel(options.jobs)(map(delayed(one), tasks))).set_index("set")


def print_accuracy(results):
    results["Harmed"] = results[DEFAULT] < results[BASELINE] - 5
    sets = results.groupby("set", sort=False)
    means, counts = sets.mean().iloc[:, :-2], sets[["Warned", "Harmed"]].sum()
    rows = [[name, len(own), *means.loc[name], *counts.loc[name]] for name, own in sets]
    rows.append(["Mean of the sets", len(results), *means.mean(), *counts.sum()])
    print_table(["Accuracy, %", "Tasks", *means, "Warned", "Harmed by over 5"], rows)


def classes(options):
    print_accuracy(run(classify, field_tasks("classification", options.sets), options))


def unshifted(options):
    def halved(task):
        source, target = np.array_split(np.random.default_rng(0).permutation(len(task.y_source)), 2)
        x, y = task.X_source, task.y_source
        return replace(
            task, X_source=x[source], y_source=y[source], X_target=x[target], y_target=y[target]
        )

    sets = groupby(field_tasks("classification", options.sets), lambda task: task.suite)
    print_accuracy(run(classify, (halved(next(tasks)) for _, tasks in sets), options))


def regression(options):
    sets = run(regress, field_tasks("regression", options.sets), options).groupby("set", sort=False)
    means = sets.mean()
    if not options.alone:
        means["Default / the better rival"] = means[DEFAULT] / means[[FOREST, RIDGE]].min(axis=1)
    rows = [[name, len(own), *(f"{v:.2f}" for v in means.loc[name])] for name, own in sets]
    print_table(["RMSE / deviation", "Tasks", *means], rows)


def windows(options):
    """Both domains' training rows are fitted on, and the target's test rows are scored."""
    rows = []
    for suite in ("ucihar", "wisdm"):
        entry = listing("classification")[suite]
        data, scores = read_set(entry["file"]), []
        for pair in entry["pairs"]:
            train = pair_task(suite, data, pair, ~data["test"], ~data["test"])
            test = pair_task(suite, data, pair, ~data["test"], data["test"])
            forest = ensemble.RandomForestClassifier(100, random_state=0)
            models = (
                fit_default(EMFSClassifier, train)[0],
                forest.fit(train.X_source, train.y_source),
            )
            scores.append([100 * model.score(test.X_target, test.y_target) for model in models])
            print(suite, train.name, *(f"{s:.1f}" for s in scores[-1]), file=sys.stderr)
        rows.append([suite, len(scores), *np.mean(scores, axis=0)])
    print_table(["Accuracy, %", "Tasks", DEFAULT, FOREST], rows)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (classes, unshifted, regression, windows)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", nargs="?", choices=tables)
    parser.add_argument("--sets", nargs="+", help="only these sets")
    parser.add_argument("--alone", action="store_true", help="leave the other models out")
    parser.add_argument("--jobs", type=int, default=1, help="tasks to run at once")
    options = parser.parse_args()
    for name in [options.what] if options.what else tables:
        tables[name](options)
