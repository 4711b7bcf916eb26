"""PCA, TCA and JDA on the 36 image tasks: unit rows, 100 components, then 1-NN.

python benchmarks/baselines.py                  every method on every task
python benchmarks/baselines.py --tca-rows 4000  skada's TCA, which is cubic, on the smaller tasks
"""

import argparse
from functools import partial
from itertools import islice

import numpy as np
from accuracy import image_tasks, measure
from jda import jda_steps, nearest_labels
from measure import print_table
from skada import TransferComponentAnalysisAdapter
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from emfs_dask.data.images import SUITES

COMPONENTS = 100
JDA_ITERATIONS = 10
PUBLISHED_JDA = {"digits": 63.5, "coil": 88.9, "pie": 60.2, "office_caltech": 46.3}


def unit_rows(task):
    """The source's rows, then the target's."""
    return normalize(np.vstack([task.X_source, task.X_target]).astype(np.float64))


def pca_rows(task):
    return PCA(COMPONENTS, svd_solver="covariance_eigh").fit_transform(unit_rows(task))


def skada_tca(task):
    domain = np.repeat([1, -1], [len(task.X_source), len(task.X_target)])
    adapter = TransferComponentAnalysisAdapter(n_components=COMPONENTS)
    rows = adapter.fit_transform(unit_rows(task), sample_domain=domain)
    return nearest_labels(rows, task.y_source)


def jda_iterations(task):
    """Office-Caltech takes the linear kernel and a larger penalty, as JDA's results there do."""
    source, target = np.split(unit_rows(task), [len(task.X_source)])
    settings = {"penalty": 1.0, "kernel": True} if task.suite == "office_caltech" else {}
    steps = jda_steps(source, task.y_source, target, n_components=COMPONENTS, **settings)
    return islice(steps, JDA_ITERATIONS)


def jda_labels(task):
    """The target's predicted labels after each iteration."""
    return [labels for _, labels in jda_iterations(task)]


def baselines(tca_rows, task):
    yield "PCA", nearest_labels(pca_rows(task), task.y_source)
    first, *_, last = jda_labels(task)
    yield "TCA, as JDA's first iteration", first
    yield "JDA", last
    if len(task.X_source) + len(task.X_target) <= tca_rows:
        yield "TCA, skada's", skada_tca(task)


def print_results(results):
    """A mean over part of a suite stands apart, beside the other methods on the same tasks."""
    means = results.groupby(level=0, sort=False).agg(lambda column: column.mean(skipna=False))
    table = means.T.assign(Mean=means.mean(skipna=False)).astype(object)
    print_table(["Accuracy, %", *table], table.where(table.notna(), "").itertuples())
    for suite, tasks in results.groupby(level=0, sort=False):
        ran = tasks.dropna()
        if 0 < len(ran) < len(tasks):
            print(f"skada's TCA ran on {', '.join(ran.index.get_level_values(1))}\n")
            print_table([f"{len(ran)} of {len(tasks)} tasks", *ran], [[suite, *ran.mean()]])
    rows = [[suite, mean, PUBLISHED_JDA[suite]] for suite, mean in means["JDA"].items()]
    print_table(["JDA", "Measured", "Published"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument(
        "--tca-rows", type=int, default=np.inf, help="skip skada's TCA on tasks with more rows"
    )
    options = parser.parse_args()
    print_results(measure(partial(baselines, options.tca_rows), image_tasks(options.suites)))
