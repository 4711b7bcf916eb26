"""The page and the plots, on ordinary and awkward fits."""

import sys
from dataclasses import replace

import dask.array as da
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from report_pages import Page
from samples import shifted_blobs

from emfs_dask import EMFSClassifier, LandmarkClassifier, report
from emfs_dask.errors import AdaptationWarning, InputError

SCRIPT, MATHS = "<script>alert(1)</script>", r"$\nosuch{$"
NAMES = [SCRIPT, MATHS, "加速度", "_hidden", "bell\x07\nline", "{{ 7*7 }}", "long " * 400, "שלום"]


def page_of(findings, folder, **options):
    report.write_report(findings, folder / "page.html", **options)
    return Page((folder / "page.html").read_text(encoding="utf-8"))


def fit_and_examine(xs, ys, xt=None, yt=None, domain=None, **settings):
    model = EMFSClassifier(**settings).fit(xs, ys, X_target=xt, sample_domain=domain)
    return report.examine(model, xs, ys, X_target=xt, y_target=yt, sample_domain=domain)


@pytest.fixture(scope="module")
def awkward():
    """Columns, classes and sources all have names that could be taken for markup."""
    xs, ys, xt, yt = shifted_blobs(300, 200, n_classes=8, noise=2.0)
    names = np.array(NAMES, dtype=object)
    xs, xt = pd.DataFrame(xs, columns=NAMES), pd.DataFrame(xt, columns=NAMES)
    domain = names[np.arange(300) % 4]
    return fit_and_examine(xs, names[ys], xt, names[yt], domain, features_per_round=20)


def test_names_stay_text_and_the_page_stands_alone(awkward, tmp_path):
    about = awkward.about | {"inputs": [SCRIPT], "held_back": f"Because of {SCRIPT}"}
    mine = {"text.usetex": True, "svg.fonttype": "path", "font.size": 30}
    with matplotlib.rc_context(mine):
        page = page_of(replace(awkward, about=about), tmp_path)
        assert all(matplotlib.rcParams[name] == value for name, value in mine.items())
    assert "script" not in page.tags
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert [link[1:] for link in page.links if link.startswith("#")] == page.sections
    assert len(page.sections) == 12
    for name in (SCRIPT, MATHS, "加速度", "{{ 7*7 }}"):
        assert name in page.text
        assert name in page.pictures["Mean and standard deviation"]
    assert {MATHS, "_hidden"} < set(page.pictures["Before: the input columns"])
    assert page.text.index(f"from the fit. Because of {SCRIPT}") < page.text.index(
        "Accuracy before"
    )
    assert "a sample of the" not in page.text


@pytest.mark.filterwarnings("ignore:Glyph")
def test_plots_draw_on_the_given_axes_or_their_own(awkward):
    had_pyplot = "matplotlib.pyplot" in sys.modules
    plots = [getattr(report, name) for name in report.__all__ if name.startswith("plot_")]
    plots.remove(report.plot_sources)
    plots.remove(report.plot_outputs)
    plots.remove(report.plot_scores)
    plots.remove(report.plot_timeline)
    for plot in plots:
        options = {"image_shape": (2, 4)} if plot is report.plot_pixels else {}
        ax = Figure().add_subplot()
        assert plot(awkward, ax=ax, **options) is ax
        assert ax.has_data()
    ax = report.plot_rounds(awkward, "marginal_distance")
    assert ax.lines[0].get_ydata().tolist() == [r["marginal_distance"] for r in awkward.rounds]
    assert ("matplotlib.pyplot" in sys.modules) == had_pyplot


def test_one_column_two_classes_and_no_target_labels(tmp_path):
    xs, ys, xt, _ = shifted_blobs(n_columns=1, n_classes=2, noise=0.2)
    findings = fit_and_examine(xs, ys == 1, xt)
    page = page_of(findings, tmp_path)
    assert "accuracy" not in page.sections
    assert {"columns", "changes"} < set(page.sections)
    assert {"False", "True"} < set(page.pictures["Class shares"])
    with pytest.raises(InputError, match="a target with labels"):
        report.plot_confusion(findings)
    with pytest.raises(InputError, match="give image_shape"):
        report.plot_pixels(findings)
    with pytest.raises(InputError, match="has 6 pixels, but the data have 1 columns"):
        page_of(findings, tmp_path, image_shape=(2, 3))


def test_many_classes_and_columns(tmp_path):
    data = shifted_blobs(272, 204, n_columns=4900, n_classes=68, noise=12.0)
    page = page_of(fit_and_examine(*data, max_rounds=2, features_per_round=50), tmp_path)
    assert {str(label) for label in range(68)} < set(page.pictures["Confusion matrix"])
    assert "The shape 70 \N{MULTIPLICATION SIGN} 70 is a guess" in page.text
    assert "are principal axes" in page.text
    assert (tmp_path / "page.html").stat().st_size < 2**21


def test_no_target(tmp_path):
    xs, ys, _, _ = shifted_blobs()
    page = page_of(fit_and_examine(xs, ys), tmp_path)
    assert " ".join(page.sections) == "verdict importance domains classes rounds features settings"
    assert "Marginal distance" not in page.pictures


def test_a_mislabelled_source_is_named(tmp_path):
    x, y, _, _ = shifted_blobs(1200)
    person = np.array([f"person {i}" for i in range(11)] + [MATHS])[np.arange(1200) % 12]
    y = np.where(person == MATHS, (y + 1) % 3, y)
    with pytest.warns(AdaptationWarning):
        model = LandmarkClassifier(n_components=64, keep=0.5).fit(x, y, sample_domain=person)
    findings = report.examine(model, x, y, sample_domain=person)
    np.testing.assert_array_equal(findings.points["role"] == 1, model.landmarks_)
    np.testing.assert_array_equal(findings.points["role"] == 2, model.suspects_)
    page = page_of(findings, tmp_path)
    assert f"Suspect sources. The other sources contradict '{MATHS}'." in page.text
    assert f"{MATHS} suspect 100" in page.text
    assert f"Landmarks{model.landmarks_.sum():,}" in page.text
    assert MATHS in page.pictures["Disagreement"]


def test_what_a_fit_did_not_measure_is_not_plotted():
    x, y, _, _ = shifted_blobs()
    with pytest.raises(InputError, match="a fit that adapted"):
        report.plot_rounds(fit_and_examine(x, y))
    person = np.arange(len(x)) % 3
    model = LandmarkClassifier(n_components=32, consensus=False).fit(x, y, sample_domain=person)
    findings = report.examine(model, x, y, sample_domain=person)
    with pytest.raises(InputError, match="consensus filter"):
        report.plot_sources(findings)
    assert report.plot_sources(findings, "landmarks").has_data()


@pytest.mark.parametrize("kind", [np.asarray, da.from_array])
def test_landmarks_are_marked_although_the_fit_ignored_some_rows(kind):
    x, y, _, _ = shifted_blobs()
    person = np.arange(len(x)) % 4 - 1
    model = LandmarkClassifier(n_components=32, keep=0.5)
    model.fit(kind(x), y, sample_domain=kind(person))
    findings = report.examine(model, kind(x), y, sample_domain=kind(person))
    expected = np.asarray(model.landmarks_)[person >= 0]
    np.testing.assert_array_equal(findings.points["role"] == 1, expected)
    assert report.plot_domains(findings, by="landmark").has_data()


def test_only_a_report_is_replaced(awkward, tmp_path):
    (tmp_path / "data.csv").write_text("a,b\n")
    for name in ("data.csv", "."):
        with pytest.raises(InputError, match="is not a report"):
            report.write_report(awkward, tmp_path / name)
    assert (tmp_path / "data.csv").read_text() == "a,b\n"


def test_several_targets_each_get_a_verdict_and_answers_are_not_scored(tmp_path):
    xs, ys, xt, yt = shifted_blobs()
    scrambled = np.roll(yt, 1)
    targets, labels = {SCRIPT: xt, "plain": xs[:60] + 1}, {SCRIPT: scrambled, "plain": ys[:60]}
    model = EMFSClassifier(kernel="poly").fit(
        xs, ys, X_target=targets, y_target={"plain": {0: ys[0]}}
    )
    findings = report.examine(model, xs, ys, X_target=targets, y_target=labels)
    found = {
        v["name"]: (v["verdict"], v["score"]["labelled_rows"]) for v in findings.verdict["targets"]
    }
    assert found == {SCRIPT: ("high risk", 120), "plain": ("low risk", 59)}
    assert sum(findings.score["label_rows"]) == 179
    page = page_of(findings, tmp_path)
    assert "script" not in page.tags
    assert f"This is the target most at risk, {SCRIPT}." in page.text
    assert "Mean confidence" not in page.text


def test_a_lost_class_is_the_first_reason_and_each_target_has_its_recalls(tmp_path):
    xs, ys, _, _ = shifted_blobs(300)
    names = np.array(["sit", "run", "walk"])
    broken = np.where((ys == 2)[:, None], xs[ys == 0][np.arange(300) % 50], xs)
    targets, labels = (
        {"broken": broken + 0.001, "sound": xs + 0.001},
        dict.fromkeys(["broken", "sound"], names[ys]),
    )
    model = EMFSClassifier(adapt=False).fit(xs, names[ys])
    findings = report.examine(model, xs, names[ys], X_target=targets, y_target=labels)
    text = page_of(findings, tmp_path).text
    assert "The class 'walk' is never predicted" in findings.verdict["targets"][0]["reasons"][0]
    assert text.index("is never predicted") < text.index("By the labels")
    n_rows = (ys == 2).sum()
    assert f"broken 0.0%of {n_rows} " in text
    assert f"sound {model.score(xs[ys == 2], names[ys][ys == 2]):.1%}of {n_rows} " in text
