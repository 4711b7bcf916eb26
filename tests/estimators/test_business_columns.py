"""Many-valued categories, dates, gaps as a signal, and outputs that are never negative."""

from dataclasses import replace
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from lab_data import assay, other_lab
from orders import orders

from emfs_dask import EMFSClassifier, EMFSRegressor, LandmarkClassifier, load, save
from emfs_dask.engine.runner import Runner
from emfs_dask.errors import InputError
from emfs_dask.estimators.effects import with_effects
from emfs_dask.estimators.inputs import gather_inputs
from emfs_dask.estimators.tables import make_table
from emfs_dask.table.block import Block

QUICK = {"max_rounds": 1, "features_per_round": 100}
CLASSIFIER = partial(EMFSClassifier, **QUICK)
pytestmark = pytest.mark.filterwarnings("ignore::emfs_dask.errors.AdaptationWarning")


def shops(n_rows, seed, n_shops=300):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(n_shops, size=n_rows)
    names = [f"s{number}" for number in numbers]
    return pd.DataFrame({"shop": names, "size": rng.normal(size=n_rows)}), numbers


def loaded_effects(x, y, block_rows=500, **more):
    """Each row's effect, as a fit's passes see it."""
    table = make_table(gather_inputs(x, y, **more), classify=True)
    table = with_effects(Runner(None), replace(table, block_rows=block_rows))
    rows = Runner(None).reduce("Reading", table, lambda block: block, Block.join)
    return rows.x[:, table.schema.effect_columns[0]]


@pytest.mark.parametrize("make", [CLASSIFIER, partial(LandmarkClassifier, n_components=128)])
@pytest.mark.parametrize("columns", [["shop", "size"], ["shop"]])
def test_three_hundred_shops_that_decide_the_label_are_learnt(make, columns):
    (x, y), (xt, yt) = shops(3000, 0), shops(500, 1)
    model = make().fit(x[columns], y % 2)
    assert model.score(xt[columns], yt % 2) > 0.99


def test_many_classes_take_a_bounded_width():
    (x, y), (xt, yt) = shops(3000, 0), shops(500, 1)
    model = CLASSIFIER().fit(x, y % 25)
    assert model.model_.schema.n_encoded == 11
    assert model.score(xt, yt % 25) > 0.95


def test_shops_carry_a_regression_and_a_new_one_gets_the_middle(tmp_path):
    (x, y), (xt, yt) = shops(3000, 0), shops(500, 1)
    lazy = dd.from_pandas(x, npartitions=4)
    save(EMFSRegressor(**QUICK).fit(lazy, 1e6 + y % 11), tmp_path)
    assert load(tmp_path).score(xt, 1e6 + yt % 11) > 0.97
    assert load(tmp_path).predict(xt[:1].assign(shop="new")) == pytest.approx(1e6 + 5, abs=0.5)


def test_a_target_of_other_shops_is_not_centred():
    (x, y), (xt, yt) = shops(3000, 0), shops(1500, 1)
    own = yt % 11 > 7
    model = EMFSRegressor(**QUICK).fit(x, y % 11, X_target=xt[own])
    assert model.predict(xt[own]).mean() == pytest.approx(9, abs=0.3)


@pytest.mark.parametrize("columns", [["shop", "size"], ["shop"]])
def test_a_rows_own_label_does_not_reach_its_effect(columns):
    x, y = shops(1000, 0, n_shops=100)
    before = loaded_effects(x[columns], y % 2)
    after = loaded_effects(x[columns], np.where(np.arange(1000) == 7, 1 - y % 2, y % 2))
    assert after[7] == before[7]
    assert (after != before).any()
    np.testing.assert_allclose(loaded_effects(x[columns], y % 2, 77), before, atol=1e-6)


def test_no_label_reaches_the_effect_of_a_copy_or_of_its_group():
    x, y = shops(1000, 0, n_shops=50)
    y, twice = y % 2, pd.concat([x, x])
    changed = np.where(np.arange(1000) == 7, 1 - y, y)
    before, after = (loaded_effects(twice, np.r_[own, y]) for own in (y, changed))
    assert after[1007] == before[1007]
    assert (after != before).any()
    groups = np.arange(1000) % 3
    before, after = (loaded_effects(x, own, groups=groups) for own in (y, y ^ (groups == 1)))
    np.testing.assert_array_equal(after[groups == 1], before[groups == 1])
    assert np.corrcoef(before, y)[0, 1] > 0.9


def test_the_labels_of_target_rows_count_for_nothing():
    x, y = shops(1000, 0, n_shops=100)
    domain = np.where(np.arange(1000) < 700, 1, -1)
    found = [loaded_effects(x, own, sample_domain=domain) for own in (y % 2, y % 2 * (domain > 0))]
    np.testing.assert_array_equal(*found)


def test_shops_that_say_nothing_do_not_flatter_the_validation():
    x, _ = shops(3000, 0, n_shops=1000)
    model = CLASSIFIER().fit(x, np.random.default_rng(1).integers(2, size=3000))
    assert model.check(x).source_accuracy == pytest.approx(0.5, abs=0.06)


def test_answered_rows_and_the_sources_own_are_known_again():
    (x, y), (xt, yt) = shops(2000, 0), shops(300, 1)
    model = CLASSIFIER().fit(x, y % 2, X_target=xt, y_target=dict(enumerate(yt[:20] % 2)))
    assert model.check(xt, yt % 2).n_labelled == 280
    assert not model.check(x, y % 2).n_labelled


def test_a_source_row_with_a_gap_is_known_again_under_a_targets_means():
    x = np.random.default_rng(0).normal(size=(400, 3))
    y, x[::4, 1] = x[:, 0] > 0, np.nan
    model = CLASSIFIER(missing="mean").fit(x[:300], y[:300], X_target=x[300:] + 1)
    assert not model.check(x[:300], y[:300]).n_labelled
    assert model.check(x[300:], y[300:]).n_labelled == 100


@pytest.mark.parametrize(
    "law",
    [
        lambda x: x["ordered"].dt.day_of_week >= 5,
        lambda x: x["ordered"].dt.hour.between(8, 17),
        lambda x: x["ordered"].dt.month.isin([11, 12, 1, 2]),
        lambda x: (x["shipped"] - x["ordered"]).dt.days > 3,
    ],
)
def test_what_dates_say_carries_over_to_later_years(law):
    x, xt = (orders(1500, y, year=y)[["ordered", "shipped"]].dropna() for y in (2022, 2025))
    assert CLASSIFIER().fit(x, law(x), X_target=xt).score(xt, law(xt)) > 0.95


def test_rows_that_are_only_later_are_neither_shifted_nor_unknown():
    table, later = orders(1500, 0), orders(600, 1, year=2024)[["ordered"]]
    model = CLASSIFIER().fit(table[["ordered"]], table["ordered"].dt.hour > 11)
    assert (model.novelty(later) > 0.95).mean() < 0.1
    assert not any("shifted" in reason for reason in model.check(later).reasons)


def test_a_trend_stops_at_the_last_date_and_a_part_of_a_year_is_no_season():
    x = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200).date})
    model = EMFSRegressor(**QUICK).fit(x, np.arange(200.0))
    assert model.model_.schema.encoded_names()[:2] == ["days(day)", "day=Monday"]
    later = pd.DataFrame({"day": ["2024-04-10", "2024-09-01", "2031-01-01"]})
    np.testing.assert_allclose(model.predict(later), [100, 199, 199], atol=6)


def test_dates_as_text_are_dates_unless_a_partition_holds_other_text():
    x = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=20).astype(str).repeat(5)})
    y = np.arange(100) >= 50
    assert CLASSIFIER().fit(dd.from_pandas(x, npartitions=2), y).model_.schema.dates
    x.loc[99, "day"] = "soon"
    schema = CLASSIFIER().fit(dd.from_pandas(x, npartitions=2), y).model_.schema
    assert len(schema.categories[0]) == 21


def test_what_is_no_date_is_refused():
    table = orders(200, 0)
    x, y = table[["ordered"]], table["y"]
    model = CLASSIFIER().fit(x, y)
    for predict in (model.predict, model.model_.predict):
        for bad in (x.assign(ordered=20240101), x.assign(ordered="3/4/2024"), np.ones((3, 1))):
            with pytest.raises(InputError, match="is one of dates, but holds"):
                predict(bad)
        with pytest.raises(InputError, match=r"NaN at row 0 .* 'ordered'"):
            predict(x.assign(ordered=pd.NaT))


@pytest.mark.parametrize("missing", ["mean", "zero"])
def test_a_gap_is_a_signal(missing):
    rng = np.random.default_rng(0)
    y, income = rng.random(600) < 0.4, rng.choice([-1.0, 0, 0, 0, 1], 600)
    x = pd.DataFrame({"age": rng.normal(size=600), "income": np.where(y, np.nan, income)})
    model = CLASSIFIER(missing=missing).fit(x[:400], y[:400])
    assert model.model_.schema.encoded_names() == ["age", "income", "missing(income)"]
    assert model.score(x[400:], y[400:]) == 1
    assert model.feature_importances_[1] > 0.95


def test_an_audit_scores_a_count_as_it_is_predicted():
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = np.round(3 * x[:, 0]).clip(0)
    model = EMFSRegressor(kernel="poly", degree=1).fit(x[:200], y[:200])
    error = np.sqrt(np.mean((model.predict(x[200:]) - y[200:]) ** 2))
    assert model.check(x[200:], y[200:]).error == pytest.approx(error)


def test_a_count_is_never_predicted_below_zero_unless_a_target_shows_that_it_can_be():
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = np.column_stack([np.round(3 * x[:, 0]).clip(0), x[:, 1]])
    model = EMFSRegressor(kernel="poly", degree=1).fit(x, y)
    linear = model.transform(x) @ model.coef_.T + model.intercept_
    assert (linear.min(axis=0) < -1).all()
    np.testing.assert_allclose(model.predict(x), np.maximum(linear, [0, -np.inf]), atol=1e-6)
    assert model.adapt_to(x).predict(x)[:, 0].min() == 0
    assert model.adapt_to(x, y_target=dict(enumerate(y[:40] - 5))).predict(x)[:, 0].min() < -3


def test_a_later_season_does_not_hide_an_offset():
    (x, y), (rows, truth) = assay(600, 0), assay(300, 1)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(900) // 3, "D")
    target = other_lab(rows).assign(day=days[600:])
    model = EMFSClassifier(max_rounds=2).fit(x.assign(day=days[:600]), y, X_target=target)
    assert model.score(target, truth) > 0.95
