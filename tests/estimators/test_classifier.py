import numpy as np
import pytest
from samples import shifted_blobs
from sklearn.datasets import load_digits, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier

from emfs_dask import EMFSClassifier, GaussianTaylorMap, PolynomialMap, RandomFourierMap
from emfs_dask.errors import AdaptationWarning, InputError, PlanError

XS, YS, XT, YT = shifted_blobs()


def stacked(target_y, source_ids=1):
    domain = np.r_[np.broadcast_to(source_ids, len(XS)), np.full(len(XT), -2)]
    return np.vstack([XS, XT]), np.r_[YS, target_y], domain


def test_adapting_repairs_a_shift_that_the_baseline_suffers_from():
    xt = XT + 6
    assert EMFSClassifier(adapt=False).fit(XS, YS, X_target=xt).score(xt, YT) < 0.8
    assert EMFSClassifier().fit(XS, YS, X_target=xt).score(xt, YT) > 0.95


def test_the_baseline_is_exactly_the_fit_with_no_target():
    expected = EMFSClassifier().fit(XS, YS).decision_function(XT)
    x, y, domain = stacked(YT)
    for model in (
        EMFSClassifier(adapt=False).fit(XS, YS, X_target=XT),
        EMFSClassifier(adapt=False).fit(x, y, sample_domain=domain),
    ):
        np.testing.assert_array_equal(model.decision_function(XT), expected)


@pytest.mark.parametrize("make", [EMFSClassifier, EMFSClassifier.paper])
def test_the_targets_labels_change_nothing(make):
    expected = make().fit(XS, YS, X_target=XT).decision_function(XT)
    for labels in (YT, YT[::-1], np.full(len(XT), 77), np.full(len(XT), np.nan)):
        x, y, domain = stacked(labels)
        model = make().fit(x, y, sample_domain=domain)
        np.testing.assert_array_equal(model.decision_function(XT), expected)
        assert list(model.classes_) == [0, 1, 2]


def test_a_rows_prediction_does_not_depend_on_its_company():
    model = EMFSClassifier().fit(XS, YS, X_target=XT)
    alone = np.vstack([model.decision_function(row[None]) for row in XT[:9]])
    np.testing.assert_allclose(alone, model.decision_function(XT)[:9], atol=1e-12)


@pytest.mark.parametrize("n_columns", [1, 3, 200])
def test_classes_that_differ_only_in_amplitude(n_columns):
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    directions = rng.normal(size=(600, n_columns))
    x = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    x *= (np.where(y, 3, 1) * rng.uniform(0.9, 1.1, 600))[:, None]
    model = EMFSClassifier().fit(x[:400], y[:400], X_target=x[400:])
    assert model.score(x[400:], y[400:]) > 0.93


def test_columns_in_very_different_units():
    units = 10.0 ** np.array([0, -4, 3, 6, 0, -2, 1, 0])
    rng = np.random.default_rng(0)
    xs, xt = (np.c_[x * units + 50 * units, 1e9 * rng.normal(size=len(x))] for x in (XS, XT))
    model = EMFSClassifier().fit(xs, YS, X_target=xt)
    assert model.scale_ != "none"
    assert model.score(xt, YT) > 0.95


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_a_common_factor_is_harmless(factor):
    model = EMFSClassifier(scale="none").fit(XS * factor, YS, X_target=XT * factor)
    assert model.score(XT * factor, YT) > 0.95


def test_the_boundary_is_nonlinear():
    x, y = make_circles(400, noise=0.08, factor=0.5, random_state=0)
    model = EMFSClassifier().fit(x[:200], y[:200], X_target=x[200:] + 3)
    assert model.score(x[200:] + 3, y[200:]) > 0.95


def test_stated_target_shares_help_a_skewed_target():
    x, y = load_digits(return_X_y=True)
    xs, ys, xt, yt = x[:900], y[:900], x[900:], y[900:]
    xt, yt = xt[yt < 3] + 2, yt[yt < 3]
    told = EMFSClassifier(target_shares={0: 1, 1: 1, 2: 1}, max_rounds=2)
    assert set(told.fit(xs, ys, X_target=xt).predict(xt)) == {0, 1, 2}
    assert told.score(xt, yt) > 0.85


def test_each_source_is_centred_on_its_own():
    ids = np.where(np.arange(len(XS)) % 2, 4, 9)
    x, y, domain = stacked(YT, ids)
    x[domain == 9] += 30
    model = EMFSClassifier().fit(x, y, sample_domain=domain)
    assert model.sources_ == [4, 9]
    assert model.score(x, y, sample_domain=domain) > 0.95
    np.testing.assert_array_equal(model.predict(XT, np.full(len(XT), -7)), model.predict(XT))
    with pytest.raises(InputError, match=r"source 5, but the fit saw only \[4, 9\]"):
        model.predict(XT, np.full(len(XT), 5))


def test_a_fit_needs_a_source_and_the_papers_has_one_target():
    x, y, domain = stacked(YT)
    domain[-1] = -3
    with pytest.raises(InputError, match="one target"):
        EMFSClassifier.paper().fit(x, y, sample_domain=domain)
    with pytest.raises(InputError, match="labelled source rows"):
        EMFSClassifier().fit(x, y, sample_domain=np.full(len(x), -1))


@pytest.mark.parametrize(
    "kernel",
    [
        "gaussian",
        "fourier",
        PolynomialMap(3, coef0=0.5),
        RandomFourierMap(300),
        ["poly", GaussianTaylorMap(3, sigma=2), RandomFourierMap(100)],
    ],
    ids=str,
)
def test_other_kernels(kernel):
    model = EMFSClassifier(kernel=kernel, features_per_round=60).fit(XS, YS, X_target=XT)
    assert model.score(XT, YT) > 0.93
    names = model.get_feature_names_out()
    assert len(set(names)) == len(names) == model.transform(XT).shape[1]


def test_transform_gives_the_named_features_that_the_model_uses():
    model = EMFSClassifier.paper(features_per_round=10, max_rounds=3).fit(XS, YS, X_target=XT)
    features = model.transform(XT)
    unit = XT / np.linalg.norm(XT, axis=1, keepdims=True)
    full = PolynomialMap().fit(unit)
    np.testing.assert_allclose(features, full.transform(unit)[:, model.selected_], atol=1e-9)
    assert list(model.get_feature_names_out()) == [*full.get_feature_names_out()[model.selected_]]
    np.testing.assert_allclose(features @ model.coef_.T, model.decision_function(XT), atol=1e-9)
    assert model.coef_.any(axis=0).all()
    assert len(model.selected_) == model.history_[-1]["n_active"]


def test_selected_features_serve_a_nearest_neighbour():
    model = EMFSClassifier()
    source = model.fit_transform(XS, YS, X_target=XT + 6)
    assert KNeighborsClassifier(1).fit(source, YS).score(model.transform(XT + 6), YT) > 0.9


@pytest.mark.parametrize("adapt", [False, True])
def test_probabilities_are_calibrated_on_fresh_rows(adapt):
    x, y, _, _ = shifted_blobs(4500, 1, n_columns=30, n_classes=4, noise=7)
    model = EMFSClassifier(adapt=adapt).fit(x[:1000], y[:1000], X_target=x[1000:1500])
    p, y = model.predict_proba(x[1500:]), y[1500:]
    assert 0.5 < (p.argmax(axis=1) == y).mean() < 0.9
    # The calibration rows helped to select the features, which leaves some overconfidence.
    assert -0.03 < p.max(axis=1).mean() - (p.argmax(axis=1) == y).mean() < 0.07
    for power in (0.5, 2):
        assert log_loss(y, p) < log_loss(y, p**power / (p**power).sum(axis=1, keepdims=True))


def test_a_solver_that_does_not_converge_warns():
    xs, ys, _, _ = shifted_blobs(60, 1, n_columns=10, noise=4)
    with pytest.warns(ConvergenceWarning, match="larger regularization"):
        EMFSClassifier.paper(regularization=1e-12).fit(xs + 20, ys)


def test_a_collapsed_model_warns():
    with pytest.warns(AdaptationWarning, match="collapsed"):
        model = EMFSClassifier().fit(np.ones_like(XS), YS, X_target=np.ones_like(XT))
    assert np.isfinite(model.predict_proba(XT)).all()


def test_an_impossible_job_is_refused_with_its_size_before_any_row_is_read():
    x = np.full((100, 4096), np.nan, dtype=np.float32)
    with pytest.raises(PlanError, match=r"11,7\d\d,\d\d\d,\d\d\d,\d\d\d mapped features.*degree"):
        EMFSClassifier(degree=4, basis="input").fit(x, np.arange(100) % 2)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"kernel": "rbf"}, "kernel must be one of"),
        ({"kernel": []}, "empty"),
        ({"degree": 0}, "degree must be a whole number"),
        ({"degree": 2.5}, "not 2.5"),
        ({"basis": None}, "basis must be one of"),
        ({"regularization": -1}, "positive"),
        ({"regularization": "high"}, "'auto' or a positive"),
        ({"max_store": "lots"}, "size such as"),
        ({"store": 3}, "path or a URL"),
        ({"random_state": "x"}, "random_state"),
        ({"target_shares": [1, 1]}, "a share for each"),
        ({"target_shares": {7: 1}}, r"names \[7\]"),
        ({"target_shares": [1, -1, 1]}, "not -1"),
        ({"target_shares": [0, 0, 0]}, "all zero"),
    ],
)
def test_bad_settings_are_named(setting, message):
    with pytest.raises(InputError, match=message):
        EMFSClassifier(**setting).fit(XS, YS, X_target=XT)
