"""The fit holds back where adapting would do harm, and says so."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_svmlight_file

from emfs_dask import EMFSClassifier

X, Y = load_digits(return_X_y=True)
XS, YS, XT, YT = X[::2], Y[::2], X[1::2], Y[1::2]


def fit(xs, ys, xt, **settings):
    return EMFSClassifier(max_rounds=3, **settings).fit(xs, ys, X_target=xt)


@pytest.mark.parametrize("shift", [1, 5, 50])
def test_a_pure_shift_is_removed_in_full(shift):
    xt = XT + shift * np.random.default_rng(0).normal(size=64)
    model = fit(XS, YS, xt)
    assert model.held_back_ is None
    assert model.score(xt, YT) > 0.9


@pytest.mark.parametrize("shift", [0, 1.5])
@pytest.mark.parametrize("n_classes", [2, 5])
def test_missing_classes_do_no_harm(n_classes, shift):
    keep = n_classes > YT
    xt, yt = XT[keep] + shift * np.random.default_rng(0).normal(size=64), YT[keep]
    model, baseline = fit(XS, YS, xt), fit(XS, YS, None).score(xt, yt)
    assert model.score(xt, yt) > baseline - 0.02
    assert baseline > 0.9


def overlapping(source_share, target_share):
    """Two classes in so many noisy columns that a row's neighbours say little about it."""
    rng = np.random.default_rng(0)
    direction, shift = rng.normal(size=(2, 200)) * [[0.07], [0.15]]
    ys, yt = rng.random(2000) < source_share, rng.random(1000) < target_share
    xs, xt = (rng.normal(size=(len(y), 200)) + np.outer(2 * y - 1, direction) for y in (ys, yt))
    return xs, ys, xt + shift, yt


def test_uneven_shares_that_both_domains_have_are_kept():
    xs, ys, xt, yt = overlapping(0.2, 0.2)
    assert fit(xs, ys, xt).score(xt, yt) > fit(xs, ys, None).score(xt, yt) - 0.02


def test_stated_shares_count_however_noisy_the_neighbours_are():
    xs, ys, xt, yt = overlapping(0.5, 0.1)
    assert fit(xs, ys, xt, target_shares=[9, 1]).score(xt, yt) > 0.88


def test_a_skew_does_no_harm_where_the_classes_form_no_clusters():
    xs, ys, xt, yt = overlapping(0.5, 0.1)
    model = fit(xs, ys, xt)
    assert model.score(xt, yt) > fit(xs, ys, None).score(xt, yt) - 0.05


def test_a_gas_batch_with_other_shares_and_a_drift(data_dir):
    (xs, ys), (xt, yt) = (
        load_svmlight_file(data_dir / "gas_drift" / f"batch{batch}.dat.gz") for batch in (1, 4)
    )
    model = EMFSClassifier().fit(xs, ys, X_target=xt)
    assert model.score(xt, yt) > EMFSClassifier().fit(xs, ys).score(xt, yt)


@pytest.mark.filterwarnings("ignore:The ways of adapting disagree")
def test_stated_shares_let_self_training_move_a_whole_cluster(data_dir):
    """From one bearing sensor to the other. Runs that must mend as much as usual leave 80%."""
    data = np.load(data_dir / "field" / "bearings.npz")
    (xs, ys), (xt, yt) = (
        (data["X"][own].astype(np.float32), data["y"][own])
        for own in (data["domain"] == "FE_2hp", data["domain"] == "DE_1hp")
    )
    model = EMFSClassifier(target_shares=[1] * 9).fit(xs, ys, X_target=xt)
    assert model.score(xt, yt) > 0.86


def test_the_fit_says_how_far_the_shares_differ():
    xs, ys, xt, _ = overlapping(0.5, 0.1)
    assert 20 <= int(fit(xs, ys, xt).held_back_.split("about ")[1].split("%")[0]) <= 45


def test_a_few_target_rows_are_not_self_trained_on():
    assert "needs 30 target rows" in fit(XS, YS, XT[:29] + 9).held_back_


def test_the_baseline_ignores_stated_shares():
    told = fit(XS, YS, XT, adapt=False, target_shares={3: 1})
    np.testing.assert_array_equal(told.predict(XT), fit(XS, YS, None).predict(XT))


def test_a_target_stated_to_have_one_class_gets_it_with_no_warning():
    assert set(fit(XS, YS, XT[YT == 3], target_shares={3: 1}).predict(XT)) == {3}
