"""A scheduler and workers on hosts of their own, started by the recipes in ``cluster/hosts``."""

import itertools
import json
import sys
from contextlib import ExitStack, contextmanager

from processes import Process

from rigs import RECIPES, call
from rigs.network import network
from rigs.s3 import s3_server

_S3_CALL = """
import json, sys, fsspec
options, method, arguments, keywords = json.loads(sys.argv[1])
print(json.dumps(getattr(fsspec.filesystem("s3", **options), method)(*arguments, **keywords)))
"""


class Hosts:
    """Only the driver's host sees ``drivers_disk``. All else that they share is the S3 server."""

    def __init__(self, hosts, storage, certificates, drivers_disk, logs, env, stack):
        self.driver = hosts["driver"]
        self.storage = storage
        self._hosts, self._certificates, self._hidden = hosts, certificates, drivers_disk
        self._logs, self._env, self._stack = logs, env, stack
        self._numbers = itertools.count()
        self.running = {}

    @property
    def options(self):
        """What ``emfs`` needs to join the scheduler and reach the store."""
        options = [f"--scheduler=tls://{self._hosts['scheduler'].address}:8786"]
        options += [f"--tls-{n}={self._certificates}/{n}.pem" for n in ("ca", "cert", "key")]
        options += [f"--storage-option={key}={value}" for key, value in self.storage.items()]
        return [*options, "--connect-timeout=300"]

    def start(self, *names):
        """Start those that are not running, and wait until they are ready."""
        started = [name for name in names if name not in self.running]
        for name in started:
            script = "start-scheduler.sh" if name == "scheduler" else "start-workers.sh"
            words = [
                RECIPES / "hosts" / script,
                self._certificates,
                self._hosts["scheduler"].address,
            ]
            words += [] if name == "scheduler" else ["--memory-limit", "1GB"]
            command = self._hosts[name].command(*words, hiding=self._hidden)
            log = self._logs / f"{name}-{next(self._numbers)}.log"
            process = Process(command, log, env=self._env, cwd="/")
            self.running[name] = self._stack.enter_context(process)
        for name in started:
            ready = "Scheduler at" if name == "scheduler" else "Registered to"
            self.running[name].wait_for_text(ready)

    def kill(self, *names):
        """As if their hosts had crashed."""
        for name in names:
            if name in self.running:
                self.running.pop(name).kill_all()

    def s3(self, method, *arguments, **keywords):
        """Call a method of the S3 file system from the driver's host."""
        request = json.dumps([self.storage, method, arguments, keywords], default=str)
        return json.loads(call(*self.driver.command(sys.executable, "-c", _S3_CALL, request)))


@contextmanager
def cluster_of_hosts(certificates, drivers_disk, logs, env):
    with ExitStack() as stack:
        hosts = stack.enter_context(network("s3", "driver", "scheduler", "worker1", "worker2"))
        storage = stack.enter_context(s3_server(logs / "hosts-s3.log", hosts["s3"]))
        cluster = Hosts(hosts, storage, certificates, drivers_disk, logs, env, stack)
        cluster.s3("mkdir", "runs")
        yield cluster
