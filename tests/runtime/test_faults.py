"""Fault drills, on real processes."""

import json
import random
import shlex
import signal
import subprocess
import sys
import time

import pytest

from helpers.jobs import FLOWS, make_job, run_inline, to
from helpers.processes import start_command
from helpers.support import data_files, flags, snapshot, wait_for
from shardmill.storage.publishing.manifest import damage

pytestmark = pytest.mark.outside

# The command, which kills itself just before its Nth change to a visible file of the output.
DYING = """
import os, sys
from shardmill.cli.main import main
output, left = sys.argv.pop(1), [*range(int(sys.argv.pop(1)))]
def count(event, arguments):
    if event in ("os.rename", "os.remove"):
        path = str(arguments[event == "os.rename"])
        if path.startswith(output) and "/." not in path.removeprefix(output) and not left.pop():
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
main()
"""


class Drill:
    """An earlier output, a new input, and the bytes that an undisturbed run gives for it."""

    def __init__(self, flow, folder):
        self.flow, self.output = flow, folder / "out"
        run_inline(flow, make_job(flow, folder / "in", seed=1), self.output, cache_dir=folder / "old-cache")
        self.earlier = snapshot(self.output)
        self.job = make_job(flow, folder / "in")
        run_inline(flow, self.job, folder / "expected")
        self.expected = data_files(folder / "expected")
        self.arguments = [flow, *flags(self.job | to(flow, self.output)), "--workers", 2]

    def receipts(self):
        return len(list(self.output.glob(".shardmill/cache/*/*.receipt")))

    def wait_for_receipts(self, count, process):
        wait_for(lambda: self.receipts() >= count or process.poll() is not None, pause=0.002)
        assert process.poll() is None, process.stderr.read()

    def check_recovery(self):
        if (path := self.output / "manifest.json").exists():
            listed = json.loads(path.read_text())["files"]
            assert not any(damage(f"{self.output}/{name}", entry) for name, entry in listed.items())
        else:
            assert (self.output / "publishing.json").exists()
        finished = self.receipts()
        stages = run_inline(self.flow, self.job, self.output)["stages"]
        assert sum(stage["cached"] for stage in stages.values()) >= finished
        assert data_files(self.output) == self.expected


def is_worker(process, run):
    """A pool's worker is a fork of the command, and Dask's is spawned."""
    return "spawn_main" in " ".join(process.cmdline()) or (
        process.pid != run.pid and process.cmdline() == run.cmdline()
    )


@pytest.mark.parametrize("runner", ["process", "dask"])
def test_a_run_survives_a_killed_worker(runner, tmp_path):
    drill = Drill("tlm", tmp_path)
    with start_command(*drill.arguments, "--runner", runner) as run:
        drill.wait_for_receipts(3, run)
        assert run.listening() == {"127.0.0.1"}
        next(member for member in run.members() if is_worker(member, run)).kill()
        _, errors = run.communicate(timeout=200)
        assert run.returncode == 0, errors
        assert "Traceback" not in errors
        run.wait_until_gone()
    assert data_files(drill.output) == drill.expected


@pytest.mark.parametrize("moment", ["starting", "computing", "computing later", "publishing", "publishing later"])
@pytest.mark.parametrize("flow", FLOWS)
def test_a_killed_parent_leaves_no_orphan_and_loses_no_work(flow, moment, tmp_path, prefect_server):
    drill, rng = Drill(flow, tmp_path), random.Random(flow + moment)
    number = rng.randint(4, 6) if "later" in moment else rng.randint(1, 3)
    program = ("-c", DYING, drill.output, number) if "publishing" in moment else ("-m", "flows")
    # With a server at hand a run is quicker, so only some of these start their own.
    env = None if moment in ("starting", "computing") else prefect_server.environment
    with start_command(*drill.arguments, env=env, program=program) as run:
        if moment == "starting":
            # A fast machine may have finished the whole run by then.
            deadline = time.monotonic() + rng.uniform(0.3, 3)
            wait_for(lambda: time.monotonic() > deadline or drill.receipts() > 2, pause=0.002)
            run.kill()
        elif "computing" in moment:
            drill.wait_for_receipts(3 * number, run)
            run.kill()
        assert run.wait(200) == -signal.SIGKILL
        run.wait_until_gone()
    drill.check_recovery()


@pytest.mark.parametrize(
    ("runner", "stop"), [("process", signal.SIGINT), ("process", signal.SIGTERM), ("dask", signal.SIGINT)]
)
def test_a_signal_stops_a_run_cleanly(runner, stop, tmp_path):
    drill = Drill("atoms", tmp_path)
    with start_command(*drill.arguments, "--runner", runner) as run:
        drill.wait_for_receipts(3, run)
        run.send_signal(stop)
        _, errors = run.communicate(timeout=30)
        assert (run.returncode, errors) == (
            128 + stop,
            "Stopped. Run the same command again to resume; finished shards are kept.\n",
        )
        run.wait_until_gone()
    assert snapshot(drill.output) == drill.earlier
    drill.check_recovery()


@pytest.mark.parametrize(
    ("fault", "cause", "cache_elsewhere"),
    [
        ("cat /dev/zero > $OUT/filler; truncate -s -20k $OUT/filler", "No space left on device", False),
        ("cat /dev/zero > $OUT/filler; truncate -s -20k $OUT/filler", "No space left on device", True),
        ("touch $OUT/filler; mount -o remount,ro $OUT", "Read-only file system", False),
    ],
)
def test_a_full_or_read_only_disk_leaves_the_earlier_output_whole(fault, cause, cache_elsewhere, tmp_path):
    drill = Drill("tlm", tmp_path)
    earlier = drill.output.rename(tmp_path / "earlier")
    drill.output.mkdir()
    run = [sys.executable, "-m", "flows", *drill.arguments, *["--cache_dir", tmp_path / "cache"] * cache_elsewhere]
    script = f"""
        OUT={drill.output}; mount -t tmpfs -o size=1m tmpfs $OUT && cp -a {earlier}/. $OUT || exit 99
        ({fault}) 2> /dev/null
        {shlex.join(map(str, run))}; status=$?
        cp -a $OUT {tmp_path}/after; rm {tmp_path}/after/filler; exit $status
    """
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True, timeout=200)
    assert done.returncode == 1, done.stderr
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith(f"Error: {drill.output}/")
    assert cause in done.stderr
    assert snapshot(tmp_path / "after") == drill.earlier


def test_an_input_that_changes_during_the_run_is_an_error(tmp_path, prefect_server):
    drill = Drill("corpus", tmp_path)
    with start_command(*drill.arguments, env=prefect_server.environment) as run:
        drill.wait_for_receipts(1, run)
        make_job("corpus", tmp_path / "in", seed=2)
        _, errors = run.communicate(timeout=200)
    assert run.returncode == 2
    assert "documents.jsonl changed during the run" in errors
    assert snapshot(drill.output) == drill.earlier


def test_a_second_run_on_one_output_is_refused(tmp_path, prefect_server):
    drill = Drill("corpus", tmp_path)
    with start_command(*drill.arguments, env=prefect_server.environment) as first:
        drill.wait_for_receipts(1, first)
        first.suspend()
        with start_command(*drill.arguments, env=prefect_server.environment) as second:
            assert "Another run is writing" in second.communicate(timeout=200)[1]
        first.resume()
        assert (first.wait(200), second.returncode) == (0, 2)
    assert data_files(drill.output) == drill.expected


@pytest.mark.parametrize("flow", ["asm", "atoms"])
def test_two_runs_at_once_share_a_cache(flow, tmp_path):
    drill = Drill(flow, tmp_path)
    shared = drill.job | {"cache_dir": tmp_path / "cache", "runner": "inline"}
    with (
        start_command(flow, *flags(shared | to(flow, tmp_path / "a"))) as first,
        start_command(flow, *flags(shared | to(flow, tmp_path / "b"))) as second,
    ):
        assert (first.wait(200), second.wait(200)) == (0, 0)
    assert data_files(tmp_path / "a") == data_files(tmp_path / "b") == drill.expected
