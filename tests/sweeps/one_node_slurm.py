"""A real SLURM of one node, bound to loopback, that lives in a temporary folder."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,max_array_tasks=2
SlurmdParameters=config_overrides
ReturnToService=2
MaxArraySize=10
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 State=UNKNOWN
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP GraceTime=600
PartitionName=urgent Nodes=ALL PriorityTier=2 MaxTime=INFINITE State=UP
"""


def wait_for(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def one_node_slurm(monkeypatch):
    path = f"{os.environ['PATH']}:/usr/sbin"
    programs = {
        name: shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd", "sbatch")
    }
    if missing := [name for name, found in programs.items() if not found]:
        pytest.skip(f"SLURM is not installed: there is no {missing[0]}")
    # pytest's own folders are too deep for a Unix socket's name.
    with tempfile.TemporaryDirectory(prefix="slurm", ignore_cleanup_errors=True) as folder:
        home, user = Path(folder), getpass.getuser()
        host, ports = socket.gethostname().partition(".")[0], [_free_port(), _free_port()]
        for name in ("state", "spool"):
            (home / name).mkdir()
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "slurm.conf").write_text(
            CONFIG.format(host=host, ports=ports, user=user, home=home)
        )
        monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        munge_files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        daemons = []

        def start(name, *options):
            with open(home / f"{name}.log", "wb") as log:
                daemons.append(subprocess.Popen([programs[name], *options], stdout=log, stderr=log))

        try:
            start(
                "munged", "--foreground", "--force", f"--socket={home}/munge.socket", *munge_files
            )
            wait_for((home / "munge.socket").exists, "munged", 30)
            start("slurmctld", "-D")
            start("slurmd", "-D", "-N", host)
            wait_for(lambda: slurm("sinfo", "-h", "-o", "%t").strip() == "idle", "the node", 60)
            yield
            assert not slurm("squeue", "-h")
        finally:
            if slurm("squeue", "-h"):
                slurm("scancel", "--user", user)
                time.sleep(15)
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(30)
            for log in home.glob("*.log"):
                print(log.name, log.read_text()[-3000:])
