"""`shardmill.run` from the places where Prefect's users call it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from jupyter_client.manager import KernelManager

from helpers.support import ROOT, items_of, wait_for, write_lines

CALL = "shardmill.run('corpus', input='in.txt', tokenizer='bytes', output='out', workers=1)"
BAD_CALL = CALL.replace("'in.txt'", "'broken.jsonl'")


@pytest.fixture(autouse=True)
def _inputs(tmp_path):
    write_lines(tmp_path / "in.txt", ["ab", "c"])
    write_lines(tmp_path / "broken.jsonl", ['{"text": "fine"}', "{"])


def test_a_project_with_its_own_flows_and_tasks(python, tmp_path):
    write_lines(tmp_path / "flows/__init__.py", [])
    write_lines(tmp_path / "tasks.py", ["OWNER = 'mine'"])
    lines = ["import shardmill, tasks", f"print(tasks.OWNER, {CALL}['counts']['kept'])"]
    write_lines(tmp_path / "flows/etl.py", lines)
    assert python("-m", "flows.etl") == "mine 2"
    assert items_of(tmp_path / "out/corpus") == [[97, 98, 0], [99, 0]]


@pytest.mark.outside
def test_the_subflow_example_needs_no_server_of_the_users(python, tmp_path):
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)[1]
    (tmp_path / "nightly.py").write_text(example)
    settings = {
        "PREFECT_HOME": str(tmp_path / "home"),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        # On a busy machine, Prefect's temporary server needs more than its usual 20 seconds.
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "240",
    }
    printed = python("nightly.py", **settings)
    assert printed == "{'read': 2, 'kept': 2, 'dropped': {}}"


def test_a_subflow_is_recorded_under_its_parent_and_its_failure_fails_an_async_parent(python, tmp_path, prefect_server):
    script = f"""
import asyncio, shardmill
from prefect import flow, runtime

@flow
async def parent():
    print(runtime.flow_run.id, {CALL}["counts"]["kept"])
    {BAD_CALL}

state = asyncio.run(parent(return_state=True))
print(state.name, state.message)
"""
    (tmp_path / "parent.py").write_text(script)
    first, ending = python("parent.py", **prefect_server.environment).splitlines()
    parent, kept = first.split()
    assert kept == "2"
    assert re.match(r"Failed .*broken\.jsonl, line 2", ending)
    query = {"flow_runs": {"parent_flow_run_id": {"any_": [parent]}}, "sort": "START_TIME_ASC"}
    children = wait_for(lambda: prefect_server.post("/flow_runs/filter", json=query).json(), 30, 0.3)
    assert [(run["name"].partition(" · ")[0], run["state_name"]) for run in children] == [
        ("corpus to out", "Completed"),
        ("corpus to out", "Failed"),
    ]


@pytest.mark.outside
def test_a_jupyter_kernel_gets_the_summary_or_the_error(tmp_path):
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=60)
        cell = f"import shardmill; summary = {CALL}"
        good = client.execute_interactive(cell, user_expressions={"kept": "summary['counts']['kept']"}, timeout=200)
        bad = client.execute_interactive(BAD_CALL, timeout=200)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert good["content"]["user_expressions"]["kept"]["data"]["text/plain"] == "2"
    assert bad["content"]["ename"] == "InputError"
    assert "broken.jsonl, line 2" in bad["content"]["evalue"]


def test_a_programming_error_in_a_worker_is_tried_once_and_its_traceback_saved(tmp_path, prefect_server):
    *_, code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    faulty = "    open('tries', 'a').write('x')\n    {}['typo']\n    lines = mill"
    (tmp_path / "fifth.py").write_text(code.replace("    lines = mill", faulty))
    script = """
import json, shardmill
from fifth import shout
try:
    shout(input='in.txt', output='out')
except shardmill.ProgrammingError as error:
    print(json.dumps(str(error)))
"""
    environment = os.environ | prefect_server.environment | {"PYTHONPATH": str(tmp_path), "TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    message, _, path = json.loads(done.stdout).partition(" Its traceback is in ")
    assert message == "KeyError: 'typo'. This is a bug in the code."
    assert re.search(r'fifth\.py", line \d+, in upper', Path(path).read_text())
    assert (tmp_path / "tries").read_text() == "x"
