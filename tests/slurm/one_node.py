"""A real one-node Slurm on loopback, with its key, settings and state in one folder. Needs root."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from tests.support.processes import wait_for

PARTITION = "main"
SETTINGS = """
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName={partition} Nodes=ALL Default=YES State=DOWN
"""


def slurm(*command, **options):
    """Run one of Slurm's commands and return what it prints."""
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def jobs():
    return slurm("squeue", "--noheader", "--format=%i", "--sort=i").split()


@contextmanager
def _daemon(folder, *command):
    with (folder / f"{command[0]}.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            yield
        finally:
            process.terminate()
            process.wait()


@contextmanager
def one_node_slurm(folder):
    """Start the daemons, with the partition down. Stop them and every job afterwards."""
    folder.mkdir()
    host, key = socket.gethostname().partition(".")[0], folder / "munge.key"
    (folder / "slurm.conf").write_text(SETTINGS.format(host=host, folder=folder, partition=PARTITION))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    slurm("mungekey", "--create", f"--keyfile={key}")
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    with ExitStack() as stack:
        stack.enter_context(_daemon(folder, "munged", "-F", f"--socket={folder}/munge.socket", *files))
        wait_for((folder / "munge.socket").exists, 20)
        stack.enter_context(_daemon(folder, "slurmctld", "-D"))
        stack.enter_context(_daemon(folder, "slurmd", "-D"))
        wait_for(lambda: "idle" in slurm("sinfo", "--noheader", "--format=%T"), 60)
        try:
            yield
        finally:
            slurm("scancel", "--signal=KILL", f"--partition={PARTITION}")
            wait_for(lambda: not jobs(), 60)
