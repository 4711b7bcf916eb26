"""Targets that lack columns, or have another grid of wavelengths."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from lab_data import GRID, assay, other_lab, rmse, spectra, with_codes

from emfs_dask import EMFSClassifier, EMFSRegressor, export, load_predictor, save
from emfs_dask.emfs import fit as fitting
from emfs_dask.errors import InputError
from emfs_dask.model.layout import find_layout
from emfs_dask.model.schema import Schema
from emfs_dask.report.examining import examine

QUICK = {"kernel": "poly", "max_rounds": 2}
X, Y = assay(600, 0)
ROWS, TRUTH = assay(300, 1)
ROWS = other_lab(ROWS)
FEWER = ROWS.drop(columns=["c", "d"])


def test_the_default_names_the_ways():
    with pytest.raises(InputError, match=r"lacks 2 .*'c', 'd'.*shared.*interpolate.*standards"):
        EMFSClassifier().fit(X, Y, X_target=FEWER)
    with pytest.raises(InputError, match='columns="shared"'):
        EMFSClassifier().fit(X, Y, X_target=ROWS.assign(d=np.nan))


@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
def test_an_absent_or_empty_column_gives_the_fit_without_it(missing):
    alone = EMFSClassifier(**QUICK).fit(X[list(FEWER)], Y, X_target=FEWER)
    model = EMFSClassifier(**QUICK, columns="shared", missing=missing)
    wanted = model.fit(X, Y, X_target=FEWER).predict_proba(FEWER)
    np.testing.assert_allclose(wanted, alone.predict_proba(FEWER), atol=0.02)
    full, own = model.check(X, sample_domain=0), model.check(FEWER, TRUTH)
    cost = f"is {own.source_accuracy:.1%} without them and {full.source_accuracy:.1%} with"
    assert cost in model.held_back_
    assert own.source_accuracy < full.source_accuracy - 0.03
    assert not any("missing" in reason for reason in own.reasons)
    empty = ROWS.assign(c=np.nan, d=np.nan)
    for rows in (empty, ROWS):
        np.testing.assert_array_equal(model.predict_proba(rows), wanted)
    np.testing.assert_array_equal(model.adapt_to(empty.to_numpy()).predict_proba(FEWER), wanted)
    assert model.feature_importances_[2:4].tolist() == [0, 0]


def test_each_target_has_its_own_columns(tmp_path):
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(600), "D")
    source, full = with_codes(X).assign(day=day), with_codes(ROWS).assign(day=day[:300])
    lacking = full.drop(columns=["c", "d", "sex", "day"])
    table, sites = (
        pd.concat([full, lacking], ignore_index=True),
        np.repeat(["full", "lacking"], 300),
    )
    model = EMFSClassifier(**QUICK, columns="shared").fit(source, Y)
    model = model.adapt_to(dd.from_pandas(table, npartitions=3), target_domain=sites)
    assert (
        "'lacking': The target lacks 4 of the 9 columns: 'c', 'd', 'sex', 'day'" in model.held_back_
    )
    found = model.predict(table, sites)
    assert np.mean(found[:300] == TRUTH) > np.mean(found[300:] == TRUTH) > 0.8
    save(model, tmp_path / "m")
    for door in (model, load_predictor(tmp_path / "m")):
        np.testing.assert_array_equal(door.predict(lacking, "lacking"), found[300:])
        with pytest.raises(InputError, match=r"lacks 4 .* The model for these rows uses them"):
            door.predict(lacking, "full")
    corrected = model.correct(lacking, "lacking")
    assert list(corrected) == list(source)
    assert corrected[["c", "d", "sex", "day"]].isna().all(axis=None)
    assert examine(model, source, Y, X_target={"lacking": lacking}).verdict["targets"]
    runtime = pytest.importorskip("onnxruntime")
    about = export(model, tmp_path / "m.onnx", target="lacking")
    assert about["unused_columns"] == ["c", "d", "sex", "day"]
    given = {"input": lacking.reindex(columns=about["columns"]).to_numpy(float)}
    given["categories"] = np.full((300, 1), "m", dtype=object)
    served = runtime.InferenceSession(tmp_path / "m.onnx").run(None, given)[1]
    np.testing.assert_allclose(served, model.predict_proba(lacking, "lacking"), atol=1e-7)


def test_negative_ids_and_answers_work_with_absent_columns():
    both, ids = pd.concat([X, FEWER], ignore_index=True), np.repeat([0, -1], [600, 300])
    model = EMFSClassifier(**QUICK, columns="shared").fit(both, np.r_[Y, TRUTH], sample_domain=ids)
    asked = model.suggest(FEWER, 12)
    told = model.adapt_to(FEWER, {row: TRUTH[row] for row in asked}, -1)
    found = told.check(FEWER, TRUTH)
    assert (found.n_labelled, found.accuracy > 0.8) == (288, True)


def test_a_fit_gives_such_a_target_all_of_a_large_source(monkeypatch):
    monkeypatch.setattr(fitting, "sample_rows", lambda _: 200)
    seen, summarise = [], fitting.summarise
    monkeypatch.setattr(
        fitting,
        "summarise",
        lambda job, recipe: seen.append(job.table.n_rows) or summarise(job, recipe),
    )
    model = EMFSClassifier(**QUICK, columns="shared").fit(X, Y, X_target=FEWER)
    assert seen == [600, 600]
    assert model.score(FEWER, TRUTH) > 0.8
    assert model.feature_importances_[2:4].tolist() == [0, 0]


def test_a_frames_numbered_columns_count_as_names():
    source, rows = (own.set_axis(range(6), axis=1) for own in (X, ROWS))
    model = EMFSClassifier(**QUICK, columns="shared").fit(source, Y, X_target=rows.drop(columns=2))
    assert model.score(rows.drop(columns=2), TRUTH) > 0.9


def test_a_target_with_none_of_the_columns_is_refused():
    model = EMFSClassifier(**QUICK, columns="shared")
    with pytest.raises(InputError, match=r"lacks 6 .*standards"):
        model.fit(X, Y, X_target=ROWS.add_prefix("x"))
    assert not hasattr(model, "classes_")


def test_another_grid_is_interpolated_at_every_door(tmp_path):
    (x, y), (same, truth) = spectra(150, 0), spectra(80, 1)
    coarse = spectra(80, 1, grid=np.arange(1061.5, 897, -3.5))[0].rename(columns=float)
    model = EMFSRegressor(max_rounds=2, columns="interpolate").fit(x, y, X_target=coarse)
    assert rmse(model.predict(coarse), truth) < 0.05
    assert rmse(model.predict(same.iloc[:, ::2]), truth) < 0.05
    save(model, tmp_path / "m")
    np.testing.assert_allclose(
        load_predictor(tmp_path / "m").predict(coarse), model.predict(coarse)
    )
    found = model.correct(coarse)
    assert list(found) == GRID.tolist()
    assert rmse(found, same) < 0.03
    with pytest.raises(InputError, match=r"run from 904 to 1058.*extrapolation.*: 900, 902"):
        model.predict(same.iloc[:, 2:])
    with pytest.raises(InputError, match="nothing between 938 and 980"):
        model.predict(same.drop(columns=same.columns[20:40]))
    with pytest.raises(InputError, match="extrapolation to give 39"):
        model.predict(same.drop(columns=same.columns[np.r_[20:40, 41:60]]))


@pytest.mark.parametrize("seed", range(5))
def test_interpolation_is_numpys(seed):
    rng = np.random.default_rng(seed)
    given = rng.permutation(np.cumsum(rng.uniform(1, 2, 12)))
    wanted = np.r_[rng.uniform(given.min(), given.max(), 20), given.max(), given.min()]
    schema = Schema(22, [*map(str, wanted)], columns="interpolate")
    layout, values = find_layout([*map(str, given)], schema, "X"), rng.normal(size=12)
    order = np.argsort(given)
    np.testing.assert_allclose(
        layout(values[None, order])[0], np.interp(wanted, given[order], values[order])
    )
