"""``emfs landmarks`` survives what ``emfs fit`` does."""

import os
import signal

import pytest
from rigs.disk import small_disk
from rigs.job import COLLECTING, LOCAL, TWO_WORKERS, WRITING, chunks


@pytest.fixture
def method():
    return "landmarks"


def test_killed_workers_cost_only_time(job, gate, tmp_path, assert_undisturbed):
    driver = job.hold(tmp_path / "run", *TWO_WORKERS, at=WRITING)
    os.kill(gate.held()[0], signal.SIGKILL)
    job.move_on(driver, COLLECTING)
    os.kill(gate.held()[0], signal.SIGKILL)
    gate.open()
    driver.ends_with(0)
    assert_undisturbed(tmp_path / "run")


def test_one_run_outlives_a_full_disk_ctrl_c_a_kill_and_damage(
    job, gate, tmp_path, assert_undisturbed
):
    with small_disk(tmp_path / "disk", "64m") as disk:
        run = disk.folder / "run"
        driver = job.hold(run, *LOCAL, at=WRITING)
        disk.fill()
        gate.open()
        assert "No space" in driver.ends_with(2)
        disk.make_room()

        driver = job.hold(run, *LOCAL, at="Weighing each source's rows")
        driver.send(signal.SIGINT)
        assert "Reused the features" in driver.ends_with(130)

        driver = job.hold(run, *LOCAL, at=COLLECTING)
        driver.send(signal.SIGKILL)
        assert "Reused the consensus" in driver.ends_with(-signal.SIGKILL)
        gate.open()

        deleted, truncated, *_ = chunks(run / "map.zarr", "features")
        deleted.unlink()
        os.truncate(truncated, 1000)
        assert "Reused the weights" in job.complete_here(run)
        assert_undisturbed(run)
