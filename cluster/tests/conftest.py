import os
import shutil
import signal
import sys
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import fsspec
import numpy as np
import pytest
from rigs import RECIPES, call
from rigs.gate import Gate
from rigs.job import Job, model_of, write_inputs
from rigs.s3 import ISOLATION, s3_server
from rigs.slurm import slurm as start_slurm
from threaded_cluster import QUIET_WHEN_IDLE

_TOOLS = ("ip", "mount", "openssl", "munged", "slurmctld", "slurmd", "slurmdbd", "mariadbd")


def _variable(setting):
    return "DASK_" + setting.upper().replace(".", "__").replace("-", "_")


@pytest.fixture(scope="session", autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "DASK_", "FSSPEC_", "SLURM_", "SBATCH_", "SQUEUE_")):
                patch.delenv(name)
        for name, value in {
            **ISOLATION,
            **{_variable(name): str(value) for name, value in QUIET_WHEN_IDLE.items()},
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }.items():
            patch.setenv(name, value)
        path = [str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin", "/sbin"]
        patch.setenv("PATH", os.pathsep.join(path))
        if os.geteuid() != 0 or not all(map(shutil.which, _TOOLS)):
            pytest.exit("These tests need root, and cluster/install-test-tools.sh run once.", 2)
        # So that stopping the tests stops the rigs too.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        yield


@pytest.fixture(scope="session")
def shared():
    """A folder with a short path, which every test host sees."""
    with tempfile.TemporaryDirectory(prefix="emfs-rigs-", dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def certificates(shared):
    call(RECIPES / "hosts" / "make-certificates.sh", shared / "certificates")
    return shared / "certificates"


@pytest.fixture(scope="session")
def session_gate(shared):
    (shared / "gate").mkdir()
    return Gate(shared / "gate")


@pytest.fixture
def gate(session_gate):
    yield session_gate
    session_gate.open()


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_inputs(folder)
    return folder


@pytest.fixture
def method():
    """Tests of the other commands in `rigs.job` override this by parametrizing it."""
    return "fit"


@pytest.fixture
def job(method, inputs, shared, gate):
    with closing(Job(method, inputs, shared, gate)) as job:
        yield job


@pytest.fixture(scope="session")
def undisturbed_runs(inputs, shared, session_gate, tmp_path_factory):
    @cache
    def run_once(method):
        run = tmp_path_factory.mktemp(f"undisturbed-{method}")
        with closing(Job(method, inputs, shared, session_gate)) as job:
            job.complete_here(run)
        return run

    return run_once


@pytest.fixture
def undisturbed(undisturbed_runs, method):
    """The folder of a run that nothing happened to."""
    return undisturbed_runs(method)


@pytest.fixture
def assert_undisturbed(undisturbed):
    return lambda run: np.testing.assert_equal(model_of(run), model_of(undisturbed))


@pytest.fixture(scope="session")
def s3(shared):
    """Storage options for a server on loopback that has the bucket ``runs``."""
    with s3_server(shared / "s3.log") as options:
        fsspec.filesystem("s3", **options).mkdir("runs")
        yield options


@pytest.fixture(scope="module")
def slurm_rig(shared):
    with start_slurm(Path(tempfile.mkdtemp(dir=shared))) as rig:
        yield rig


@pytest.fixture
def slurm(slurm_rig, monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CONF", slurm_rig.env["SLURM_CONF"])
    monkeypatch.chdir(tmp_path)
    yield slurm_rig
    slurm_rig.cancel_all()
