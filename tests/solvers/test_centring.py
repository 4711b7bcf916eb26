import numpy as np
import pytest

from emfs_dask.solvers.centring import explain_gap, mixture_misfit
from emfs_dask.solvers.mixtures import nearest_mixture


def clusters(seed):
    rng = np.random.default_rng(seed)
    classes = np.arange(400) % 4
    x = 3 * rng.normal(size=(4, 30))[classes] + rng.normal(size=(400, 30))
    x -= x.mean(axis=0)
    return rng, x, classes, np.stack([x[classes == c].mean(axis=0) for c in range(4)])


@pytest.mark.parametrize("seed", range(5))
def test_a_gap_from_class_shares_is_told_from_a_shift(seed):
    rng, x, classes, means = clusters(seed)
    shares = np.array([0.7, 0.2, 0.1, 0])
    found, sure = explain_gap(x, classes, shares @ means + 0.05 * rng.normal(size=30))
    np.testing.assert_allclose(found, shares, atol=0.02)
    assert sure
    assert not explain_gap(x, classes, rng.normal(size=30))[1]


@pytest.mark.parametrize("seed", range(5))
def test_the_misfit_in_the_span_of_the_classes_is_the_one_in_the_whole_space(seed):
    rng, x, classes, means = clusters(seed)
    misfit = mixture_misfit(x, classes, lambda rows: rows.mean(axis=0))
    rows = x[classes < 2] + rng.normal(size=30)
    assert misfit(rows) == pytest.approx(nearest_mixture(means, rows.mean(axis=0))[1])
    assert misfit(x[classes < 2]) < 1e-12
