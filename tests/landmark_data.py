"""Small seeded problems with several sources, and the landmark problem for cvxpy."""

import numpy as np
import pytest


def sources(n_sources=4, n_rows=240, n_classes=3, n_columns=6, noise=1.0, shift=0.5, seed=0):
    """Gaussian classes that each source moves a little. Returns float32 x, y and the source."""
    rng = np.random.default_rng(seed)
    centres = 2 * rng.normal(size=(n_classes, n_columns))
    source = np.repeat(np.arange(n_sources), n_rows)
    y = np.concatenate([rng.permutation(np.arange(n_rows) % n_classes) for _ in range(n_sources)])
    x = centres[y] + noise * rng.normal(size=(len(y), n_columns))
    x += shift * rng.normal(size=(n_sources, n_columns))[source]
    return x.astype(np.float32), y, source


def solve_qp(features, y, aim, cap, smoothing=0.0):
    """The weights whose mean is nearest ``aim``, and the squared distance that they leave."""
    cp = pytest.importorskip("cvxpy")
    weights = cp.Variable(len(y))
    distance = cp.sum_squares(features.T.astype(float) @ weights - aim)
    shares = [cp.sum(weights[y == c]) == np.mean(y == c) for c in np.unique(y)]
    penalty = smoothing * cp.sum(cp.multiply(1 / cap, weights**2)) if smoothing else 0
    scale = 1 / np.sum((features.mean(axis=0) - aim) ** 2)
    problem = cp.Problem(
        cp.Minimize(scale * (distance + penalty)), [weights >= 0, weights <= cap, *shares]
    )
    problem.solve(solver=cp.CLARABEL)
    return weights.value, distance.value


def assert_same_fit(first, second, x):
    """Up to rounding, which may move a few rows across a threshold."""
    landmarks, others = np.asarray(first.landmarks_), np.asarray(second.landmarks_)
    assert (landmarks != others).mean() < 0.005
    assert (np.asarray(first.suspects_) != np.asarray(second.suspects_)).mean() < 0.005
    differences = np.abs(first.decision_function(x) - second.decision_function(x))
    assert np.quantile(differences, 0.99) < 0.02
