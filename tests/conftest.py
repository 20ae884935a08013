import contextvars
import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import pytest

from shardmill.cli.commands import run_command
from shardmill.runtime.prefect.server import EmbeddedServer
from shardmill.storage.cache import Cache

# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.pop("PREFECT_API_URL", None)
os.environ |= {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(scope="session", autouse=True)
def _no_serve_for_the_session(tmp_path_factory):
    """Covers the runs and servers of fixtures that outlive one test."""
    os.environ["SHARDMILL_SERVE_RECORDS"] = str(tmp_path_factory.mktemp("serve-records"))


@pytest.fixture(autouse=True)
def serve_records(tmp_path_factory, monkeypatch):
    """A test's runs find only a `serve` that the same test started."""
    folder = tmp_path_factory.getbasetemp() / "serve-records" / uuid.uuid4().hex
    monkeypatch.setenv("SHARDMILL_SERVE_RECORDS", str(folder))
    return folder


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public corpora and expected results, which is not part of the project."""
    folder = os.environ.get("SHARDMILL_TEST_DATA")
    if folder:
        return Path(folder).resolve()
    if os.environ.get("CI"):
        pytest.fail("SHARDMILL_TEST_DATA must be set in CI")
    pytest.skip("set SHARDMILL_TEST_DATA to run the tests on public data")


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in the test's folder, and returns what it printed."""

    def run(*arguments, **variables):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def cache(tmp_path):
    return Cache(str(tmp_path / "cache"), f"{tmp_path}/out/")


@pytest.fixture(scope="session")
def prefect_server():
    """A real Prefect server that outlives the runs, so that tests can read what they recorded."""
    server = EmbeddedServer(records=True)
    try:
        assert server.wait_until_ready()
        with httpx.Client(base_url=server.url, auth=tuple(server.auth.split(":")), trust_env=False) as api:
            api.environment = {"PREFECT_API_URL": server.url, "PREFECT_API_AUTH_STRING": server.auth}
            yield api
    finally:
        server.stop()


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    from helpers.object_store import seaweedfs

    with seaweedfs(tmp_path_factory.mktemp("store")) as client:
        yield client


@pytest.fixture
def call(capsys):
    """Run a command in this process, and return what it printed."""

    def run(name, *arguments):
        capsys.readouterr()
        # In a copy, since the command leaves its warnings in the context.
        contextvars.copy_context().run(run_command, name, list(map(str, arguments)))
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return run


@pytest.fixture
def plots(monkeypatch):
    """The plots of the last run, by title."""
    from shardmill.runtime import session

    drawn, draw = {}, session.as_html

    def noting(summary, plots, *more, **keywords):
        drawn.clear()
        drawn.update({plot.title: plot for plot in plots})
        return draw(summary, plots, *more, **keywords)

    monkeypatch.setattr(session, "as_html", noting)
    return drawn
