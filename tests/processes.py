"""Real child processes for tests: waiting on conditions, and seeing that none is left."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

PATIENCE = 300  # seconds: only a hang takes this long, even on a busy machine


def wait_until(condition, what, explain=lambda: ""):
    """The first true value of ``condition()``."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}.\n{explain()}"
        time.sleep(0.02)
    return value


def _heed_signals():
    """A background job ignores these, unlike a command in a terminal."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Process:
    """A command in a session of its own, as a terminal would run it, with its output in a file."""

    def __init__(self, command, log, *, env=None, cwd=None):
        self.log = Path(log)
        with self.log.open("wb") as file:
            self._popen = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                env={**os.environ, **(env or {})},
                cwd=cwd,
                start_new_session=True,
                preexec_fn=_heed_signals,
            )
        self.pid = self._popen.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_all()

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def running(self):
        return self._popen.poll() is None

    def members(self):
        """The living processes of its session: itself and all that it started."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == self.pid and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def wait_for(self, condition, what):
        """Like `wait_until`, but fails at once if the command has ended without it."""

        def reached():
            running = self.running
            value = condition()
            assert value or running, f"It ended before {what}.\n{self.output}"
            return value

        return wait_until(reached, what, lambda: self.output)

    def wait_for_text(self, text):
        self.wait_for(lambda: text in self.output, repr(text))

    def send(self, number):
        """SIGINT goes to the whole group, as Ctrl-C does. Others go to the command alone."""
        if number == signal.SIGINT:
            os.killpg(self.pid, number)
        else:
            self._popen.send_signal(number)

    def finish(self):
        """Its exit status, once it has ended and left no process behind."""
        wait_until(lambda: not self.running, "the command to end", lambda: self.output)
        wait_until(lambda: not self.members(), "its children to end", lambda: self.members())
        return self._popen.returncode

    def kill_all(self):
        while members := self.members():
            for member in members:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            time.sleep(0.02)
        self._popen.wait()
