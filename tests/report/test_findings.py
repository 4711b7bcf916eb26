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
from emfs_dask.report import examine, geometry
from emfs_dask.report.cautions import cautions
from emfs_dask.table import arrays
from emfs_dask.workflows import baseline, samples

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
    before, after = EMFSClassifier(adapt=False).fit(XS, YS).predict(XT), model.predict(XT)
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


def test_harm_is_called_harm(model):
    as_the_baseline_says = EMFSClassifier(adapt=False).fit(XS, YS).predict(XT)
    findings = examine(model, XS, YS, X_target=XT, y_target=as_the_baseline_says)
    assert "fell from 100.0%" in dict(cautions(findings))["Adapting did harm"]


def test_lazy_rows_with_the_target_among_them_give_the_same(model, findings):
    x = da.from_array(np.vstack([XS, XT]), chunks=(70, 3))
    y = da.from_array(np.r_[YS, np.full(len(XT), -1)], chunks=100)
    domain = da.from_array(np.r_[np.zeros(len(XS), int), np.full(len(XT), -2)], chunks=50)
    lazy = examine(model, x, y, y_target=YT, sample_domain=domain)
    assert lazy.classes == findings.classes
    assert lazy.changes == findings.changes
    np.testing.assert_allclose(lazy.columns["means"], findings.columns["means"])


def test_a_baseline_copes_with_a_sample_that_lacks_a_class(monkeypatch):
    monkeypatch.setattr(samples, "sample_rows", lambda _: 40)
    y = YS.copy()
    y[np.setdiff1d(np.arange(len(y)), sample.sample_places(len(y), 40, 0))[0]] = 9
    model = EMFSClassifier(target_shares=dict.fromkeys([0, 1, 2, 9], 1)).fit(XS, y, X_target=XT)
    findings = examine(model, XS, y, X_target=XT)
    assert (findings.changes["baseline_rows"], findings.changes["compared_rows"]) == (40, 40)
    assert findings.classes[-1]["source_rows"] == 1


def test_a_costly_baseline_gets_fewer_rows(model, monkeypatch):
    monkeypatch.setattr(baseline, "_BASELINE_FLOPS", 1)
    monkeypatch.setattr(baseline, "_LEAST_BASELINE_ROWS", 60)
    assert examine(model, XS, YS, X_target=XT).changes["baseline_rows"] == 60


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
    found, reference = geometry.project(XS, standardize=False), PCA(2).fit(XS)
    np.testing.assert_allclose(found["variance"], reference.explained_variance_ratio_)
    for ours, theirs in zip(found["xy"].T, reference.transform(XS).T, strict=True):
        assert abs(np.corrcoef(ours, theirs)[0, 1]) == pytest.approx(1)
    assert not geometry.project(np.ones((5, 1)), standardize=True)["xy"].any()


def test_shifts_count_mean_and_spread_in_any_unit():
    z = np.array([-1.0, 1.0])
    source = pd.DataFrame({"same": z, "moved": 1e6 * z, "wider": z, "stuck": 0, "flat": 3})
    target = source.assign(moved=1e6 * (z + 2), wider=7 * z, stuck=1)
    columns = geometry.describe_columns(source.to_numpy(), target.to_numpy(), list(source))
    found = {column["name"]: column["shift"] for column in geometry.most_shifted(columns, 5)}
    assert list(found) == ["stuck", "moved", "wider", "same", "flat"]
    assert list(found.values()) == pytest.approx([100, 2, 6 / 5, 0, 0])
    both = pd.concat([source, target]).drop(columns="flat")
    gaps = (target.mean() - source.mean()) / both.std(ddof=0)
    assert geometry.marginal_distance(columns) == pytest.approx((gaps**2).mean())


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
    grid = geometry.pixel_grid({"names": names, "means": np.zeros((2, count))})
    assert (grid if grid is None else grid.tolist()) == expected
