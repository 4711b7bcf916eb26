"""``correct``: a domain's rows in the source's units, in the container that they came in."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from lab_data import assay, other_lab, rmse, spectra, with_codes
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier

from emfs_dask import EMFSClassifier, EMFSRegressor, load, load_predictor, save
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.model.correction import Correction

QUICK = {"kernel": "poly", "max_rounds": 2}
X, Y = assay(600, 0)
TRUE, TRUTH = assay(400, 1)


@pytest.fixture(scope="module")
def model():
    target = with_codes(other_lab(TRUE))
    return EMFSClassifier(**QUICK).fit(with_codes(X), Y, X_target={"b": target})


@pytest.fixture
def target():
    rows = with_codes(other_lab(TRUE)).assign(sample=[f"s{i}" for i in range(400)])
    return rows.iloc[::-1, ::-1].set_axis(range(1000, 1400))


def test_shifted_columns_come_back_and_all_else_is_untouched(model, target):
    given = target.copy()
    found = model.correct(target)
    pd.testing.assert_frame_equal(target, given)
    pd.testing.assert_frame_equal(found.drop(columns=["a", "b"]), given.drop(columns=["a", "b"]))
    assert list(found) == list(given)
    assert rmse(found[["a", "b"]][::-1], TRUE[["a", "b"]]) < 0.2
    forest = RandomForestClassifier(30, random_state=0).fit(X, Y)
    assert (
        forest.score(given[list(X)][::-1], TRUTH)
        < 0.7
        < 0.95
        < forest.score(found[list(X)][::-1], TRUTH)
    )


def test_other_class_priors_are_no_batch_effect():
    rows, _ = assay(400, 2, priors=(8, 1, 1))
    model = EMFSClassifier(**QUICK).fit(X, Y, X_target=rows)
    assert abs(rows["a"].mean() - X["a"].mean()) > 1
    pd.testing.assert_frame_equal(model.correct(rows), rows)
    shifted = rows.assign(e=rows["e"] + 6)
    found = model.adapt_to(shifted, name="b").correct(shifted)
    pd.testing.assert_frame_equal(found.drop(columns="e"), rows.drop(columns="e"))
    assert rmse(found["e"], rows["e"]) < 0.2


def test_a_bent_scale_is_straightened_and_a_count_stays_positive():
    source, rows = (np.exp(own / 2) for own in (X, TRUE))
    bent = rows.assign(a=rows["a"] ** 2 / 100)
    found = EMFSClassifier(**QUICK).fit(source, Y, X_target=bent).correct
    line = np.polyval(np.polyfit(bent["a"], rows["a"], 1), bent["a"])
    assert np.median(np.abs(found(bent)["a"] - rows["a"])) < np.median(np.abs(line - rows["a"])) / 3
    assert found(bent.assign(a=-1e4))["a"].eq(0).all()


def test_every_door_and_container_gives_the_same_rows(model, target, tmp_path):
    wanted = model.correct(target)
    save(model, tmp_path / "m")
    for door in (load(tmp_path / "m"), load_predictor(tmp_path / "m")):
        pd.testing.assert_frame_equal(door.correct(target, "b"), wanted)
        polar = door.correct(pl.DataFrame(target.to_dict("list")))
        assert polar.to_dict(as_series=False) == wanted.to_dict("list")
    pd.testing.assert_frame_equal(model.correct(target[7:8]), wanted[7:8])
    for ids in ("b", np.full(400, "b")):
        lazy = model.correct(dd.from_pandas(target, npartitions=3), ids)
        assert isinstance(lazy, dd.DataFrame)
        pd.testing.assert_frame_equal(lazy.compute(), wanted, check_dtype=False)
    cells = target[list(model.feature_names_in_)].to_numpy()
    assert (
        model.correct(cells).tolist() == wanted[list(model.feature_names_in_)].to_numpy().tolist()
    )


def test_a_frames_types_nulls_and_repeated_further_names_stay(model, target):
    narrow = target.astype({"a": "f4", "b": "f4"})
    twice = pd.concat([narrow, narrow["sample"]], axis=1)
    assert model.correct(twice).dtypes.equals(twice.dtypes)
    polar = pl.DataFrame(target.to_dict("list")).cast({"a": pl.Float32, "b": pl.Float32})
    polar[3, "a"] = None
    found = model.correct(polar)
    assert (found.schema, found["a"].is_null().arg_true().to_list()) == (polar.schema, [3])


def test_a_target_without_rows_says_that_it_corrects_none():
    shares = {"case": 0.5, "control": 0.3, "other": 0.2}
    model = EMFSClassifier(**QUICK, target_shares=shares).fit(X[:100], Y[:100])
    with pytest.warns(AdaptationWarning, match="not corrected"):
        model.correct(other_lab(TRUE))


def test_arrays_keep_their_kind_their_digits_and_their_gaps():
    source, rows = X.to_numpy() + 1e8, other_lab(TRUE).to_numpy() + 1e8
    model = EMFSClassifier(**QUICK).fit(source, Y, X_target=rows)
    found = model.correct(rows)
    assert rmse(found, TRUE + 1e8) < 0.15
    lazy = model.correct(da.from_array(rows, (150, 4)))
    assert isinstance(lazy, da.Array)
    np.testing.assert_array_equal(lazy.compute(), found)
    np.testing.assert_array_equal(model.correct(sparse.csc_array(rows)).toarray(), found)
    assert model.correct(rows.astype("f4")).dtype == "f4"
    rows[3, 0] = found[3, 0] = np.nan
    np.testing.assert_array_equal(model.correct(rows), found)


def test_sources_lose_their_batch_effect_and_keep_their_classes():
    rows, labels = assay(600, 2, priors=(6, 3, 1))
    both, ids = pd.concat([X, other_lab(rows)], ignore_index=True), np.repeat(["a", "b"], 600)
    y = np.r_[Y, labels]
    found = EMFSClassifier(**QUICK).fit(both, y, sample_domain=ids).correct(both, ids)
    pd.testing.assert_frame_equal(found[list("ef")], both[list("ef")])
    means = found.groupby([ids, y]).mean()
    assert (means.loc["a"] - means.loc["b"]).abs().max(axis=None) < 0.5
    spreads = found.groupby([ids, y])["a"].std()
    assert (spreads["a"] / spreads["b"]).between(0.75, 1.33).all()


def test_a_regression_removes_an_instruments_offset_and_keeps_a_real_change():
    x, y = spectra(150, 0)
    rows, truth = spectra(150, 1, other=True)[0], spectra(150, 1)[0]
    model = EMFSRegressor(**QUICK).fit(x, y, X_target=rows)
    assert rmse(model.correct(rows), truth) < rmse(rows, truth) / 8
    amount = np.random.default_rng(0).gamma(2, size=1500)
    table = np.column_stack([amount, 2 * amount]) + np.random.default_rng(1).normal(
        0, 0.1, (1500, 2)
    )
    heavy = table[500:][amount[500:] > 1.5]
    model = EMFSRegressor(**QUICK).fit(table[:500], amount[:500], X_target=heavy)
    with pytest.warns(AdaptationWarning, match="real change"):
        np.testing.assert_array_equal(model.correct(heavy), heavy)


def test_rows_of_no_known_domain_are_refused(model, target):
    with pytest.raises(InputError, match="knows 'b', 0"):
        model.correct(target, "c")
    pd.testing.assert_frame_equal(model.correct(target, 0), target)


@pytest.mark.parametrize("seed", range(5))
def test_a_correction_keeps_the_order_of_a_columns_values(seed):
    rng = np.random.default_rng(seed)
    knots = np.sort(rng.normal(size=(2, 8, 1)), axis=1)
    x = np.sort(np.r_[rng.normal(0, 3, 50), knots[0, :, 0]])[:, None]
    found = Correction([0], knots)(x)
    assert (np.diff(found[:, 0]) > 0).all()
    np.testing.assert_allclose(found[np.isin(x, knots[0])], knots[1, :, 0])
