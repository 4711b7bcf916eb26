"""One small job that has several tasks in every stage, run by the real command."""

import itertools
import re
import sys
from contextlib import ExitStack, chdir

import numpy as np
import pandas as pd
from processes import Process
from threaded_cluster import threaded_cluster
from typer.testing import CliRunner

from emfs_dask.cli import app
from emfs_dask.storage.bundle import read_bundle
from emfs_dask.storage.location import Location

LOCAL = ("--workers", "1", "--memory-limit", "1GB")
TWO_WORKERS = ("--workers", "2", "--memory-limit", "1GB")
WRITING, SCORING = "Writing the map", "Round 2: scoring features"
COLLECTING = "Collecting the landmarks"
_COLUMNS = 12
_ARGUMENTS = {
    "fit": [
        *("source.parquet", "target.parquet", "--label", "label", "--scale", "standard"),
        *("--features-per-round", "10", "--max-rounds", "3", "--scoring", "exact"),
    ],
    "landmarks": [
        *("people.parquet", "--label", "label", "--domain", "person", "--scale", "standard"),
        *("--n-components", "64", "--sigma", "median"),
    ],
}


def write_inputs(folder):
    """A source of three people, and a shifted target. Classes differ in mean and in spread."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(3, _COLUMNS))
    for name, n_rows, shift in (("source", 48_000, 0.0), ("target", 900, 0.5)):
        label = random.integers(3, size=n_rows)
        noise = random.normal(size=(n_rows, _COLUMNS)) * (1 + label[:, None] / 2)
        frame = pd.DataFrame((0.6 * centres[label] + noise + shift).astype(np.float32))
        frame = frame.add_prefix("x").assign(label=np.array(["sit", "walk", "run"])[label])
        frame.to_parquet(folder / f"{name}.parquet")
        if name == "source":
            people = np.array(["p1", "p2", "p3"])[3 * np.arange(n_rows) // n_rows]
            frame.assign(person=people).to_parquet(folder / "people.parquet")


class Driver(Process):
    """One run of ``emfs``. However it ends, it shows no traceback and leaves no process."""

    def ends_with(self, status):
        assert (found := self.finish()) == status, f"Exit status {found}.\n{self.output}"
        assert "Traceback" not in self.output, self.output
        return self.output


class Job:
    """Starts ``emfs fit`` or ``emfs landmarks`` on the inputs, always with the same settings."""

    _numbers = itertools.count()

    def __init__(self, method, inputs, logs, gate):
        self._method, self.inputs, self._logs, self._gate = method, inputs, logs, gate
        self._drivers = ExitStack()

    def arguments(self, run):
        return [self._method, *_ARGUMENTS[self._method], "--output", run]

    def start(self, run, *options, hold_at=None, host=None, report=False):
        """With ``hold_at``, the workers will stop partway through that stage."""
        log = self._logs / f"driver-{next(self._numbers)}.log"
        log.touch()
        if hold_at:
            self._gate.close(log, hold_at)
        command = [sys.executable, "-m", "emfs_dask", *self.arguments(run), *options]
        command += [] if report else ["--no-report"]
        command = host.command(*command) if host else command
        driver = Driver(command, log, env=self._gate.env, cwd=self.inputs)
        return self._drivers.enter_context(driver)

    def hold(self, run, *options, at, **more):
        """A driver that is partway through the stage ``at``, and stays there."""
        driver = self.start(run, *options, hold_at=at, **more)
        driver.wait_for(self._gate.held, f"a worker to be held in {at!r}")
        return driver

    def move_on(self, driver, stage):
        """Let a held driver go on until it is partway through a later ``stage``."""
        self._gate.close(driver.log, stage)
        driver.wait_for(self._gate.held, f"a worker to be held in {stage!r}")

    def complete(self, run, *options, **more):
        return self.start(run, *options, **more).ends_with(0)

    def complete_here(self, run, *options):
        """Like `complete`, with driver and workers in this process, which saves the imports."""
        with threaded_cluster((1, "1GB"), (1, "1GB")) as client, chdir(self.inputs):
            words = [*self.arguments(run), *options, "--scheduler", client.scheduler.address]
            done = CliRunner().invoke(
                app, [*map(str, words), "--no-report"], catch_exceptions=False
            )
        assert done.exit_code == 0, done.output
        return done.output

    def close(self):
        self._drivers.close()


def chunks(store, array):
    return sorted(path for path in store.glob(f"g*/{array}/c/*/*") if path.name.isdigit())


def reused_tiles(output):
    """How many of the map's tiles a run says that it found, and how many there are."""
    found = re.search(r"Reused (\d+) of the map's (\d+) tiles", output)
    assert found, output
    return int(found[1]), int(found[2])


def model_of(run):
    """All that the saved model holds, to compare bit for bit with ``np.testing.assert_equal``."""
    return read_bundle(Location.parse(run) / "model.zarr", "model")
