"""Holds real workers in the middle of a chosen stage, so that no test has to race the fit.

Dask loads this file into each worker as a preload script. Once the driver's log shows the stage,
each worker runs one more task, and then waits at the start of the next until the gate opens.
"""

import json
import os
import time
import uuid
from contextlib import ExitStack
from pathlib import Path


class Gate:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.env = {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([__file__]), "GATE": str(folder)}
        self._order = self.folder / "order.json"

    def close(self, log, stage):
        draft = self.folder / "draft"
        draft.write_text(json.dumps([str(log), stage, uuid.uuid4().hex]))
        draft.replace(self._order)

    def open(self):
        self._order.unlink(missing_ok=True)

    def drain(self):
        """Open, and return a test of whether the tasks that were held have ended."""
        notes = self._notes()
        self.open()
        return lambda: not any(note.exists() for note in notes)

    def held(self):
        """The process ids of the workers that wait."""
        return sorted(int(note.stem) for note in self._notes())

    def _notes(self):
        return list(self.folder.glob(f"*.{self.order()[2]}"))

    def has_worked(self, pid):
        return (self.folder / f"{pid}.worked").exists()

    def order(self):
        try:
            return tuple(json.loads(self._order.read_text()))
        except FileNotFoundError:
            return None


def dask_setup(worker):
    gate = Gate(os.environ["GATE"])
    executor = worker.executors["default"]
    submit = executor.submit
    passed_once = set()

    def wait_then_run(function, *arguments):
        order = gate.order()
        with ExitStack() as stack:
            if order and order[1] in Path(order[0]).read_text():
                if order in passed_once:
                    note = gate.folder / f"{os.getpid()}.{order[2]}"
                    note.touch()
                    stack.callback(note.unlink, missing_ok=True)
                    while gate.order() == order:
                        time.sleep(0.02)
                passed_once.add(order)
            (gate.folder / f"{os.getpid()}.worked").touch()
            return function(*arguments)

    def gated_submit(function, *arguments):
        no_work = all(task.prefix in ("shared", "demand") for task in worker.state.executing)
        if no_work:
            return submit(function, *arguments)
        return submit(wait_then_run, function, *arguments)

    executor.submit = gated_submit
