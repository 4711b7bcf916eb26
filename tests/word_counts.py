"""Seeded word counts that are wide and sparse enough to be reduced."""

import numpy as np
from scipy import sparse

N_WORDS = 3000
TELLING = np.arange(2000, 2060).reshape(3, 20)
"""Each class's own words, which are far rarer than the commonest."""


def word_counts(n_rows, seed=0, width=N_WORDS):
    """CSR rows and their classes. Of a row's 30 words, two tell its class."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 3
    words = np.column_stack(
        [
            rng.integers(0, 500, (n_rows, 22)),
            rng.integers(500, width, (n_rows, 6)),
            TELLING[y[:, None], rng.integers(0, 20, (n_rows, 2))],
        ]
    )
    cells = np.arange(n_rows).repeat(30), words.ravel()
    return sparse.csr_array((np.ones(words.size), cells), shape=(n_rows, width)), y
