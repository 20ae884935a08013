"""Network namespaces that stand for hosts, and a single-node Slurm inside one. Making them needs root."""

import socket
import subprocess
import uuid
from contextlib import ExitStack, contextmanager

from helpers.processes import service
from helpers.support import wait_for


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


@contextmanager
def host():
    """Yields the namespace's name. It has loopback, and no way out."""
    name = f"shardmill-{uuid.uuid4().hex[:8]}"
    ip("netns", "add", name)
    try:
        ip("-n", name, "link", "set", "lo", "up")
        yield name
    finally:
        ip("netns", "delete", name)


def on(name):
    """The words that run a command on that host."""
    return ["ip", "netns", "exec", name]


@contextmanager
def network(count):
    """Yields hosts with the addresses 10.77.0.1, 10.77.0.2 and so on. Each one's interface is `lan`."""
    with ExitStack() as stack:
        hub, *others = hosts = [stack.enter_context(host()) for _ in range(count)]
        ip("-n", hub, "link", "add", "name", "lan", "type", "bridge")
        for number, other in enumerate(others):
            port = f"port{number}"
            ip("-n", hub, "link", "add", "name", port, "type", "veth", "peer", "name", "lan", "netns", other)
            ip("-n", hub, "link", "set", "dev", port, "master", "lan", "up")
        for number, name in enumerate(hosts, 1):
            ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "lan")
            ip("-n", name, "link", "set", "dev", "lan", "up")
        yield hosts


class Slurm:
    def __init__(self, name, folder):
        self.host, self.environment = name, {"SLURM_CONF": str(folder / "slurm.conf")}

    def ask(self, *command):
        words = [*on(self.host), "env", f"SLURM_CONF={self.environment['SLURM_CONF']}", *command]
        return subprocess.run(words, capture_output=True, text=True).stdout.strip()

    def states(self):
        """Of the jobs that have not ended."""
        return self.ask("squeue", "--noheader", "--format=%T").split()


@contextmanager
def slurm(folder):
    node = socket.gethostname().partition(".")[0]
    settings = f"""
        ClusterName=test SlurmctldHost={node}(10.77.0.1) SlurmUser=root AuthType=auth/none CredType=cred/none
        ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none MailProg=/bin/true KillWait=2
        StateSaveLocation={folder} SlurmdSpoolDir={folder}
        SlurmctldPidFile={folder}/ctld.pid SlurmdPidFile={folder}/d.pid
        SelectType=select/cons_tres SlurmdParameters=config_overrides ReturnToService=2
        SchedulerParameters=sched_interval=1,batch_sched_delay=0
    """
    nodes = [f"NodeName={node} NodeAddr=10.77.0.1 CPUs=4 RealMemory=16000", "PartitionName=main Nodes=ALL Default=YES"]
    (folder / "slurm.conf").write_text("\n".join([*settings.split(), *nodes, ""]))
    # Naming the plugin stops slurmd from looking for cgroups, which nothing here uses.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    with network(2) as (name, _), ExitStack() as daemons:
        cluster = Slurm(name, folder)
        for daemon in "slurmctld", "slurmd":
            daemons.enter_context(service([*on(name), daemon, "-D"], folder / f"{daemon}.log", cluster.environment))
        wait_for(lambda: cluster.ask("sinfo", "--noheader", "--format=%T") == "idle", 60, 0.3)
        yield cluster
