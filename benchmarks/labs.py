"""Corrected data, transfer standards and other columns.

python benchmarks/labs.py corrected     a source's forest on the corrected target, beside peers
python benchmarks/labs.py standards     corn and tablets, beside PLS with piecewise standardisation
python benchmarks/labs.py shared        a later target with two thirds of the columns
python benchmarks/labs.py interpolated  spectra at every other wavelength
python benchmarks/labs.py scale         `emfs correct` on a file, and on ten times its rows

`corrected` needs the packages skada and neuroCombat.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from everyday import by_set, fitted
from field_data import COLLECTIONS, field_tasks, listing, read_set
from measure import print_table, timed
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, KFold

from emfs_dask import EMFSClassifier, EMFSRegressor

N_STANDARDS, N_DRAWS = 10, 5


def standardised(source, target):
    spread = np.where(target.std(axis=0) > 0, target.std(axis=0), 1)
    return (target - target.mean(axis=0)) / spread * source.std(axis=0) + source.mean(axis=0)


def combat(source, target):
    """With the source as the reference batch. It takes only columns that vary in both."""
    from neuroCombat import neuroCombat

    varies, found = (source.std(axis=0) > 0) & (target.std(axis=0) > 0), target.copy()
    batches = pd.DataFrame({"batch": np.repeat([0, 1], [len(source), len(target)])})
    # The package still uses an alias that NumPy has dropped.
    with contextlib.redirect_stdout(io.StringIO()), patch.object(np, "int", int, create=True):
        both = neuroCombat(np.vstack([source, target])[:, varies].T, batches, "batch", ref_batch=0)
    found[:, varies] = both["data"].T[len(source) :]
    return found


def coral(source, target):
    """On standardised columns. It moves its source to its target, so the two change places."""
    from skada import CORALAdapter

    mean, spread = source.mean(axis=0), np.where(source.std(axis=0) > 0, source.std(axis=0), 1)
    both = (np.vstack([target, source]) - mean) / spread
    domain = np.repeat([1, -2], [len(target), len(source)])
    return CORALAdapter().fit_transform(both, sample_domain=domain)[: len(target)] * spread + mean


def corrected(options):
    peers = (
        {} if options.alone else {"ComBat": combat, "CORAL": coral, "Standardised": standardised}
    )

    def scores(task):
        source, target = task.X_source.astype(float), task.X_target.astype(float)
        forest = RandomForestClassifier(random_state=0).fit(source, task.y_source)
        model = fitted(EMFSClassifier(), task)
        # `correct` refuses a wide, sparse table, which then counts as it is.
        own = target if model.model_.schema.reduction else model.correct(target)
        found = [target, own, *(peer(source, target) for peer in peers.values())]
        raw, *others = (100 * forest.score(x, task.y_target) for x in found)
        return raw, *np.subtract(others, raw), float((own != target).any())

    sets = by_set(scores, field_tasks("classification", options.sets, COLLECTIONS), options)
    means, every = sets.mean().iloc[:, :-1], sets.obj.iloc[:, 1:]
    rows = [*means.itertuples(), ["Mean of the sets", *means.mean()]]
    rows.append([f"Mean of the {len(every)} tasks", *every.iloc[:, :-1].mean()])
    rows.append(["Tasks harmed by over 5", "", *(every.iloc[:, 1:-1] < -5).sum()])
    print_table(["Accuracy and points gained", "Raw", "correct", *peers], rows)
    print(f"{every.iloc[:, -1].sum():.0f} targets were changed.")


def instruments():
    """Each pair's frames of the same samples, their outputs, and their split."""
    for suite in ("corn", "tablets"):
        entry = listing("regression")[suite]
        data = read_set(entry["file"])
        for pair in entry["pairs"]:
            sides = [data["domain"] == pair[side][0] for side in ("source", "target")]
            ours, theirs = (pd.DataFrame(data["X"][own], columns=data["columns"]) for own in sides)
            yield suite, ours, theirs, data["y"][sides[0]], data["split"][sides[0]]


def piecewise(ours, theirs, target, reach, rank):
    """Piecewise direct standardisation, with an offset."""
    ours, theirs, target = (own.to_numpy(float) for own in (ours, theirs, target))
    found, mean = np.empty_like(target), theirs.mean(axis=0)
    for column in range(ours.shape[1]):
        near = slice(max(0, column - reach), column + reach + 1)
        u, lengths, vt = np.linalg.svd((theirs - mean)[:, near], full_matrices=False)
        slopes = vt[:rank].T / lengths[:rank] @ (u[:, :rank].T @ ours[:, column])
        found[:, column] = (target - mean)[:, near] @ slopes + ours[:, column].mean()
    return found


def standards(options):
    """The peer's window and rank are the best for each set, in hindsight."""
    found, settings = [], [(reach, rank) for reach in (1, 2, 5, 10) for rank in (1, 2)]
    for suite, ours, theirs, y, split in instruments():
        is_test, rng = split == "test", np.random.default_rng(0)
        x, target, truth = ours[~is_test], theirs[is_test], y[is_test]
        model = EMFSRegressor().fit(x, y[~is_test])
        folds, grid = KFold(5, shuffle=True, random_state=0), {"n_components": range(2, 16)}
        pls = GridSearchCV(PLSRegression(scale=False), grid, cv=folds).fit(
            x.to_numpy(), y[~is_test]
        )
        thirds = np.array_split(np.argsort(truth), 3)[::2]

        def error(predicted, rows=slice(None), truth=truth):
            return np.sqrt(np.mean((predicted - truth[rows]) ** 2)) / truth.std()

        def adapted(rows, pair, model=model, target=target):
            batch = target.iloc[rows]
            return error(model.adapt_to(batch, standards=pair).predict(batch), rows)

        base = {
            "Own instrument": error(model.predict(ours[is_test])),
            "None": adapted(slice(None), None),
        }
        base |= {
            f"{n} third, none": adapted(own, None)
            for n, own in zip(("Poorest", "Richest"), thirds, strict=True)
        }
        for _ in range(N_DRAWS):
            drawn = rng.choice(np.flatnonzero(split == "trans"), options.standards, replace=False)
            pair = ours.iloc[drawn], theirs.iloc[drawn]
            row = {"set": suite, **base, "Standards": adapted(slice(None), pair)}
            row |= {
                f"{n} third": adapted(own, pair)
                for n, own in zip(("Poorest", "Richest"), thirds, strict=True)
            }
            other = [own.iloc[:, ::7].add_prefix("band_") for own in (pair[1], target)]
            row["Bridged"] = error(
                model.adapt_to(other[1], standards=(pair[0], other[0])).predict(other[1])
            )
            found.append(
                row | {own: error(pls.predict(piecewise(*pair, target, *own))) for own in settings}
            )
    means = pd.DataFrame(found).groupby("set").mean().T
    peer = means.iloc[-len(settings) :].min().rename("PLS and PDS")
    rows = pd.concat([means.iloc[: -len(settings)], peer.to_frame().T]).map("{:.3f}".format)
    print_table(["RMSE / deviation", *rows.columns], rows.itertuples())


def shared(options):
    def scores(task):
        width = task.X_source.shape[1]
        has = np.sort(np.random.default_rng(0).permutation(width)[: round(width * 2 / 3)])
        x, target = (pd.DataFrame(own).add_prefix("c") for own in (task.X_source, task.X_target))
        domains, target = task.domains if task.collection == "tables" else None, target.iloc[:, has]
        model = EMFSClassifier(columns="shared").fit(x, task.y_source, sample_domain=domains)
        full = EMFSClassifier().fit(
            x.iloc[:, has], task.y_source, X_target=target, sample_domain=domains
        )
        later, full = (
            100 * own.score(target, task.y_target) for own in (model.adapt_to(target), full)
        )
        return later, full, later - full

    firsts = {}
    for task in field_tasks("classification", options.sets, COLLECTIONS):
        if task.suite != "spam":  # it is wide and sparse
            firsts.setdefault(task.suite, task)
    means = by_set(scores, firsts.values(), options).mean()
    print_table(
        ["Accuracy, %", "Later", "Full fit", "Difference"],
        [*means.itertuples(), ["Mean", *means.mean()]],
    )


def interpolated(options):
    found = []
    for suite, ours, theirs, y, split in instruments():
        is_test, model = split == "test", EMFSRegressor(columns="interpolate")
        errors = []
        for target in (theirs[is_test], theirs[is_test].iloc[:, ::2]):
            predicted = model.fit(ours[~is_test], y[~is_test], X_target=target).predict(target)
            errors.append(np.sqrt(np.mean((predicted - y[is_test]) ** 2)) / y[is_test].std())
        found.append([suite, *errors, errors[1] / errors[0]])
    sets = pd.DataFrame(found).groupby(0)
    rows = sets.mean().assign(worst=sets[3].max()).map("{:.3f}".format).itertuples()
    print_table(["RMSE / deviation", "All wavelengths", "Every other", "Ratio", "Worst pair"], rows)


def scale(options):
    def emfs(*arguments):
        command = subprocess.Popen([sys.executable, "-m", "emfs_dask", *arguments], cwd=folder)
        (_, status, usage), seconds = timed(os.wait4, command.pid, 0)
        assert status == 0
        return seconds, f"{usage.ru_maxrss / 1000:.0f} MB"

    def write(name, n_batches, gain):
        for batch in range(n_batches):
            y = rng.integers(3, size=10_000)
            x = pd.DataFrame(gain * (centres[y] + rng.normal(size=(len(y), 20)))).add_prefix("c")
            x = x.round(4).assign(group=y, sample=[f"s{batch}-{row}" for row in range(len(y))])
            x.to_csv(Path(folder, name), mode="a", header=not batch, index=False)

    rng, rows = np.random.default_rng(0), []
    centres = 5 + rng.normal(size=(3, 20))
    with tempfile.TemporaryDirectory() as folder:
        write("source.csv", 1, 1.0)
        write("target.csv", 1, 1.5)
        emfs("fit", "source.csv", "target.csv", "--label", "group", "--keep", "sample", "-o", "run")
        for n_batches in (20, 200):
            write(name := f"later{n_batches}.csv", n_batches, 1.5)
            rows.append([f"{10_000 * n_batches:,}", *emfs("correct", "run", name, "-o", "out.csv")])
    print_table(["Rows", "Seconds", "Peak"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (corrected, standards, shared, interpolated, scale)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--sets", nargs="+", help="only these sets")
    parser.add_argument("--standards", type=int, default=N_STANDARDS)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--jobs", type=int, default=1, help="tasks to run at once")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[arguments.part](arguments)
