"""Invented assays and spectra, and a way to run commands beside the labs' files."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from emfs_dask.cli import app

CASES = Path(__file__).parent / "cases" / "labs"
CENTRES = 3 * np.array([[1, 0, 0, 1, 0, 0], [0, 1, 0, 1, 0, 0], [0, 0, 1, -1, 0, 0]], dtype=float)
GRID = np.arange(900, 1060, 2)


def assay(n_rows, seed, priors=(1, 1, 1)):
    """The columns a to d tell the class, and e and f are noise."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, n_rows, p=np.divide(priors, sum(priors)))
    x = pd.DataFrame(CENTRES[y] + rng.normal(size=(n_rows, 6)) + 10, columns=list("abcdef"))
    return x, np.array(["case", "control", "other"])[y]


def with_codes(x, seed=0):
    rng = np.random.default_rng(seed)
    return x.assign(sex=rng.choice(["f", "m"], len(x)), smoker=rng.integers(2, size=len(x)))


def other_lab(x):
    return x.assign(a=2 * x["a"] + 5, b=x["b"] - 4)


def spectra(n_rows, seed, mean=5.0, grid=GRID, other=False):
    """The analyte's band overlaps two others. The ``other`` instrument reads 1 nm off, and high."""
    rng = np.random.default_rng(seed)
    amounts = rng.normal([mean, 5, 5], 1, size=(n_rows, 3))
    at = np.asarray(grid) + other
    bands = np.exp(-np.square((at - np.array([[960], [985], [1020]])) / 25))
    x = amounts @ bands * (1.1 if other else 1) + other * np.exp(-np.square((at - 950) / 40)) * 2
    x += np.random.default_rng([seed, other]).normal(0, 0.01, x.shape)
    return pd.DataFrame(x, columns=[f"{own:g}" for own in grid]), amounts[:, 0]


def rmse(found, truth):
    return float(np.sqrt(np.mean(np.square(np.asarray(found, float) - np.asarray(truth, float)))))


def commands_in(folder, monkeypatch):
    """A function that runs a command there, and gives its JSON."""
    monkeypatch.chdir(folder)
    Path("cases").symlink_to(CASES)

    def run(command):
        done = CliRunner().invoke(app, [*shlex.split(command), "--json"], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return run
