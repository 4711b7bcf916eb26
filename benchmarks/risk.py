"""Does ``check`` know when a model has failed, and do its intervals cover the truth?

python benchmarks/risk.py                   EMFS, for classes and regression
python benchmarks/risk.py --landmarks       LandmarkClassifier, on the same classes
python benchmarks/risk.py --taught          EMFS, once it has had 30 suggested labels
python benchmarks/risk.py --cache FOLDER    keep the fitted models there, and reuse them
"""

import argparse
import re
import sys
import warnings
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import image_tasks
from field_data import field_tasks, listing
from harm import gas, reviews, unbalanced
from measure import print_table
from sklearn.base import is_classifier
from sklearn.metrics import roc_auc_score

from emfs_dask import EMFSClassifier, EMFSRegressor, LandmarkClassifier, load, save
from emfs_dask.checking.audit import error_interval, exact_interval
from emfs_dask.checking.signs import LARGE_DROP
from emfs_dask.checking.verdict import HIGH, LOW, MEDIUM

DEVELOPMENT = "gas mushrooms heart weather myo bearings wisdm digits pie corn bikes".split()  # noqa: SIM905
"""The signs and their constants were chosen on these sets alone."""
MOST_ROWS, MOST_CELLS = 1200, 2_500_000
TARGET, LATER, UNSHIFTED = "target", "later", "unshifted"
BATCHES, LABELS, DRAWS = (100, 30), (10, 30, 100), 1000


def all_tasks():
    yield from (replace(task, suite="gas") for task in gas())
    yield from field_tasks("classification")
    yield from field_tasks("regression")
    yield from (replace(task, suite="reviews") for task in list(reviews())[::2])
    for suite, step in {"digits": 1, "coil": 1, "office_caltech": 2, "pie": 4}.items():
        tasks = list(image_tasks([suite]))[::step]
        yield from tasks
        for task in unbalanced(tasks if step == 1 else [], seed=201):
            yield replace(task, suite=suite, name=f"{task.name}, {task.suite}")


def with_unshifted(tasks):
    """Before each set's tasks, its first source split at random."""
    for _, own in groupby(tasks, lambda task: task.suite):
        first, *others = own
        x, y = first.X_source, first.y_source
        one, other = np.array_split(np.random.default_rng(0).permutation(len(y)), 2)
        halves = {
            "X_source": x[one],
            "y_source": y[one],
            "X_target": x[other],
            "y_target": y[other],
        }
        yield from (replace(first, name=UNSHIFTED, **halves), first, *others)


def subsampled(task):
    rng, most = np.random.default_rng(0), min(MOST_ROWS, MOST_CELLS // task.X_source.shape[1])
    source, target = (
        np.sort(rng.permutation(len(y))[:most]) for y in (task.y_source, task.y_target)
    )
    return replace(
        task,
        X_source=task.X_source[source],
        y_source=task.y_source[source],
        X_target=task.X_target[target],
        y_target=task.y_target[target],
    )


def fitted(kind, task, cache, taught=()):
    """``taught`` are the target rows whose labels the fit gets."""
    name = re.sub(r"\W+", "-", f"{kind.__name__} {task.suite} {task.name}{' taught' * any(taught)}")
    if cache and (cache / name).exists():
        return load(cache / name)
    target = {} if kind is LandmarkClassifier else {"X_target": task.X_target}
    if len(taught):
        target["y_target"] = {row: task.y_target[row] for row in taught}
        if kind is EMFSClassifier:
            target["new_classes"] = np.setdiff1d(task.y_target[taught], task.y_source)
    model = kind().fit(task.X_source, task.y_source, **target)
    if cache:
        save(model, cache / name)
    return model


def coverage(losses, n_labels, classify):
    """How often the interval of that many rows, drawn as from a large batch, covers the truth."""
    draws = np.random.default_rng(0).choice(losses, (DRAWS, n_labels))
    if classify:
        truth, found = 1 - losses.mean(), [exact_interval(n_labels - k, k) for k in draws.sum(1)]
    else:
        truth, found = losses.mean() ** 0.5, [error_interval(draw) for draw in draws]
    low, high = np.transpose(found)
    return np.mean((low <= truth) & (truth <= high))


def measure(model, task, role):
    x, y, rng = task.X_target, task.y_target, np.random.default_rng(0)
    found, classify = model.check(x), is_classifier(model)
    if classify:
        losses = model.predict(x) != y
        drop = found.source_accuracy - (1 - losses.mean())
    else:
        losses = np.square(model.predict(x) - y)
        drop = (losses.mean() - found.source_error**2) / task.y_source.var()
    audited = model.check(x, {row: y[row] for row in rng.permutation(len(y))[:30].tolist()})
    row = {
        "set": task.suite,
        "role": role,
        "classify": classify,
        "failed": drop > LARGE_DROP,
        "risk": found.risk,
        "verdict": found.verdict,
        "confidence": model.predict_proba(x).max(axis=1).mean() if classify else np.nan,
        "audited": audited.risk,
    }
    row |= {f"covered {n}": coverage(losses, n, classify) for n in LABELS}
    for size in BATCHES if role == UNSHIFTED else ():
        batches = rng.permutation(len(x))[: min(len(x) // size, 10) * size].reshape(-1, size)
        row[f"batches {size}"] = [model.check(x[batch]).verdict for batch in batches]
    print(
        task.suite,
        task.name,
        role,
        f"drop {drop:.2f}, {found.verdict}",
        found.risk,
        file=sys.stderr,
    )
    return row


def measure_all(options):
    """A model also meets the next target of the same source, as a batch that came later."""
    classifier = LandmarkClassifier if options.landmarks else EMFSClassifier
    model = source = None
    for task in with_unshifted(t for t in all_tasks() if t.suite in (options.sets or [t.suite])):
        task, is_regression = subsampled(task), task.suite in listing("regression")
        if options.landmarks and is_regression:
            continue
        if np.array_equal(source, task.X_source) and not (options.landmarks or options.taught):
            yield measure(model, task, LATER)
        model = fitted(EMFSRegressor if is_regression else classifier, task, options.cache)
        source = task.X_source
        if options.taught:
            if task.name == UNSHIFTED or len(task.y_target) < 60:
                continue
            rows = model.suggest(task.X_target, n=30)
            model = fitted(type(model), task, options.cache, rows)
            x, y = (np.delete(values, rows, axis=0) for values in (task.X_target, task.y_target))
            task = replace(task, X_target=x, y_target=y)
        yield measure(model, task, UNSHIFTED if task.name == UNSHIFTED else TARGET)


def auc(tasks, score):
    return f"{roc_auc_score(tasks['failed'], score):.2f}" if tasks["failed"].nunique() > 1 else ""


def print_ranking(results):
    shifted = results[results["role"] == TARGET]
    classes = shifted[shifted["classify"]]
    is_seen = classes["set"].isin(DEVELOPMENT)
    groups = {
        "Development sets": classes[is_seen],
        "Held-out sets": classes[~is_seen],
        "All classes": classes,
        "A later batch": results[(results["role"] == LATER) & results["classify"]],
        "Regression": shifted[~shifted["classify"]],
    }
    rows = []
    for name, own in groups.items():
        doubt = "" if name == "Regression" else auc(own, -own["confidence"])
        scores = auc(own, own["risk"]), doubt, auc(own, own["audited"])
        rows.append([name, len(own), int(own["failed"].sum()), *scores])
    print_table(["AUC", "Tasks", "Failed", "Risk", "Confidence", "Risk with 30 labels"], rows)
    rows = []
    for name, own in groups.items():
        failed = [own["failed"][own["verdict"] == verdict] for verdict in (LOW, MEDIUM, HIGH)]
        rows.append([name, *(f"{some.sum()} of {len(some)}" for some in failed)])
    print_table(["Tasks that failed", LOW, MEDIUM, HIGH], rows)


def print_false_alarms(unshifted):
    groups = {"The whole target": unshifted["verdict"]}
    groups |= {f"{n} of its rows": unshifted[f"batches {n}"].explode().dropna() for n in BATCHES}
    rows = [
        [name, len(own), int((own == MEDIUM).sum()), int((own == HIGH).sum())]
        for name, own in groups.items()
    ]
    print_table(["No shift", "Batches", MEDIUM, HIGH], rows)


def print_coverage(results):
    rows = []
    for classify, own in results.groupby("classify", sort=False):
        columns = [100 * own[f"covered {n}"] for n in LABELS]
        cells = [f"{column.mean():.1f} ({column.min():.1f})" for column in columns]
        rows.append(["Accuracy" if classify else "RMSE", len(own), *cells])
    print_table(["Covered, % (worst task)", "Tasks", *(f"{n} labels" for n in LABELS)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--landmarks", action="store_true")
    parser.add_argument("--taught", action="store_true")
    parser.add_argument("--sets", nargs="+", help="only these sets")
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    results = pd.DataFrame(measure_all(options)).dropna(subset="risk")  # under 30 rows get none
    print_ranking(results)
    if not options.taught:
        print_false_alarms(results[results["role"] == UNSHIFTED])
    print_coverage(results[results["role"] != LATER])
