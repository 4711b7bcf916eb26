"""From a folder of sessions to a model with one command, and on to new sessions with no options."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from emfs_dask.cli import app
from emfs_dask.errors import InputError

OPTIONS = """\
pattern: "{domain}/{sensor}.csv"
time: millis
time-unit: ms
intervals: labels.csv
rename: {Gyroscope: gyro}
length: 1
kernel: poly
max-rounds: 1
no-report: true
"""


def run(*words):
    done = CliRunner().invoke(app, list(words), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def write_session(folder, seed, order):
    """Ten seconds of each activity. Only the slower sensor tells them apart."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    for name, rate in {"Accelerometer": 25, "Gyroscope": 10}.items():
        t = np.arange(20 * rate + 1) / rate
        turning = (name == "Gyroscope") & ((t < 10) == (order[0] == "turn"))
        frame = pd.DataFrame({"millis": 1000 * t, "x": rng.normal(size=len(t)) + 5 * turning})
        frame.to_csv(folder / f"{name}.csv", index=False)
    labels = pd.DataFrame({"start": [0, 10_000], "end": [10_000, 20_000], "activity": order})
    labels.to_csv(folder / "labels.csv", index=False)


def test_fit_and_predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, folder in enumerate(["study/p", "study/q", "new/r", "later"]):
        write_session(tmp_path / folder, seed, ["sit", "turn"][:: (-1) ** seed])
    (tmp_path / "study.yaml").write_text(OPTIONS)
    run("fit", "study", "new", "--options", "study.yaml", "-o", "run")

    (tmp_path / "later" / "labels.csv").rename("truth.csv")
    run("predict", "run", "later", "-o", "later.csv")
    assert pd.read_csv("later.csv")["prediction"].tolist() == ["turn"] * 10 + ["sit"] * 10
    scored = ["predict", "run", "later", "--intervals", "truth.csv", "--json", "-o"]
    assert json.loads(run(*scored, "later.csv"))["accuracy"] == 1
    with pytest.raises(InputError, match="would overwrite"):
        run(*scored, "truth.csv")
