"""A regressor's findings and page, against direct calculation."""

import numpy as np
import pandas as pd
import pytest
from report_pages import Page
from sklearn.metrics import r2_score, root_mean_squared_error

from emfs_dask import EMFSRegressor, report
from emfs_dask.errors import InputError
from emfs_dask.report.advice import cautions
from emfs_dask.report.formatting import rounded

# The target has drifted on purpose, which the regressor may remark on.
pytestmark = pytest.mark.filterwarnings("ignore:The target's shift was taken for")

RNG = np.random.default_rng(0)
XS, XT = RNG.normal(size=(2, 120, 3))
YS, YT = (x @ [1, 2, -1] for x in (XS, XT))
XT = XT + np.array([2, 0, 0])


@pytest.fixture(scope="module")
def model():
    return EMFSRegressor().fit(XS, YS, X_target=XT)


def test_changes_are_against_the_fit_that_ignores_the_target(model):
    findings = report.examine(model, XS, YS, X_target=XT, y_target=YT)
    before, after = EMFSRegressor(adapt=False).fit(XS, YS).predict(XT), model.predict(XT)
    assert findings.score["r2"] == pytest.approx(r2_score(YT, after))
    assert findings.changes["rmse_before"] == pytest.approx(root_mean_squared_error(YT, before))
    assert findings.changes["examples"][0]["row"] == np.abs(after - before).argmax() + 1
    assert dict(cautions(findings)).keys() <= {"A note from the fit"}
    drawn = report.plot_outputs(findings, "label").collections[0].get_offsets()
    np.testing.assert_allclose(drawn[drawn[:, 0].argsort(), 1], after[YT.argsort()])
    for plot in (report.plot_confusion, report.plot_class_shares, report.plot_confidence):
        with pytest.raises(InputError, match="needs a classifier"):
            plot(findings)


def test_harm_and_bias_are_named(model):
    named = dict(cautions(report.examine(model, XS, YS, X_target=XT, y_target=YT + 5)))
    assert "--no-adapt" in named["Adapting did harm"]
    assert "too low by" in named["The predictions are biased"]
    assert "The model explains nothing in the target" in named


def test_gaps_weights_and_new_categories_in_frames(tmp_path):
    source, target = (pd.DataFrame(x, columns=[*"abc"]).assign(kind="old") for x in (XS, XT))
    source.loc[::2, "kind"], target.loc[:29, "kind"] = "other", "<new>"
    source.loc[0, "a"] = target.loc[1, "b"] = np.nan
    weights = np.where(XS[:, 2] > 0, 3.0, 1.0)
    given = {"X_target": target, "sample_weight": weights}
    model = EMFSRegressor(missing="mean").fit(source, YS, **given)
    findings = report.examine(model, source, YS, **given)
    assert findings.columns["names"] == ["a", "b", "c", "kind=old", "kind=other", "missing(a)"]
    assert findings.columns["means"][0, 2] == pytest.approx(np.average(XS[:, 2], weights=weights))
    report.write_report(findings, tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "In 25.0% of the target's rows, 'kind' has a value that is rare or absent" in page.text
    assert "errors" not in page.sections
    with pytest.raises(InputError, match="a target with labels"):
        report.plot_outputs(findings, "errors")


def test_each_of_several_outputs_has_its_own_errors_plots_and_cautions(tmp_path):
    ys, yt = (pd.DataFrame({"fat": y, "<salt>": 100 - 10 * y}) for y in (YS, YT))
    model = EMFSRegressor(kernel="poly", max_rounds=1).fit(XS, ys, X_target=XT)
    yt["<salt>"] += 50
    findings = report.examine(model, XS, ys, X_target=XT, y_target=yt)
    errors = root_mean_squared_error(yt, model.predict(XT), multioutput="raw_values")
    assert [findings.of_output(n).score["rmse"] for n in ys] == pytest.approx(errors)
    assert findings.changes["r2_after"] == pytest.approx(r2_score(yt, model.predict(XT)))
    biased = [title for title, _ in cautions(findings) if "biased" in title]
    assert biased == ["The predictions are biased ('<salt>')"]
    drawn = report.plot_outputs(findings.of_output(1), "label").collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(drawn[:, 0]), np.sort(yt["<salt>"]))
    with pytest.raises(InputError, match="of_output"):
        report.plot_changes(findings)
    report.write_report(findings, tmp_path / "page.html", with_rows=True)
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert {"changes", "outputs", "errors", "changes-2", "errors-2"} <= set(page.sections)
    assert f"<salt>: RMSE on the target: {rounded(errors[1])}" in page.text
    some = report.examine(model, XS, ys, X_target=XT, y_target={3: [1, 2], 4: [1, np.nan]})
    assert some.score["labelled_rows"] == 1


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [
        (0.123456, 0, "0.1235"),
        (0, 1, "0"),
        (1500, 0, "1,500"),
        (2.5e-7, 0, "2.5e-07"),
        (-1e9 - 1.23456, 2, "-1,000,000,001.23"),
    ],
)
def test_a_number_keeps_the_digits_that_its_spread_needs(value, spread, text):
    assert rounded(value, spread) == text
