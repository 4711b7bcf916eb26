"""A real SLURM, with its own configuration, key and state: one node, or a site of two clusters."""

import itertools
import os
import socket
import subprocess
import uuid
from contextlib import ExitStack, contextmanager
from functools import partial

from processes import Process, wait_until

from rigs import call

_CONFIGURATION = """\
ClusterName={name}
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={munge}
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=2
KillWait=10
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000
PartitionName=main Nodes=node Default=YES MaxTime=INFINITE State=UP
PartitionName=closed Nodes=node MaxTime=INFINITE State=DOWN
"""
_ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort={port}
AccountingStoragePass={munge}
"""
_DATABASE_DAEMON = """\
AuthType=auth/munge
AuthInfo=socket={munge}
DbdHost={host}
DbdAddr=127.0.0.1
DbdPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
MessageTimeout=60
SlurmUser=root
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={database_port}
StorageUser=slurm
StoragePass={password}
"""
_HOST = socket.gethostname().partition(".")[0]


class Slurm:
    """Jobs in the partition ``closed`` wait for ever."""

    def __init__(self, folder):
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}

    def call(self, *command):
        return call(*command, env={**os.environ, **self.env})

    def jobs(self, *states):
        """The ids of the jobs in these states; by default, of all that have not ended."""
        wanted = [f"--states={','.join(states)}"] if states else []
        return self.call("squeue", "--noheader", "--format=%i", *wanted).split()

    def wait_until_empty(self):
        wait_until(lambda: not self.jobs(), "the jobs to end", lambda: self.call("squeue"))

    def cancel_all(self):
        if jobs := self.jobs():
            self.call("scancel", *jobs)
        self.wait_until_empty()

    def succeeds(self, *command):
        env = {**os.environ, **self.env}
        return subprocess.run(command, env=env, capture_output=True).returncode == 0

    def is_idle(self):
        env = {**os.environ, **self.env}
        answer = subprocess.run(["sinfo", "-h", "-o", "%T"], env=env, capture_output=True)
        return answer.stdout.split()[:1] == [b"idle"]


@contextmanager
def slurm(folder):
    """One cluster whose node runs jobs. ``folder`` needs a short path, since it holds a socket."""
    with ExitStack() as stack:
        rig = _start_controller(stack, folder, "emfs", _start_munge(stack, folder))
        node = _start(stack, folder, "slurmd", "-D", "-N", "node")
        node.wait_for(rig.is_idle, "the node to be idle")
        stack.callback(rig.cancel_all)
        yield rig


@contextmanager
def slurm_site(folder, *names):
    """Clusters that reach each other through one accounting database. Their jobs never start."""
    with ExitStack() as stack:
        munge = _start_munge(stack, folder)
        accounting = _ACCOUNTING.format(port=_start_accounting(stack, folder, munge), munge=munge)
        rigs = [_start_controller(stack, folder / n, n, munge, accounting) for n in names]
        for rig, name in itertools.product(rigs, names):
            wait_until(partial(rig.succeeds, "squeue", f"--clusters={name}"), f"{name} to register")
        yield rigs


def _start(stack, folder, *command):
    return stack.enter_context(
        Process(command, folder / f"{command[0]}.log", env=Slurm(folder).env)
    )


def _start_munge(stack, folder):
    """The path of its socket."""
    key, path = folder / "munge.key", folder / "munge.socket"
    key.touch(mode=0o600)
    key.write_bytes(os.urandom(128))
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    munged = _start(stack, folder, "munged", "--foreground", "--force", f"--socket={path}", *files)
    munged.wait_for(path.exists, "munge's socket")
    return path


def _start_controller(stack, folder, name, munge, more=""):
    folder.mkdir(exist_ok=True)
    values = {"name": name, "host": _HOST, "folder": folder, "munge": munge}
    (folder / "slurm.conf").write_text(_CONFIGURATION.format(**values, ports=_free_ports(2)) + more)
    _start(stack, folder, "slurmctld", "-D").wait_for_text("Running as primary controller")
    return Slurm(folder)


def _start_accounting(stack, folder, munge):
    """MariaDB and slurmdbd. Returns the port of the latter."""
    port, database_port = _free_ports(2)
    password = uuid.uuid4().hex
    (folder / "user.sql").write_text(f"GRANT ALL ON *.* TO slurm IDENTIFIED BY '{password}';\n")
    options = ["--no-defaults", f"--datadir={folder}/data", "--user=root", "--skip-name-resolve"]
    options += ["--innodb-log-file-size=8M", "--innodb-flush-method=nosync", "--debug-no-sync"]
    call("mariadb-install-db", *options, "--skip-test-db")
    options += [f"--socket={folder}/database.socket", f"--init-file={folder}/user.sql"]
    options += ["--bind-address=127.0.0.1", f"--port={database_port}"]
    _start(stack, folder, "mariadbd", *options).wait_for_text("ready for connections")
    settings = folder / "slurmdbd.conf"
    settings.touch(mode=0o600)
    values = {"host": _HOST, "folder": folder, "munge": munge, "password": password}
    settings.write_text(_DATABASE_DAEMON.format(**values, port=port, database_port=database_port))
    _start(stack, folder, "slurmdbd", "-D").wait_for_text("started")
    return port


def _free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]
