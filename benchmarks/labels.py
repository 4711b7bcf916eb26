"""What a few labelled rows of the target are worth, and the most that badly chosen ones cost.

Scores are on the other rows.

python benchmarks/labels.py classes [--plot FILE.png]
python benchmarks/labels.py regression
"""

import argparse
import sys
import warnings
from unittest import mock

import numpy as np
import pandas as pd
from field_data import COLLECTIONS, field_tasks
from joblib import Parallel, delayed
from measure import print_table
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from emfs_dask import EMFSClassifier, EMFSRegressor
from emfs_dask.emfs.classification import Classification
from emfs_dask.emfs.regression import Regression
from emfs_dask.emfs.source import SourceFit

COUNTS = (10, 30, 100)
NONE, CHOSEN, RANDOM, WRONG, FOREST = "No labels", "30 chosen", "30 random", "3 wrong", "Forest"
FIRST, ONE_CLASS, LOPSIDED, ONE_END = "First rows", "One class", "27 to 3", "One end"


def answering(make, task):
    """The model without labels, and a function from labelled rows to the target's predictions.

    That gives what ``fit(..., y_target=...)`` does, but does the work that needs no labels once.
    """
    kind, found = Regression if make is EMFSRegressor else Classification, []

    def adapt_once(self, target, adapt=kind.adapt):
        if len(target.x) and not found:
            found.append(adapt(self, target))
        return found[0] if len(target.x) else adapt(self, target)

    once = mock.patch.object(kind, "adapt", adapt_once)
    domains = task.domains if task.collection == "tables" else None
    with once, mock.patch.object(SourceFit, "to_keep", lambda self, is_whole: self):
        model = make().fit(
            task.X_source, task.y_source, X_target=task.X_target, sample_domain=domains
        )

    def predict(rows, labels):
        new = [] if make is EMFSRegressor else sorted(set(labels) - set(model.classes_))
        with once, mock.patch.object(SourceFit, "serves", return_value=True):
            answers = dict(zip(rows.tolist(), labels, strict=True))
            return model.adapt_to(task.X_target, answers, new_classes=new).predict(task.X_target)

    return model, predict


def forest_with(forest, task, rows):
    x = np.vstack([task.X_source, task.X_target[rows]])
    y = np.concatenate([task.y_source, task.y_target[rows]])
    return forest.fit(x, y, np.repeat([1, 10], [len(task.y_source), len(rows)]))


def with_mistakes(labels, classes, rng):
    labels = labels.copy()
    for row in rng.permutation(len(labels))[:3]:
        labels[row] = rng.choice(classes[classes != labels[row]])
    return labels


def classify(task, counts):
    """Accuracies; and for selected rows, the points gained over no labels, by the worse draw."""
    x, truth, rng = task.X_target, task.y_target, np.random.default_rng(0)
    model, predict = answering(EMFSClassifier, task)
    unlabelled = model.predict(x)

    def score(predicted, rows):
        return 100 * np.delete(predicted == truth, rows).mean()

    def gain(rows):
        return score(predict(rows, truth[rows]), rows) - score(unlabelled, rows)

    found, asked = {}, {n: model.suggest(x, n) for n in counts}
    for n in counts:
        for kind, rows in {"chosen": asked[n], "random": rng.permutation(len(x))[:n]}.items():
            found[f"{n} {kind}"] = score(predict(rows, truth[rows]), rows)
    rows = asked[30]
    forest = forest_with(RandomForestClassifier(100, random_state=0), task, rows)
    # The commonest class, and the rarest that has 30 rows.
    sizes = pd.Series(truth).value_counts()
    classes = dict.fromkeys([sizes.index[0], *sizes.index[sizes >= 30][-1:]])
    sides = [
        [rng.permutation(np.flatnonzero(m)) for m in (truth == c, truth != c)] for c in classes
    ]
    return found | {
        NONE: score(unlabelled, rows),
        WRONG: score(predict(rows, with_mistakes(truth[rows], model.classes_, rng)), rows),
        FOREST: score(forest.predict(x), rows),
        FIRST: gain(np.arange(30)),
        ONE_CLASS: min(gain(own[:30]) for own, _ in sides),
        LOPSIDED: min(gain(np.r_[own[:27], others[:3]]) for own, others in sides),
    }


def regress(task, counts):
    """RMSE over the deviation; and for selected rows, its ratio to that with no labels."""
    x, truth = task.X_target, task.y_target
    model, predict = answering(EMFSRegressor, task)
    unlabelled, n = model.predict(x), min(30, len(x) // 2)

    def error(predicted, rows):
        return np.sqrt(np.mean(np.delete(predicted - truth, rows, axis=0) ** 2)) / truth.std()

    def ratio(rows):
        return error(predict(rows, truth[rows]), rows) / error(unlabelled, rows)

    rows, order = model.suggest(x, n), np.argsort(truth.reshape(len(x), -1)[:, 0])
    forest = RandomForestRegressor(100, max_features=1 / 3, random_state=0)
    return {
        NONE: error(unlabelled, rows),
        CHOSEN: error(predict(rows, truth[rows]), rows),
        FOREST: error(forest_with(forest, task, rows).predict(x), rows),
        FIRST: ratio(np.arange(n)),
        ONE_END: max(ratio(order[:n]), ratio(order[-n:])),
    }


def run(method, tasks, options):
    def one(task):
        with warnings.catch_warnings(action="ignore"):
            scores = method(task, COUNTS if options.plot else (30,))
        print(task.suite, task.name, *(f"{s:.3g}" for s in scores.values()), file=sys.stderr)
        return {"collection": task.collection, "set": task.suite} | scores

    found = Parallel(options.jobs)(map(delayed(one), tasks))
    return pd.DataFrame(found).set_index(["collection", "set"])


def plot(means, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots()
    for kind, label in {"chosen": "Rows from suggest", "random": "Random rows"}.items():
        scores = [means[NONE], *(means[f"{n} {kind}"] for n in COUNTS)]
        axes.plot([0, *COUNTS], scores, "o-", label=label)
    axes.plot(30, means[FOREST], "s", color="grey", label="Forest, with the suggested rows")
    axes.set(xlabel="Labelled rows of the target", ylabel="Mean accuracy on the other rows, %")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["classes", "regression"])
    parser.add_argument("--sets", nargs="*")
    parser.add_argument("--plot", help="Also try 10 and 100 labels, and draw the curve here.")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    if options.kind == "regression":
        results = run(regress, field_tasks("regression", options.sets, COLLECTIONS), options)
        how = dict.fromkeys(results, "mean") | {FIRST: "max", ONE_END: "max"}
        sets = results.groupby("set", sort=False).agg(how).map("{:.2f}".format)
        print_table(["RMSE / deviation", *sets], sets.itertuples())
        print(f"{FIRST}, {ONE_END}: the worst task's RMSE over that with no labels.")
        return
    results = run(classify, field_tasks("classification", options.sets, COLLECTIONS), options)
    selected = [FIRST, ONE_CLASS, LOPSIDED]
    for collection, own in results.groupby("collection"):
        sets = own.groupby("set", sort=False).mean().drop(columns=selected)
        means = ["Mean of the sets", *sets.mean()]
        print_table([f"Accuracy on {collection}, %", *sets], [*sets.itertuples(), means])
        gains = own[selected].assign(**{k: own[k] - own[NONE] for k in (CHOSEN, RANDOM)})
        lines = {"Mean": gains.mean(), "Least": gains.min(), "Tasks under -3": (gains < -3).sum()}
        print_table(["Gain over no labels", *gains], [[k, *v] for k, v in lines.items()])
        if options.plot and collection == "field":
            plot(sets.mean(), options.plot)


if __name__ == "__main__":
    main()
