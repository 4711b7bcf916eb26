import numpy as np
import pytest
from samples import shifted_blobs

from emfs_dask import EMFSClassifier, load, save


def counts(n_rows, seed, n_columns=150):
    """Rare words, some of which mark the class, and each of which comes in bursts."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 2
    rates = 0.08 * np.where(np.arange(n_columns) < 40, 1.0 + y[:, None], 1.0)
    return (rng.random(rates.shape) < rates) * np.ceil(rng.lognormal(0, 1.5, rates.shape)), y


(XS, YS), (XT, YT) = counts(800, 0), counts(800, 1)


def fit(xs=XS, xt=XT, **settings):
    return EMFSClassifier(kernel="poly", max_rounds=2, **settings).fit(xs, YS, X_target=xt)


def test_wide_counts_are_clipped_and_gain_by_it(tmp_path):
    model = fit()
    assert model.scale_ == "clipped"
    assert model.score(XT, YT) > fit(scale="range").score(XT, YT) + 0.02
    save(model, tmp_path)
    np.testing.assert_array_equal(load(tmp_path).predict(XT), model.predict(XT))


def test_few_columns_and_few_heavy_tails_are_clipped_only_if_asked():
    assert fit(XS[:, :50], XT[:, :50]).scale_ == "range"
    assert fit(XS[:, :50], XT[:, :50], scale="clipped").scale_ == "clipped"
    light = np.random.default_rng(0).normal(size=(800, 160))
    assert fit(np.c_[XS, light], np.c_[XT, light[::-1]]).scale_ == "range"


def test_clipping_does_not_depend_on_the_units():
    units = 10.0 ** np.random.default_rng(0).integers(-6, 7, XS.shape[1])
    stretched = fit((XS - 3) * units, (XT - 3) * units)
    assert np.mean(stretched.predict((XT - 3) * units) == fit().predict(XT)) > 0.98


@pytest.mark.parametrize("scale", ["auto", "clipped"])
def test_a_small_target_far_away_is_not_taken_for_a_tail(scale):
    rng = np.random.default_rng(0)
    xs, xt = rng.normal(size=(2, 800, 150)) + YS[:, None]
    xt = xt[:40] + 30
    assert fit(xs, xt, scale=scale).score(xt, YS[:40]) > 0.95


def test_a_target_of_under_one_percent_of_the_rows_is_not_taken_for_outliers():
    xs, ys, xt, yt = shifted_blobs(6000, 45)
    assert EMFSClassifier().fit(xs, ys, X_target=xt + 200).score(xt + 200, yt) > 0.9


@pytest.mark.parametrize("scale", ["none", "standard", "clipped"])
def test_a_large_constant_column_is_harmless(scale):
    xs, ys, xt, yt = shifted_blobs()
    xs, xt = (np.c_[x, np.full(len(x), 1.7e12)] for x in (xs, xt))
    assert EMFSClassifier(scale=scale).fit(xs, ys, X_target=xt).score(xt, yt) > 0.9
