import os
import subprocess
import sys

SCRIPT = """
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits
from emfs_dask.estimators.inputs import gather_inputs
from emfs_dask.estimators.tables import make_table
from emfs_dask.engine.runner import Runner

def threads(block=None):
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

before = threads()
table = make_table(gather_inputs(np.ones((400, 2)), np.arange(400) % 2), classify=True)
inside = Runner().reduce("look", table.in_blocks_of(10), threads)
after = threads()
with threadpool_limits(3):
    print(set(before), set(inside), set(after), set(threads()))
"""


def test_tasks_get_one_blas_thread_and_the_user_gets_theirs_back():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, check=True
    )
    before, inside, after, settable = done.stdout.split()
    assert (inside, after, settable) == ("{1}", before, "{3}")
