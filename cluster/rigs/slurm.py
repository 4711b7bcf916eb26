"""A real SLURM of one node, with its own configuration, key and state."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from processes import Process, wait_until

from rigs import call

_CONFIGURATION = """\
ClusterName=emfs
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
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

    def is_idle(self):
        env = {**os.environ, **self.env}
        answer = subprocess.run(["sinfo", "-h", "-o", "%T"], env=env, capture_output=True)
        return answer.stdout.split()[:1] == [b"idle"]


@contextmanager
def slurm(folder):
    """``folder`` needs a short path, since it holds a socket."""
    host = socket.gethostname().partition(".")[0]
    text = _CONFIGURATION.format(host=host, folder=folder, ports=_free_ports(2))
    (folder / "slurm.conf").write_text(text)
    key = folder / "munge.key"
    key.touch(mode=0o600)
    key.write_bytes(os.urandom(128))
    rig = Slurm(folder)
    with ExitStack() as stack:

        def start(*command):
            return stack.enter_context(Process(command, folder / f"{command[0]}.log", env=rig.env))

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munged = start(
            "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files
        )
        munged.wait_for((folder / "munge.socket").exists, "munge's socket")
        controller = start("slurmctld", "-D")
        controller.wait_for_text("Running as primary controller")
        node = start("slurmd", "-D", "-N", "node")
        node.wait_for(rig.is_idle, "the node to be idle")
        stack.callback(rig.cancel_all)
        yield rig


def _free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]
