import dask.array as da
import numpy as np
import pytest

from emfs_dask import EMFSRegressor, load, save
from emfs_dask.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1200, 6))
Y = np.c_[1e4 + 100 * (X[:, 0] * X[:, 1] + X[:, 2]), 1e-3 * (X[:, 3] ** 2 - X[:, 4])]
XS, XT = X[:800], X[800:] + 3


@pytest.mark.parametrize("outputs", [0, slice(0, 1), slice(None)])
def test_nonlinear_outputs_in_any_units_under_a_shift(outputs):
    ys, yt = Y[:800, outputs], Y[800:, outputs]
    model = EMFSRegressor(max_rounds=2).fit(XS, ys, X_target=XT)
    assert model.predict(XT).shape == yt.shape
    assert model.score(XT, yt) > 0.8
    assert EMFSRegressor(max_rounds=2, adapt=False).fit(XS, ys, X_target=XT).score(XT, yt) < 0.2


def test_the_targets_outputs_are_never_read_and_dask_agrees(tmp_path):
    x, y = np.vstack([XS, XT]), np.vstack([Y[:800], np.full((400, 2), np.nan)])
    domain = np.repeat([0, -1], [800, 400])
    lazy = [da.from_array(values, chunks=170) for values in (x, y, domain)]
    model = EMFSRegressor(max_rounds=2, store=tmp_path).fit(*lazy[:2], sample_domain=lazy[2])
    expected = EMFSRegressor(max_rounds=2).fit(XS, Y[:800], X_target=XT).predict(XT)
    np.testing.assert_allclose((model.predict(XT) - expected) / Y.std(axis=0), 0, atol=1e-2)


def test_blocks_with_only_target_rows():
    x = RNG.normal(size=(40_000, 3))
    model = EMFSRegressor(max_rounds=2).fit(x[:500], x[:500, :2], X_target=x)
    assert model.score(x, x[:, :2]) > 0.8


def test_a_constant_output_and_bad_outputs():
    np.testing.assert_allclose(
        EMFSRegressor(max_rounds=2).fit(XS, np.full(800, 7.0)).predict(XT), 7
    )
    with pytest.raises(InputError, match="needs numbers"):
        EMFSRegressor(max_rounds=2).fit(XS, ["a"] * 800)
    with pytest.raises(InputError, match="Row 799"):
        EMFSRegressor(max_rounds=2).fit(XS, np.r_[np.arange(799), np.inf])


def test_a_target_mean_in_an_array_of_no_dimension_is_saved(tmp_path):
    model = EMFSRegressor(kernel="poly", max_rounds=1, target_mean=np.array(1e4))
    save(model.fit(XS, Y[:800, 0], X_target=XT), tmp_path)
    assert load(tmp_path).target_mean == 1e4
