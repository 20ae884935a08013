import json
import os
import pty
import subprocess
import sys

import httpx
import psutil
import pytest

from helpers.support import BERT, command, computed, flags, items_of, sentences, summary_of, wait_for, write_lines
from shardmill.errors import InputError, redact


@pytest.fixture
def job(tmp_path):
    return {
        "input_src": write_lines(tmp_path / "a", sentences(100, 1)),
        "input_trg": write_lines(tmp_path / "b", sentences(100, 2)),
        "output": tmp_path / "out",
        "model_name": BERT,
    }


def test_prefect_records_tasks_edges_and_cached_states(job, prefect_server):
    for state in ("Completed", "Cached"):
        summary_of("tlm", *flags(job), env=prefect_server.environment)
        flow_run = prefect_server.post("/flow_runs/filter", json={"sort": "START_TIME_DESC", "limit": 1}).json()[0]
        assert flow_run["state_name"] == "Completed"

        def finished_tasks(flow_run=flow_run, state=state):
            query = {"flow_runs": {"id": {"any_": [flow_run["id"]]}}}
            tasks = prefect_server.post("/task_runs/filter", json=query).json()
            stages = {task["name"].split()[0] for task in tasks if task["state_name"] == state}
            # Each worker reports on its own, so a task's record can arrive before that of its input.
            upstream = {up["id"] for task in tasks for up in task["task_inputs"].get("batch", [])}
            is_complete = "index" in stages and upstream <= {task["id"] for task in tasks}
            return is_complete and all(task["state_name"] == state for task in tasks) and tasks

        tasks = wait_for(finished_tasks, 60, 0.3)
        stage = {task["id"]: task["name"].split()[0] for task in tasks}
        edges = {(stage[up["id"]], stage[task["id"]]) for task in tasks for up in task["task_inputs"]["batch"]}
        assert edges >= {("tokenize", "pair"), ("pair", "truncate"), ("scatter", "binarize"), ("binarize", "index")}


def test_the_embedded_server_is_on_loopback_behind_a_password(prefect_server):
    assert prefect_server.base_url.host == "127.0.0.1"
    assert httpx.post(f"{prefect_server.base_url}flows/filter", trust_env=False).status_code == 401


def test_bad_input_in_a_worker_is_one_line_and_status_2(job):
    job["input_src"].write_bytes(b"fine\n" * 99 + b"caf\xe9\n")
    done = command("tlm", *flags(job))
    assert done.returncode == 2
    assert done.stdout == ""
    assert done.stderr.splitlines() == [
        f"Error: {job['input_src']}, line 100: byte 0xe9 is not UTF-8. "
        "Name the file's encoding, such as --encoding cp1252."
    ]


def test_a_script_without_a_main_guard_calls_the_flow_twice(job, tmp_path):
    keywords = {name: str(value) for name, value in job.items()}
    script = tmp_path / "script.py"
    script.write_text(f"from flows.tlm import tlm\nfor _ in 1, 2: tlm(**{keywords}, json=True, workers=1)\n")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=200)
    first, second = map(json.loads, done.stdout.splitlines())
    assert (computed(first)["tokenize"], computed(second)) == (2, {})
    assert all(line.split(":")[0] in first["stages"] for line in done.stderr.splitlines()), done.stderr


def test_a_terminal_gets_bars_and_a_summary(job):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "flows.tlm", *flags(job), "--runner", "inline"]
    process = psutil.Popen(arguments, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    while b"stages" not in screen:
        screen += os.read(ours, 4096)
    assert process.wait() == 0
    os.close(ours)
    assert "━" in screen.decode()
    assert "read 100, kept 100" in screen.decode()
    assert len(items_of(job["output"] / "train.0")) == 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tml"], "Did you mean tlm?"),
        (["tlm", "--max_poss", "3"], "Did you mean --max_pos?"),
        (["tlm"], "--output is required"),
    ],
)
def test_a_wrong_command_line_is_status_2(arguments, message):
    done = command(*arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


def test_messages_hold_no_credentials_and_no_terminal_codes():
    assert redact("at s3://key:se@cret@bucket/a?X-Amz-Signature=abc now") == "at s3://bucket/a now"
    assert redact("s3://bucket/part-?.txt") == "s3://bucket/part-?.txt"
    assert str(InputError("ftp://me:pw@host/\x1b[2Jx")) == "ftp://host/\\x1b[2Jx"
