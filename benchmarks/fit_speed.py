"""A default fit and predict beside JDA and skada's TCA, taking turns in one process.

JDA is the low-rank form of jda.py, which is much faster than the published n x n one. Loading the
data is not timed. Thread limits, such as OMP_NUM_THREADS, apply to the BLAS of all three, while
EMFS also runs its blocks on Dask's threads: the CPU seconds show what each used.
"""

import argparse
import sys
import time
from dataclasses import replace

import numpy as np
from accuracy import emfs, image_tasks
from baselines import jda_labels, skada_tca
from measure import print_table, timed

OURS, TCA = "EMFS, default", "TCA, skada's"
METHODS = {OURS: emfs, "JDA, low rank": lambda task: jda_labels(task)[-1], TCA: skada_tca}


def thinned(task, step):
    arrays = ("X_source", "y_source", "X_target", "y_target")
    return replace(task, **{name: getattr(task, name)[::step] for name in arrays})


def race(task, repeats, tca_repeats):
    """A table row for each method, with medians over its runs."""
    runs = {name: [] for name in METHODS}
    for repeat in range(repeats):
        for name, method in METHODS.items():
            if name == TCA and repeat >= tca_repeats:
                continue
            start = time.process_time()
            found, seconds = timed(method, task)
            cpu = time.process_time() - start
            runs[name].append([seconds, cpu, 100 * np.mean(found == task.y_target)])
            print(f"{task.name} {name}: {seconds:.2f} s", file=sys.stderr)
    ours = np.median(runs[OURS], axis=0)[0]
    for name, results in runs.items():
        seconds, cpu, accuracy = np.median(results, axis=0)
        times = [f"{value:.2f}" for value in (seconds, cpu, seconds / ours)]
        yield [task.name, name, len(results), *times, accuracy]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tasks", nargs="+", default=["USPS->MNIST", "PIE05->PIE07", "PIE07->PIE29"]
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--tca-repeats", type=int, default=1, help="TCA takes most of the time")
    parser.add_argument("--step", type=int, default=1, help="keep every STEP-th row, for a trial")
    options = parser.parse_args()
    if min(options.repeats, options.tca_repeats, options.step) < 1:
        parser.error("the counts must be at least 1")
    known = {task.name: task for task in image_tasks()}
    if unknown := set(options.tasks) - set(known):
        parser.error(f"there is no task {unknown.pop()}. Choose from {', '.join(known)}")
    tasks = [thinned(known[name], options.step) for name in options.tasks]
    for method in METHODS.values():  # the first call pays for lazy imports
        method(thinned(known["USPS->MNIST"], 10))
    print_table(
        ["Task", "Method", "Runs", "Seconds", "CPU seconds", "Seconds / EMFS's", "Accuracy, %"],
        [row for task in tasks for row in race(task, options.repeats, options.tca_repeats)],
    )
