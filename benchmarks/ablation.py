"""The default with one ingredient taken out at a time.

Digits are each run three times without 5% of their rows, since one run is chaotic. The larger
suites are thinned: every fifth task of PIE, second of Office-Caltech and third of the reviews.
"""

import argparse
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from accuracy import dropping_rows, emfs, image_tasks, measure, print_means
from harm import gas, reviews, unbalanced

from emfs_dask.emfs.selection import criterion_for
from emfs_dask.solvers.self_training import COLD, Neighbourhood

NEIGHBOURHOOD_OF = Neighbourhood.of


def distances(**switches):
    return {"methods.selection.criterion_for": lambda *a: replace(criterion_for(*a), **switches)}


def unguarded(centring):
    return {
        "methods.guard._best_fitting": lambda origins, *_, **__: (getattr(origins, centring), None),
        "methods.guard.LEAST_SKEW": np.inf,
        "methods.guard.LEAST_MOVE": np.inf,
    }


def untrained(model, sample, system, cross, aim):
    return model, np.linalg.inv(system)


def without_vote(*arguments):
    found = NEIGHBOURHOOD_OF(*arguments)
    return replace(found, vote=0 * found.vote)


# For each: the estimator's settings, and what is replaced in the package.
VARIANTS = {
    "Default": ({}, {}),
    "No clipping of tails": ({"scale": "range"}, {}),
    "No scaling": ({"scale": "none"}, {}),
    "No whitening": ({}, {"methods.preparation.WHITENING": 0}),
    "No amplitude column": ({}, {"maps.embedding._HEIGHT": 0}),
    "Degree 1": ({"degree": 1}, {}),
    "No marginal distance": ({}, distances(marginal=False)),
    "No conditional distance": ({}, distances(conditional=False)),
    "Neither distance": ({}, distances(marginal=False, conditional=False)),
    "No guard": ({}, unguarded("full")),
    "No guard, no centring": ({}, unguarded("none")),
    "No self-training": ({}, {"methods.refinement._adapt": untrained}),
    "No vote of the source": ({}, {"solvers.self_training.Neighbourhood.of": without_vote}),
    "No smoothing": ({}, {"solvers.self_training.SMOOTHING": 0}),
    "No annealing": ({}, {"solvers.self_training.HOT": COLD}),
    "No balancing": (
        {},
        {"solvers.self_training._balanced": lambda odds, *_: odds / odds.sum(1, keepdims=True)},
    ),
}


def variants(task):
    for name, (settings, replaced) in VARIANTS.items():
        with ExitStack() as stack:
            for target, value in replaced.items():
                stack.enter_context(patch(f"emfs_dask.{target}", value))
            found = emfs(task, **settings)
        yield name, found


def tasks():
    digits, coil, pie, office = (
        list(image_tasks([suite])) for suite in ("digits", "coil", "pie", "office_caltech")
    )
    yield from (dropping_rows(task, seed) for seed in range(3) for task in digits)
    yield from (*coil, *pie[::5], *office[::2], *list(reviews())[::3], *gas())
    yield from (task for task in unbalanced(coil, 101) if "missing" in task.suite)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_means(measure(variants, tasks()))
