"""The tutorials run as they are printed, and what they say of each step holds."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from emfs_dask.cli import app
from emfs_dask.model.alignment import ALIGNMENTS

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
QUICKER = {"fit": ["--no-report", "--no-store"], "adapt": ["--no-report"]}

pytestmark = pytest.mark.filterwarnings("ignore::emfs_dask.errors.AdaptationWarning")


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Run a page's blocks in order. Gives its Python's variables, and its commands' results."""
    monkeypatch.chdir(tmp_path)

    def run(page):
        names, results = {"__name__": __name__}, []
        text = (DOCS / page).read_text()
        for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                exec(block, names)
                continue
            for line in block.splitlines():
                program, *words = shlex.split(line, comments=True)
                if program == "python":
                    monkeypatch.setattr(sys, "argv", words)
                    runpy.run_path(str(ROOT / words[0]), run_name="__main__")
                    continue
                words += [*QUICKER.get(words[0], []), "--json"]
                done = CliRunner().invoke(app, words, catch_exceptions=False)
                assert done.exit_code == 0, done.output
                results.append(json.loads(done.stdout))
        return names, results

    return run


def test_the_quick_start(follow):
    names, results = follow("quickstart.md")
    truth = pd.read_csv("emfs-demo/target.csv")["digit"]
    assert results[-1]["accuracy"] > 0.93
    assert np.mean(names["predictions"] == truth) > 0.93


def test_a_shifted_table(follow):
    names, _ = follow("tutorial-tables.md")
    target, truth, audit = names["target"], names["truth"], names["audit"]
    assert names["model"].score(target, truth) > 0.9 > 0.7 > names["baseline"].score(target, truth)
    assert audit.accuracy > 0.85 > audit.unadapted_accuracy
    assert names["both"].score(names["clinic"], truth[names["rows"]]) > 0.88
    assert len(pd.read_csv("labels.csv")) == 30


def test_a_business_table(follow):
    names, _ = follow("tutorial-business.md")
    auc, audit = names["scores"].summary()["auc"], names["audit"]
    assert 0.07 < names["y"].mean() < 0.13
    assert min(auc["emfs"], auc["linear"]) > 0.85
    assert not names["scores"].advice().startswith("Use emfs")
    assert audit.accuracy > audit.unadapted_accuracy + 0.1
    assert set(names["importances"].nlargest(3).index) == {"bill", "usage", "plan"}
    assert names["sets"][np.arange(600), names["truth"].astype(int)].mean() > 0.85
    assert names["sets"].all(axis=1).mean() < 0.6
    assert names["flagged"][names["truth"]].mean() > 0.6
    assert np.mean(pd.read_csv("flagged.csv")["prediction"] == names["flagged"]) > 0.97


def test_several_sources(follow):
    names, _ = follow("tutorial-landmarks.md")
    unseen = ~names["known"]
    assert names["suspects"] == [2]
    assert names["model"].score(names["X"][unseen], names["activity"][unseen]) > 0.95
    assert {"prediction", "weight", "landmark", "suspect"} <= set(pd.read_csv("rows.csv"))


def test_a_cluster(follow):
    names, (*_, fit) = follow("tutorial-cluster.md")
    assert [target["rows"] for target in fit["targets"]] == [1000]
    assert np.mean(names["predictions"] == names["y"][3000:]) > 0.8


def test_serving(follow):
    pytest.importorskip("onnxruntime")
    names, _ = follow("tutorial-serving.md")
    assert list(names["label"]) == list(names["activities"]) == ["sit"] * 10
    expected = names["model"].predict_proba(names["rows"], sample_domain="p7")
    np.testing.assert_allclose(names["probabilities"], expected, atol=1e-3)


def test_extending(follow):
    before = list(ALIGNMENTS)
    try:
        names, _ = follow("extending.md")
    finally:
        ALIGNMENTS[:] = before
    assert names["accuracy"] > 0.9
    assert any(name.endswith("[mirrored]") for name in names["names"])


def test_wearables(follow):
    names, results = follow("tutorial-wearables.md")
    fit, predicted, added, _, _, _, audited, _, watched, again, smoothed = results

    assert [target["name"] for target in fit["targets"]] == ["p7", "p8"]
    assert all(target["known"] for target in predicted["targets"])
    assert added["targets"][0]["verdict"] != "low risk"
    assert "ever predicted" in " ".join(added["targets"][0]["reasons"])
    assert "left the source's range" in " ".join(added["targets"][0]["reasons"])
    assert (
        Path("ask.csv").read_text().splitlines()[0] in (DOCS / "tutorial-wearables.md").read_text()
    )
    audit = audited["batches"][0]["targets"][0]["audit"]
    assert audit["accuracy"] > 0.9 > audit["unadapted_accuracy"]
    assert [b["targets"][0]["drifted"] for b in watched["batches"]] == [False, False, True]
    assert watched["trends"][0]["trend"] == "rising"
    assert again["targets"][0]["answers"] == 0
    activities, bouts = ["sit", "walk", "stairs", "run"] * 2, pd.read_csv("bouts.csv")
    assert bouts["class"].tolist() == activities
    assert ",".join(bouts) in (DOCS / "tutorial-wearables.md").read_text()
    assert [own["seconds"] for own in smoothed["time_in_class"]] == pytest.approx([60] * 4, abs=6)
    assert np.mean(names["live"][:120] == np.repeat(activities, 15)) > 0.9
    assert names["drifted"] == [False, True]


def test_spectra(follow):
    names, _ = follow("tutorial-spectra.md")
    sugar, lot = names["rich"][:, 0], names["lot"]
    assert abs(names["assumed"].predict(lot).mean() - 5) < 0.3
    assert "assumed" in names["assumed"].held_back_
    assert np.abs(names["transferred"].predict(lot) - sugar).mean() < 0.1
    assert np.abs(names["model"].predict(names["coarse"]) - sugar).mean() < 0.1
    assert np.abs(pd.read_csv("predictions.csv")["prediction"] - sugar).mean() < 0.1
    np.testing.assert_allclose(
        pd.read_csv("corrected.csv", index_col=0), names["corrected"], atol=1e-3
    )
    assert np.abs(names["corrected"] - names["measure"](names["rich"])).mean(axis=None) < 0.05
