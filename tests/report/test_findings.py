"""The figures that a report shows, against direct calculation."""

from collections import Counter

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from samples import shifted_blobs
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.metrics import confusion_matrix

from emfs_dask import EMFSClassifier, PolynomialMap
from emfs_dask.engine import sample
from emfs_dask.engine.columns import count_values, take
from emfs_dask.errors import InputError
from emfs_dask.report import examine, sections
from emfs_dask.report.advice import cautions
from emfs_dask.report.columns import compare, summarise
from emfs_dask.report.findings import marginal_distance, most_shifted, pixel_grid
from emfs_dask.table import arrays

XS, YS, XT, YT = shifted_blobs(noise=2.0)


@pytest.fixture(scope="module")
def model():
    return EMFSClassifier().fit(XS, YS, X_target=XT)


@pytest.fixture(scope="module")
def findings(model):
    return examine(model, XS, YS, X_target=XT, y_target=YT)


def test_the_score_shares_and_confidence_are_the_models(model, findings):
    predicted = model.predict(XT)
    confusion = np.zeros((3, 3), dtype=int)
    label, guess, count = findings.score["cells"].T
    confusion[label, guess] = count
    np.testing.assert_array_equal(confusion, confusion_matrix(YT, predicted))
    assert findings.score["accuracy"] == pytest.approx(model.score(XT, YT))
    assert [c["predicted_rows"] for c in findings.classes] == np.bincount(predicted).tolist()
    assert [c["source_rows"] for c in findings.classes] == np.bincount(YS).tolist()
    assert findings.confidence["mean"] == pytest.approx(model.predict_proba(XT).max(axis=1).mean())
    assert findings.points["domain"].tolist() == [0] * len(XS) + [-1] * len(XT)
    assert sum(findings.confidence["wrong"]) == (predicted != YT).sum()


def test_changes_are_against_the_fit_that_ignores_the_target(model, findings):
    before, after = model.predict(XT, sample_domain=0), model.predict(XT)
    # It differs from a separate fit only in that the target had a say in the columns' scales.
    assert np.mean(before == EMFSClassifier(adapt=False).fit(XS, YS).predict(XT)) > 0.98
    changes, changed = findings.changes, np.flatnonzero(before != after)
    assert len(changed) > 0
    assert [e["row"] - 1 for e in changes["examples"]] == changed.tolist()
    flows = {(flow["before"], flow["after"]): flow["rows"] for flow in changes["flows"]}
    assert flows == Counter(zip(before[changed], after[changed], strict=True))
    assert changes["accuracy_before"] == pytest.approx((before == YT).mean())
    gain = (after == YT).sum() - (before == YT).sum()
    assert changes["fixed_rows"] - changes["broken_rows"] == gain


def test_the_targets_labels_change_only_the_score(model, findings):
    other = examine(model, XS, YS, X_target=XT, y_target=["new", None, *YT[:1:-1]])
    assert other.classes == findings.classes
    assert other.changes["changed_rows"] == findings.changes["changed_rows"]
    np.testing.assert_array_equal(other.points["class"], findings.points["class"])
    assert sum(other.score["label_rows"]) == len(YT) - 1
    assert "no class 'new'" in dict(cautions(other))["The target has other labels"]
    assert "The model is too sure of itself on the target" in dict(cautions(other))


def test_harm_is_called_harm_exactly_where_the_verdict_does():
    target = XT + 2 * (XS[YS == 0].mean(axis=0) - XS.mean(axis=0))
    model = EMFSClassifier().fit(XS, YS, X_target=target)
    before, after = EMFSClassifier(adapt=False).fit(XS, YS).predict(target), model.predict(target)
    by_chance = np.where(np.cumsum(before != after) <= 2, before, after)
    for labels, is_harm in [(before, True), (by_chance, False)]:
        findings = examine(model, XS, YS, X_target=target, y_target=labels)
        assert findings.changes["accuracy_after"] < 0.99
        assert model.check(target, labels).reasons[0].startswith("Adapting did harm") == is_harm
        assert ("Adapting did harm" in dict(cautions(findings))) == is_harm


def test_lazy_rows_with_the_target_among_them_give_the_same(model, findings):
    x = da.from_array(np.vstack([XS, XT]), chunks=(70, 3))
    y = da.from_array(np.r_[YS, np.full(len(XT), -1)], chunks=100)
    domain = da.from_array(np.r_[np.zeros(len(XS), int), np.full(len(XT), -2)], chunks=50)
    lazy = examine(model, x, y, y_target=YT, sample_domain=domain)
    assert lazy.classes == findings.classes
    assert lazy.changes == findings.changes
    np.testing.assert_allclose(lazy.columns["means"], findings.columns["means"])


def test_nothing_is_fitted_and_the_comparison_is_the_audits(monkeypatch):
    target = 0.5 * XT + 4
    model = EMFSClassifier().fit(XS, YS, X_target=target)
    monkeypatch.setattr(EMFSClassifier, "fit", lambda *_, **__: pytest.fail("It fitted."))
    changes = examine(model, XS, YS, X_target=target, y_target=YT).changes
    audit = model.check(target, YT)
    assert changes["accuracy_before"] == pytest.approx(audit.unadapted_accuracy)
    assert changes["accuracy_after"] == pytest.approx(audit.accuracy)
    assert audit.accuracy > audit.unadapted_accuracy + 0.1


def test_what_cannot_be_examined_is_refused(model):
    with pytest.raises(InputError, match="not PolynomialMap"):
        examine(PolynomialMap(), XS, YS)
    with pytest.raises(InputError, match="sample_domain that the fit was given"):
        examine(model, XS, YS, sample_domain=YS)
    with pytest.raises(InputError, match="without a target"):
        examine(model, XS, YS, y_target=YT)


@pytest.mark.parametrize("seed", range(3))
def test_taking_and_counting_agree_with_numpy(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(arrays, "_CHUNK_CELLS", int(rng.integers(5, 40)))
    x = rng.integers(4, size=(200, 3)).astype(np.float32)
    rows = sample.sample_places(200, int(rng.integers(1, 60)), seed)
    chunks = ((0, 7, 150, 43), (1, 2))
    for values in (
        zarr.array(x),
        da.from_array(x, chunks),
        da.from_array(x).map_blocks(sparse.csr_matrix),
    ):
        np.testing.assert_array_equal(take(values, rows), x[rows])
    for values in (zarr.array(x[:, 0]), da.from_array(x[:, 0], 9)):
        assert count_values(values) == Counter(x[:, 0].tolist())


def test_the_sampled_places_are_those_that_a_fit_draws_first(monkeypatch):
    monkeypatch.setattr(sample, "_PLACES_PER_TASK", 64)
    chances = sample.uniform_per_row(np.arange(1000), 3, sample.Purpose.SAMPLE)
    expected = np.flatnonzero(chances < 0.1)
    np.testing.assert_array_equal(sample.sample_places(1000, len(expected), 3), expected)


def test_the_plane_is_the_first_two_principal_axes():
    found, reference = sections.project(XS, standardize=False), PCA(2).fit(XS)
    np.testing.assert_allclose(found["variance"], reference.explained_variance_ratio_)
    for ours, theirs in zip(found["xy"].T, reference.transform(XS).T, strict=True):
        assert abs(np.corrcoef(ours, theirs)[0, 1]) == pytest.approx(1)
    assert not sections.project(np.ones((5, 1)), standardize=True)["xy"].any()


def test_shifts_count_mean_and_spread_in_any_unit():
    z = np.array([-1.0, 1.0])
    source = pd.DataFrame({"same": z, "moved": 1e6 * z, "wider": z, "stuck": 0, "flat": 3})
    target = source.assign(moved=1e6 * (z + 2), wider=7 * z, stuck=1)
    columns = compare(summarise(source.to_numpy()), summarise(target.to_numpy()))
    columns["names"] = list(source)
    found = {column["name"]: column["shift"] for column in most_shifted(columns, 5)}
    assert list(found) == ["stuck", "moved", "wider", "same", "flat"]
    assert list(found.values()) == pytest.approx([100, 2, 6 / 5, 0, 0])
    both = pd.concat([source, target]).drop(columns="flat")
    gaps = (target.mean() - source.mean()) / both.std(ddof=0)
    assert marginal_distance(columns) == pytest.approx((gaps**2).mean())


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["pixel_1_0", "pixel_0_0", "pixel_0_1", "pixel_1_1"], [[1, 2], [0, 3]]),
        (["1x1", "1x2", "1x3", "2x1", "2x2", "2x3"], [[0, 1, 2], [3, 4, 5]]),
        (["pixel10", "pixel9", "pixel11", "pixel12"], [[1, 0], [2, 3]]),
        (["pixel_0_0", "pixel_0_1", "pixel_1_0", "pixel_2_2"], None),
        (["acc_0_0", "acc_0_1", "acc_1_0", "acc_1_1"], None),
        (64, np.arange(64).reshape(8, 8).tolist()),
        (9, None),
        (65, None),
    ],
)
def test_images_are_recognised(names, expected):
    count, names = (names, None) if isinstance(names, int) else (len(names), names)
    grid = pixel_grid({"names": names, "means": np.zeros((2, count))})
    assert (grid if grid is None else grid.tolist()) == expected


def test_a_rare_class_that_the_labels_show_to_be_missed_leads_the_reasons():
    xs, ys, _, _ = shifted_blobs(300)
    model = EMFSClassifier().fit(xs + 0.01, ys)
    rows = np.r_[np.flatnonzero(ys != 2), np.flatnonzero(ys == 2)[:3]]
    labels = np.where(np.isin(rows, np.flatnonzero(ys == 0)[:9]), 2, ys[rows])
    found = model.check(xs[rows], labels)
    assert found.accuracy > 0.9
    assert found.reasons[0] == "The recall is low for 2 (25% of 12 rows)."
    assert "recall" not in " ".join(model.check(xs, ys).reasons)


def test_principal_axes_are_known_from_the_model_and_not_from_names():
    x = pd.DataFrame(XS).add_prefix("pc").rename(columns={"pc0": "pc9"})
    model = EMFSClassifier(basis="input").fit(x, YS)
    assert not examine(model, x, YS).features["on_axes"]
