"""The report on corrected rows, spectra, standards and absent columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lab_data import GRID, assay, other_lab, rmse, spectra, with_codes
from report_pages import Page

from emfs_dask import EMFSClassifier, EMFSRegressor, report
from emfs_dask.errors import InputError
from emfs_dask.report.columns import describe_importance
from emfs_dask.report.findings import most_shifted
from emfs_dask.report.page import render
from emfs_dask.report.samples import count_unknown_categories

pytestmark = pytest.mark.filterwarnings("ignore::emfs_dask.errors.AdaptationWarning")

QUICK = {"kernel": "poly", "degree": 1, "max_rounds": 1}
X, Y = spectra(150, 0)
LOT, TRUTH = spectra(60, 1, mean=6, other=True)


@pytest.fixture(scope="module")
def unadapted():
    return EMFSRegressor(**QUICK).fit(X, Y)


def test_spectra_are_drawn_as_measured_and_as_corrected(unadapted):
    model = unadapted.adapt_to(LOT, standards=(X[:10], spectra(10, 0, other=True)[0]))
    findings = report.examine(model, X, Y, X_target=LOT, y_target=TRUTH)
    means = [rows.mean().to_numpy() for rows in (X, LOT, model.correct(LOT))]
    for show, origin in {"spectra": 0, "difference": means[0]}.items():
        for line, mean in zip(report.plot_column_shifts(findings, show).lines, means, strict=True):
            np.testing.assert_allclose(line.get_xydata().T, [GRID, mean - origin], atol=1e-4)
    stems = report.plot_importances(findings).collections[0].get_segments()
    tops = sorted(ends[1].tolist() for ends in stems)
    np.testing.assert_allclose(tops, np.column_stack([GRID, model.feature_importances_]))

    before = pytest.approx(rmse(unadapted.predict(LOT), TRUTH), rel=1e-3)
    checked = model.check(LOT, TRUTH)
    assert (findings.changes["rmse_before"], checked.unadapted_error) == (before, before)
    assert "has standards" in str(checked)
    assert "disagree" not in str(checked)
    page = Page(render(findings))
    assert "target, corrected" in page.pictures["Mean spectra"]
    assert "80 of 80" in page.text


def test_a_bridged_target_has_no_before(unadapted):
    lot, pairs = (
        spectra(n_rows, seed, mean, np.arange(905, 1050, 12), True)[0].add_prefix("band_")
        for n_rows, seed, mean in [(60, 1, 6), (12, 0, 5)]
    )
    model = unadapted.adapt_to(lot, standards=(X[:12], pairs))
    findings = report.examine(model, X, Y, X_target=lot, y_target=TRUTH)
    (own,) = findings.correction["domains"]
    assert (findings.changes, own["before"], model.check(lot, TRUTH).unadapted_error) == (None,) * 3
    names = [text.get_text() for text in report.plot_column_shifts(findings).get_legend().texts]
    assert names == ["source", "target, bridged"]


def test_only_ordered_numbers_are_a_spectrum_and_a_left_out_band_breaks_it():
    kept = [name for name in X if not 980 < int(name) < 1010][::-1]
    model = EMFSRegressor(**QUICK).fit(X[kept], Y, X_target=LOT[kept])
    ax = report.plot_column_shifts(report.examine(model, X[kept], Y, X_target=LOT[kept]))
    assert (ax.get_xlim(), np.isnan(ax.lines[0].get_ydata()).sum()) == ((1058, 900), 1)
    ids = X.set_axis(np.random.default_rng(0).permutation(X.columns), axis=1)
    assert describe_importance(EMFSRegressor(**QUICK).fit(ids, Y).model_, None)["axis"] is None


def test_each_domain_is_listed_and_absent_columns_are_neither_shifted_nor_unknown():
    (one, y), (two, labels), (rows, _) = assay(300, 0), assay(300, 2), assay(300, 1)
    source = with_codes(pd.concat([one, two.assign(c=two["c"] + 3)], ignore_index=True))
    target = with_codes(other_lab(rows)).drop(columns=["d", "sex"])
    given = {"X_target": target, "sample_domain": np.repeat(["one", "two"], 300)}
    model = EMFSClassifier(columns="shared", **QUICK).fit(source, np.r_[y, labels], **given)
    findings = report.examine(model, source, np.r_[y, labels], **given)
    domains = findings.correction["domains"]
    assert [(own["name"], own["changed"]) for own in domains] == [
        ("target", 3),
        ("one", 1),
        ("two", 1),
    ]
    assert all(own["after"] < 0.2 < 0.6 < own["before"] for own in domains)
    shifted = {own["name"]: own for own in most_shifted(findings.columns, 99)}
    assert shifted.keys() == set(findings.importance["names"]) == set(target)
    assert shifted["a"]["corrected_mean"] == pytest.approx(model.correct(target)["a"].mean())
    assert findings.about["unknown_categories"] == []
    ids = np.repeat(["one", "two"], [2, 298])
    assert count_unknown_categories(model.model_, source[:300].assign(sex="x"), ids) == {"sex": 300}
    assert "lacks 2 of the 8 columns" in " ".join(model.check(target).reasons)
    with pytest.raises(InputError, match="show"):
        report.plot_column_shifts(findings, "spectra")

    older = {name: findings.columns[name] for name in ("names", "means", "deviations")}
    page = Page(render(replace(findings, columns=older, correction=None)))
    assert ("columns" in page.sections, "correction" in page.sections) == (True, False)
