"""The walk through the loop runs as it is printed, and what it says of each step holds."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from emfs_dask.cli import app

ROOT = Path(__file__).parent.parent
QUICKER = {"fit": ["--no-report", "--no-store"], "adapt": ["--no-report"]}


@pytest.mark.filterwarnings("ignore::emfs_dask.errors.AdaptationWarning")
def test_the_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, results = (ROOT / "docs" / "loop.md").read_text(), []
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "python":
            monkeypatch.setattr(sys, "argv", words)
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")
            continue
        words += [*QUICKER.get(words[0], []), "--json"]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        results.append(json.loads(done.stdout))
    fit, predicted, added, _, _, _, audited, _, watched, again = results

    assert [target["name"] for target in fit["targets"]] == ["p7", "p8"]
    assert all(target["known"] for target in predicted["targets"])
    assert added["targets"][0]["verdict"] != "low risk"
    assert "left the source's range" in " ".join(added["targets"][0]["reasons"])
    assert Path("ask.csv").read_text().splitlines()[0] in page
    audit = audited["batches"][0]["targets"][0]["audit"]
    assert audit["accuracy"] > 0.9 > audit["unadapted_accuracy"]
    assert [b["targets"][0]["drifted"] for b in watched["batches"]] == [False, False, True]
    assert watched["trends"][0]["trend"] == "rising"
    assert again["targets"][0]["answers"] == 0
