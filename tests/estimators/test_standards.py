"""Transfer standards: paired samples take the place of assuming a batch's mean."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from lab_data import assay, other_lab, rmse, spectra, with_codes
from sklearn.linear_model import LinearRegression

from emfs_dask import EMFSClassifier, EMFSRegressor, export, load, load_predictor, save
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.solvers import standards as solver

QUICK = {"kernel": "poly", "max_rounds": 2}
X, Y = spectra(150, 0)
PAIR = spectra(10, 5)[0], spectra(10, 5, other=True)[0]
LOT, TRUTH = spectra(60, 1, mean=7, other=True)
HANDHELD = np.arange(905, 1050, 12)


@pytest.fixture(scope="module")
def model():
    return EMFSRegressor(max_rounds=2).fit(X, Y)


def handheld(n_rows, seed, mean=5):
    rows = spectra(n_rows, seed, mean, HANDHELD, other=True)[0]
    return 100 * rows.add_prefix("band_")


def test_an_off_specification_lot_keeps_its_mean(model):
    assumed, told = model.adapt_to(LOT), model.adapt_to(LOT, standards=PAIR)
    assert rmse(assumed.predict(LOT), TRUTH) > 1
    assert rmse(told.predict(LOT), TRUTH) < 0.1
    assert told.held_back_ is None
    assert rmse(told.correct(LOT), spectra(60, 1, mean=7)[0]) < 0.05
    at_once = EMFSRegressor(max_rounds=2).fit(X, Y, X_target=LOT, standards=PAIR)
    np.testing.assert_allclose(at_once.predict(LOT), told.predict(LOT), atol=1e-4)
    np.testing.assert_array_equal(told.predict(X, 0), model.predict(X))


def test_one_pair_serves_several_lots_and_lasts_through_answers(model):
    low, truth = spectra(60, 2, mean=3, other=True)
    rows, lots = pd.concat([LOT, low]), np.repeat(["high", "low"], 60)
    told = model.adapt_to(da.from_array(rows.to_numpy(), 50), target_domain=lots, standards=PAIR)
    assert rmse(told.predict(rows, lots), np.r_[TRUTH, truth]) < 0.1
    again = told.adapt_to(low, {row: truth[row] for row in range(5)}, "low")
    assert rmse(again.predict(low), truth) < 0.1
    assert again.check(low, truth).n_labelled == 55
    one = model.adapt_to({"high": LOT, "low": low}, standards={"low": PAIR})
    assert rmse(one.predict(low, "low"), truth) < 0.1 < 1 < rmse(one.predict(LOT, "high"), TRUTH)


def test_a_batch_of_one_class_stays_that_class():
    x, y = assay(600, 0)
    cases, ours = (
        with_codes(other_lab(assay(100, 1, priors=(1, 0, 0))[0])),
        with_codes(assay(8, 2)[0]),
    )
    told = EMFSClassifier(**QUICK, missing="mean")
    told.fit(with_codes(x), y, X_target=cases, standards=(ours, other_lab(ours)))
    assert np.mean(told.predict(cases) == "case") > 0.95
    gappy = cases.assign(c=np.where(np.arange(100) % 2, np.nan, cases["c"]))
    found = told.correct(gappy)
    assert found["c"].isna().equals(gappy["c"].isna())
    assert found["smoker"].equals(cases["smoker"])
    np.testing.assert_allclose(found["a"], (cases["a"] - 5) / 2)


def test_a_turned_sensor_is_turned_back():
    x, y = assay(600, 0)
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
    (rows, truth), ours = assay(300, 1), assay(20, 2)[0].to_numpy()
    rows = rows.to_numpy()
    model = EMFSClassifier(**QUICK).fit(
        x.to_numpy(), y, X_target=rows @ turn, standards=(ours, ours @ turn)
    )
    assert model.score(rows @ turn, truth) > 0.95
    assert rmse(model.correct(rows @ turn), rows) < 1e-3


def test_wholly_other_columns_are_bridged_at_every_door(model, tmp_path):
    rows, known = handheld(60, 1, mean=7), {"sugar": spectra(10, 5)[1], "id": range(10)}
    told = model.adapt_to(LOT, name="bench", standards=PAIR)
    pair = PAIR[0].assign(**known), handheld(10, 5).assign(**known)  # neither is a measurement
    told = told.adapt_to(rows, name="handheld", standards=pair)
    wanted = told.predict(rows)
    assert rmse(wanted, TRUTH) < 0.1
    found = told.correct(rows.assign(sample=range(60)))
    assert list(found) == [*X, "sample"]
    assert rmse(found[list(X)], spectra(60, 1, mean=7)[0]) < 0.05
    assert told.check(rows, TRUTH).error < 0.1
    save(told, tmp_path / "m")
    for door in (load(tmp_path / "m"), load_predictor(tmp_path / "m")):
        np.testing.assert_allclose(door.predict(rows.iloc[:, ::-1]), wanted)
        np.testing.assert_allclose(door.predict(rows.to_numpy(), "handheld"), wanted)
        with pytest.raises(InputError, match="lacks 80 of the source's columns"):
            door.predict(rows, "bench")
    np.testing.assert_allclose(told.predict(da.from_array(rows.to_numpy(), 25)).compute(), wanted)
    with pytest.raises(InputError, match=r"NaN at row 0 .*'band_905'"):
        told.predict(rows.assign(band_905=np.nan))
    with pytest.raises(InputError, match="that its standards have: 'band_905'"):
        told.predict(rows.iloc[:, 1:])
    runtime = pytest.importorskip("onnxruntime")
    for name, own in {"handheld": rows, "bench": LOT}.items():
        assert export(told, tmp_path / "m.onnx", target=name)["columns"] == list(own)
        (served,) = runtime.InferenceSession(tmp_path / "m.onnx").run(
            None, {"input": own.to_numpy()}
        )
        np.testing.assert_allclose(served, told.predict(own, name), atol=1e-7)


def test_standards_of_one_of_several_sources():
    second, labels = spectra(150, 3)
    both, ids = pd.concat([X, second + 3]), np.repeat(["a", "b"], 150)
    model = EMFSRegressor(max_rounds=2).fit(both, np.r_[Y, labels], sample_domain=ids)
    for ours in (PAIR[0], PAIR[0] + 3):
        assert rmse(model.adapt_to(LOT, standards=(ours, PAIR[1])).predict(LOT), TRUTH) < 0.15


def test_mispaired_standards_are_noticed(model):
    with pytest.warns(AdaptationWarning, match="paired rightly"):
        model.adapt_to(LOT, standards=(PAIR[0], PAIR[1].to_numpy()[::-1]))
    with pytest.warns(AdaptationWarning, match="source's come first"):
        model.adapt_to(LOT, standards=PAIR[::-1])


@pytest.mark.parametrize("noise", [0, 0.003])
def test_replicates_of_one_sample_give_its_offsets(model, noise):
    errors = noise * np.random.default_rng(0).normal(size=(2, 6, 80))
    ours, theirs = (own.iloc[[0] * 6] for own in PAIR)
    ours, theirs = ours + errors[0], theirs + 5 * errors[1]
    found = model.adapt_to(LOT, standards=(ours, theirs)).correct(LOT)
    np.testing.assert_allclose(found, LOT + (ours - theirs).mean(), atol=1e-9)
    with pytest.raises(InputError, match=r"at least 3 samples|nearly alike"):
        model.adapt_to(LOT.add_prefix("w"), standards=(ours, theirs.add_prefix("w")))


def test_a_flag_stays_while_other_columns_are_unmixed():
    rng = np.random.default_rng(0)
    ours = np.c_[rng.normal(size=(20, 3)), rng.integers(2, size=20)]
    theirs = np.c_[ours[:, [1, 2, 0]] + rng.normal(0, 0.05, (20, 3)), ours[:, 3]]
    found = solver.between_same_columns(ours, theirs, solver.Variation.of(ours))(theirs)
    assert rmse(found, ours) < 0.1
    np.testing.assert_array_equal(found[:, 3], ours[:, 3])


@pytest.mark.parametrize(
    ("standards", "message"),
    [
        (PAIR[0], "a pair of tables"),
        ((PAIR[0], PAIR[1][:9]), "10 rows on the source and 9"),
        ((PAIR[0], PAIR[1][::-1]), "same index in different orders"),
        ((PAIR[0], PAIR[1].mask(np.eye(10, 80, dtype=bool))), "Standard 1 has no value in .*'900'"),
        ((PAIR[0], handheld(10, 5)), "has the source's columns"),
        ({"other": PAIR}, "standards names"),
    ],
)
def test_bad_standards_are_named(model, standards, message):
    with pytest.raises(InputError, match=message):
        model.adapt_to(LOT, standards=standards)


@pytest.mark.parametrize("seed", range(4))
def test_the_filter_is_wieners_and_a_bridge_is_least_squares(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    source, noise = rng.normal(size=(40, 6)) @ rng.normal(size=(6, 6)), rng.normal(size=(4, 6))
    monkeypatch.setattr(solver, "_SHARED_NOISE", 1e-12)
    variation = solver.Variation.of(source)
    left, right = solver._wiener(variation, noise)
    ours, theirs = np.corrcoef(source.T), noise.T @ noise / 3
    floor = solver._FLOOR * np.trace(theirs) / 6 * np.eye(6)
    np.testing.assert_allclose(
        left @ right, np.linalg.solve(ours + floor + theirs, theirs), atol=1e-8
    )
    other = rng.normal(size=(40, 3))
    found = solver.between_other_columns(source, other, variation)(other)
    np.testing.assert_allclose(
        found, LinearRegression().fit(other, source).predict(other), atol=1e-5
    )
