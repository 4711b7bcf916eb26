"""Small seeded domain-shift problems."""

import numpy as np


def shifted_blobs(n_source=150, n_target=120, n_columns=8, n_classes=3, seed=0, noise=1.0):
    """Gaussian classes; the target is stretched and moved. Returns xs, ys, xt, yt."""
    rng = np.random.default_rng(seed)
    centres = 2 * rng.normal(size=(n_classes, n_columns))

    def draw(n_rows):
        y = rng.permutation(np.arange(n_rows) % n_classes)
        return centres[y] + noise * rng.normal(size=(n_rows, n_columns)), y

    (xs, ys), (xt, yt) = draw(n_source), draw(n_target)
    xt = xt * rng.uniform(0.8, 1.25, n_columns) + 2 * rng.normal(size=n_columns)
    return xs, ys, xt, yt


def assert_same_model(first, second, x, atol=2e-3):
    """The same features were selected, and they give the same scores up to rounding."""
    np.testing.assert_array_equal(np.sort(first.selected_), np.sort(second.selected_))
    np.testing.assert_allclose(first.decision_function(x), second.decision_function(x), atol=atol)


def expected_failures(estimator):
    """Weights are relative here, and samples are drawn by row, as in scikit-learn's forests."""
    kinds = ("dense", "sparse")
    reason = "A weight of 2 is close to a repeated row, but not the same to seven digits."
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}
