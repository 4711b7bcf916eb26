"""The real command in a process of its own, which meets its fate at a chosen change of a file."""

import errno
import itertools
import multiprocessing
import os
import signal
import sys
import threading

# Each process is forked from one that has done the imports, so it starts in no time.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        f"emfs_dask.{name}"
        for name in ("cli.results", "workflows.adapting", "workflows.asking", "workflows.checking")
    ]
    + ["emfs_dask.workflows.fitting", "emfs_dask.serving.exporting"]
)


def run_until(fate, change, line, *, within=""):
    """The exit status. The ``fate`` is "kill", "interrupt", or a "full disk" from then on.

    It comes before the ``change``-th renaming or deletion, from 0, of a path that has ``within``.
    """
    arguments = (fate, change, line, within, os.getcwd())  # noqa: PTH109
    process = _CONTEXT.Process(target=_run, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def _run(fate, change, line, within, folder):
    from emfs_dask.cli import main

    changes, lock = itertools.count(), threading.Lock()

    def watch(event, arguments):
        if event not in ("os.rename", "os.remove") or within not in str(arguments[0]):
            return
        with lock:
            number = next(changes)
        if number == change and fate != "full disk":
            os.kill(os.getpid(), signal.SIGKILL if fate == "kill" else signal.SIGINT)
        elif number >= change and fate == "full disk" and event == "os.rename":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["emfs", *line.split()]
    sys.addaudithook(watch)
    main()
