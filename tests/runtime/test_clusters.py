"""Workers that the run starts itself: through a real Slurm, and on hosts that share no loopback."""

import json
import signal
import subprocess
import sys

import pytest

from helpers import namespaces
from helpers.jobs import make_job, run_inline
from helpers.processes import Family
from helpers.support import data_files, flags, wait_for, write_lines

pytestmark = pytest.mark.outside

JOB = """
runner: dask
workers: 2
dask_cluster: dask_jobqueue.SLURMCluster
dask_settings:
  cores: 2
  memory: 2GB
  walltime: 00:10:00
  interface: lan
  queue: {queue}
"""

# A cluster manager whose jobs run on the hosts that it is given, one on each.
MANAGER = """
from dask_jobqueue.local import LocalCluster, LocalJob

class HostJob(LocalJob):
    def __init__(self, *arguments, hosts, name, **settings):
        super().__init__(*arguments, name=name, **settings)
        if name.rpartition("-")[2].isdigit():
            self._command_template = f"ip netns exec {hosts[int(name.rpartition('-')[2])]} {self._command_template}"

class HostCluster(LocalCluster):
    job_cls = HostJob
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with namespaces.slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def job(tmp_path):
    """The inline run also fetches the tokenizer, which no namespace could."""
    options = make_job("corpus", tmp_path / "in") | {"shuffle": True, "pack": "whole", "seq_len": 64}
    run_inline("corpus", options, tmp_path / "expected")
    return options


def start(host, job, folder, *more, env):
    command = [sys.executable, "-m", "flows", "corpus", *flags(job), "--output", folder / "out", *more]
    return Family([*namespaces.on(host), *command], env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def start_on_slurm(slurm, job, folder, queue="main"):
    config = write_lines(folder / "slurm.yaml", [JOB.format(queue=queue)])
    return start(slurm.host, job, folder, "--config", config, env=slurm.environment)


def receipts(folder):
    return len(list(folder.glob("out/.shardmill/cache/*/*.receipt")))


def assert_same_as_inline(run, folder):
    _, errors = run.communicate(timeout=300)
    assert (run.returncode, "Traceback" in errors) == (0, False), errors
    assert data_files(folder / "out") == data_files(folder / "expected")


def test_slurm_runs_the_tasks_and_its_jobs_end_with_the_run(slurm, job, tmp_path):
    with start_on_slurm(slurm, job, tmp_path) as run:
        wait_for(lambda: slurm.states() == ["RUNNING"] or run.poll() is not None, pause=0.3)
        assert_same_as_inline(run, tmp_path)
    wait_for(lambda: not slurm.states(), 20, 0.3)
    assert "walltime" not in (tmp_path / "out/manifest.json").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_cancels_its_jobs(slurm, job, tmp_path, number):
    with start_on_slurm(slurm, job, tmp_path) as run:
        wait_for(lambda: slurm.states() == ["RUNNING"] or run.poll() is not None, pause=0.3)
        run.send_signal(number)
        assert run.wait(100) in (130, -signal.SIGKILL)
        wait_for(lambda: not slurm.states(), 60, 0.3)
        run.wait_until_gone()


def test_a_run_whose_jobs_have_all_ended_fails_with_one_message(slurm, job, tmp_path):
    with start_on_slurm(slurm, job | {"dask_wait": 1}, tmp_path) as run:
        wait_for(lambda: receipts(tmp_path) >= 8 or run.poll() is not None)
        slurm.ask("scancel", "--name", "shardmill")
        _, errors = run.communicate(timeout=200)
    assert (run.returncode, "Every Dask worker has ended" in errors, "Traceback" in errors) == (1, True, False), errors


def test_a_job_that_slurm_refuses_is_one_message(slurm, job, tmp_path):
    with start_on_slurm(slurm, job, tmp_path, queue="absent") as run:
        _, errors = run.communicate(timeout=100)
    assert (run.returncode, "invalid partition" in errors, "Traceback" in errors) == (2, True, False), errors


def test_a_run_across_hosts_needs_its_password_and_survives_a_cut_link(job, tmp_path):
    (tmp_path / "hosts.py").write_text(MANAGER)
    with namespaces.network(3) as (head, *workers):
        settings = {"cores": 1, "memory": "2GB", "interface": "lan", "hosts": workers}
        cluster = {"runner": "dask", "workers": 2, "dask_cluster": "hosts.HostCluster"}
        env = {"PYTHONPATH": ":".join([str(tmp_path), *filter(None, sys.path)])}
        env |= {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "10s", "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "12s"}
        with start(head, job | cluster, tmp_path, "--dask_settings", json.dumps(settings), env=env) as run:
            wait_for(lambda: receipts(tmp_path) >= 8 or run.poll() is not None)
            assert run.poll() is None, run.stderr.read()
            assert all(subprocess.check_output(["ip", "netns", "pids", each]) for each in workers)
            namespaces.ip("-n", workers[1], "link", "set", "dev", "lan", "down")
            assert status_without_password(run, head, workers[0]) == "401"
            assert_same_as_inline(run, tmp_path)


def status_without_password(run, head, host):
    """What the run's Prefect server says to a stranger on a worker's host."""
    servers = [f"pid={each.pid}," for each in run.members() if "prefect.server" in " ".join(each.cmdline())]
    sockets = subprocess.check_output([*namespaces.on(head), "ss", "-Hltnp"], text=True).splitlines()
    listening = [line.split()[3].split(":") for line in sockets if any(server in line for server in servers)]
    [(address, port)] = [each for each in listening if each[0] != "127.0.0.1"]
    assert address == "10.77.0.1"
    url = f"http://{address}:{port}/api/flows/"
    ask = f"import httpx; print(httpx.post('{url}', trust_env=False, timeout=60).status_code)"
    return subprocess.check_output([*namespaces.on(host), sys.executable, "-c", ask], text=True).strip()
