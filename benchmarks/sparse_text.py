"""Sparse word counts in several checkouts: the time of a fit and a prediction, memory, accuracy.

git worktree add ../released 360526c
python benchmarks/sparse_text.py ../released .

The counts are generated: 4,000 source rows and 4,000 target rows, of 60 words out of 40,000.
``--real`` takes the spam set and the Amazon reviews instead.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from measure import data_folder, megabytes, peak_memory, print_table
from scipy import io, sparse

WORDS_A_ROW, N_CLASSES = 60, 4


def word_counts(n_rows, n_words, seed):
    """Zipf's law, with a tenth of the words from the class and a fifth from the domain."""
    topics = np.random.default_rng(0).integers(0, n_words // 4, (N_CLASSES, 300))
    rng, shape = np.random.default_rng(seed), (n_rows, WORDS_A_ROW)
    y, style = rng.integers(0, N_CLASSES, n_rows), rng.integers(0, n_words, 500)
    frequencies = 1 / (np.arange(n_words) + 10)
    usual = rng.choice(n_words, shape, p=frequencies / frequencies.sum())
    of_class, chance = topics[y[:, None], rng.integers(0, 300, shape)], rng.random(shape)
    words = np.select([chance < 0.1, chance > 0.8], [of_class, rng.choice(style, shape)], usual)
    cells = np.arange(n_rows).repeat(WORDS_A_ROW), words.ravel()
    return sparse.csr_matrix((np.ones(words.size, np.float32), cells), (n_rows, n_words)), y


def spam(domain, seed):
    data = np.load(data_folder() / "field" / "spam.npz")
    own = data["domain"] == domain
    return sparse.csr_matrix(data["X"][own]), data["y"][own]


def reviews(domain, seed):
    """The 400 words that the files have, among 8,000 generated ones that tell nothing."""
    data = io.loadmat(data_folder() / "amazon_reviews" / f"{domain}_400.mat")
    others = word_counts(len(data["fts"]), 8000, seed)[0]
    return sparse.hstack([sparse.csr_matrix(data["fts"]), others], "csr"), data["labels"].ravel()


REAL = {
    "spam, mail to messages": (spam, "mail", "sms"),
    "spam, messages to mail": (spam, "sms", "mail"),
    "reviews, books to kitchen": (reviews, "books", "kitchen"),
    "reviews, electronics to DVD": (reviews, "elec", "dvd"),
}


def run(task, n_rows, n_words):
    from emfs_dask import EMFSClassifier

    if task in REAL:
        read, *domains = REAL[task]
        (x, y), (target, truth) = map(read, domains, (1, 2))
    else:
        (x, y), (target, truth) = (word_counts(n_rows // 2, n_words, seed) for seed in (1, 2))
    EMFSClassifier().fit(x[::40, :20], y[::40], X_target=target[::40, :20])  # pays for the imports
    start, cpu = time.perf_counter(), time.process_time()
    accuracy = EMFSClassifier().fit(x, y, X_target=target).score(target, truth)
    return [time.perf_counter() - start, time.process_time() - cpu, peak_memory(), 100 * accuracy]


def run_in(checkout, task, options):
    sizes = ["--rows", str(options.rows), "--words", str(options.words)]
    command = [sys.executable, Path(__file__).resolve(), "--child", task, *sizes]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def compare(options):
    rows = []
    for task in REAL if options.real else [f"{options.rows:,} x {options.words:,}"]:
        runs = [run_in(checkout, task, options) for checkout in options.checkouts]
        for checkout, (seconds, cpu, peak, accuracy) in zip(options.checkouts, runs, strict=True):
            ratio = f"{runs[0][0] / seconds:.1f}x"
            rows.append([task, checkout, seconds, ratio, cpu, megabytes(peak), accuracy])
    print_table(["Task", "Checkout", "Seconds", "As fast", "CPU seconds", "Peak", "Accuracy"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkouts", nargs="*", type=Path)
    parser.add_argument("--rows", type=int, default=8000, help="half of them are the target")
    parser.add_argument("--words", type=int, default=40_000)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        warnings.simplefilter("ignore")
        print(json.dumps(run(options.child, options.rows, options.words)))
    else:
        compare(options)
