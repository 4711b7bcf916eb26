"""The benchmarks' JDA against the formulation with n x n matrices."""

import runpy
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist

jda_steps = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "jda.py"))["jda_steps"]


def dense_step(x, labels, guessed, n_components, penalty):
    """Samples are columns, as in the paper. ``x`` is the data or its kernel matrix."""
    n, n_source = x.shape[1], len(labels)
    is_source = np.arange(n) < n_source
    e = np.where(is_source, 1 / n_source, -1 / (n - n_source))
    mmd = len(set(labels)) * np.outer(e, e)
    for c in set(guessed):
        e = np.zeros(n)
        e[np.flatnonzero(labels == c)] = 1 / np.sum(labels == c)
        e[n_source + np.flatnonzero(guessed == c)] = -1 / np.sum(guessed == c)
        mmd += np.outer(e, e)
    mmd /= np.linalg.norm(mmd, "fro")
    centring = np.eye(n) - 1 / n
    values, vectors = linalg.eig(x @ mmd @ x.T + penalty * np.eye(len(x)), x @ centring @ x.T)
    axes = vectors[:, np.argsort(np.abs(values))[:n_components]].real
    z = (axes / np.linalg.norm(axes, axis=0)).T @ x
    z = (z / np.linalg.norm(z, axis=0)).T
    return z, labels[cdist(z[n_source:], z[:n_source]).argmin(axis=1)]


@pytest.mark.parametrize("kernel", [False, True])
@pytest.mark.parametrize("n_columns", [12, 90])
@pytest.mark.parametrize("seed", range(3))
def test_every_iteration_matches_the_dense_formulation(kernel, n_columns, seed):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(10, n_columns))
    labels = rng.choice([0, 5, 9], 40)
    source = centres[labels] + rng.normal(size=(40, n_columns))
    target = centres[rng.choice([0, 5, 9], 30)] + rng.normal(0.7, size=(30, n_columns))
    x = np.vstack([source, target])
    steps = jda_steps(source, labels, target, n_components=4, penalty=0.5, kernel=kernel)

    guessed = []
    for z, found in islice(steps, 4):
        expected, guessed = dense_step(x @ x.T if kernel else x.T, labels, guessed, 4, 0.5)
        np.testing.assert_allclose(z @ z.T, expected @ expected.T, atol=1e-6)
        np.testing.assert_array_equal(found, guessed)
