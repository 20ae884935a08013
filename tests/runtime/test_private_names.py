"""Each private name of Prefect and numba that we use. These fail first, and say why, when a cap is raised."""

import ast
import asyncio
import inspect
import select
import socket
from importlib import metadata

import httpx
import numba
import pytest
import yaml
from numba.core import caching, cgutils
from packaging.requirements import Requirement
from prefect import Task
from prefect.client.orchestration import PrefectClient, SyncPrefectClient
from prefect.context import SettingsContext, SyncClientContext, hydrated_context, serialize_context
from prefect.events import emit_event
from prefect.events.clients import PrefectEventsClient
from prefect.events.worker import EventsWorker
from prefect.logging.configuration import DEFAULT_LOGGING_SETTINGS_PATH
from prefect.logging.handlers import APILogWorker
from prefect.runner import Runner
from prefect.server.api.server import create_app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.orm_models import Base
from prefect.task_engine import run_task_sync

from helpers.support import ROOT, write_lines
from shardmill.runtime.prefect.internals import ever_fires, giving_up_on, runs_in_flight, sending_events
from shardmill.runtime.prefect.server import EmbeddedServer

CALLS = [
    (run_task_sync, {"task": Task, "task_run_id": 0, "parameters": {}, "dependencies": {}, "return_type": "state"}),
    (hydrated_context, {"serialized_context": {}, "client": None}),
    (SyncClientContext.get_or_create, {}),
    (EventsWorker.drain_all, {"timeout": 1}),
    (APILogWorker.drain_all, {"timeout": 1}),
    (create_app, {"ephemeral": True, "webserver_only": True}),
    (AioSqliteConfiguration.begin_transaction, {"self": None, "session": None, "with_for_update": True}),
    (caching.IndexDataCacheFile, {"cache_path": "", "filename_base": "", "source_stamp": None}),
    (cgutils.do_boundscheck, {"context": None, "builder": None, "ind": None, "dimlen": None}),
]


@pytest.mark.parametrize(("function", "arguments"), CALLS, ids=[function.__qualname__ for function, _ in CALLS])
def test_a_private_function_takes_our_arguments(function, arguments):
    assert inspect.signature(function).bind(**arguments).arguments == arguments


def test_a_serialized_context_has_the_parts_that_a_worker_uses():
    context = serialize_context()
    assert "task_run_context" in context
    assert SettingsContext(**context["settings_context"]).settings.home


def test_the_server_has_the_tables_and_the_console_its_handler():
    assert {"flow", "flow_run", "task_run"} <= set(Base.metadata.tables)
    assert {"console", "debug"} <= yaml.safe_load(DEFAULT_LOGGING_SETTINGS_PATH.read_text())["handlers"].keys()


def test_events_can_be_turned_off_for_one_run():
    with sending_events(False):
        assert emit_event("anything", {"prefect.resource.id": "anything"}) is None
    assert "should_emit_events()" in inspect.getsource(emit_event)


def test_no_client_contacts_a_server_that_has_stopped():
    with socket.create_server(("127.0.0.1", 0)) as successor:
        url = f"http://127.0.0.1:{successor.getsockname()[1]}/api"
        requests = [
            SyncPrefectClient(url).hello,
            lambda: asyncio.run(PrefectClient(url).hello()),
            lambda: asyncio.run(PrefectEventsClient(url).__aenter__()),
        ]
        with giving_up_on(url, unless=lambda: False):
            for request in requests:
                with pytest.raises(httpx.HTTPError, match="has stopped"):
                    request()
        assert select.select([successor], [], [], 0)[0] == []


def test_the_embedded_server_answers_every_call_but_only_with_the_password():
    server = EmbeddedServer()
    try:
        with httpx.Client(base_url=server.url, trust_env=False, timeout=100) as api:
            password = tuple(server.auth.split(":"))
            assert api.post("/flows/", json={"name": "a"}, auth=password).status_code == 201
            assert api.post("/flows/", json={"name": "b"}, auth=("shardmill", "wrong")).status_code == 401
            assert api.post("/flows/", json={"name": "c"}).status_code == 401
            assert api.post("/flows/count", auth=password).json() == 1
    finally:
        server.stop()


def test_the_runner_knows_its_runs_in_flight():
    from prefect.runner._scheduled_run_poller import ScheduledRunPoller

    assert runs_in_flight(Runner()) == []
    assert "self._scheduled_run_poller" in inspect.getsource(Runner)
    assert "self._submitting_flow_run_ids" in inspect.getsource(ScheduledRunPoller)


def test_croniter_knows_a_date_that_never_comes():
    assert (ever_fires("0 0 28 2 *"), ever_fires("0 0 30 2 *")) == (True, False)


def _one():
    return 1


def test_numbas_cache_has_the_parts_that_we_redirect():
    cache = numba.njit(cache=True)(_one)._cache
    assert isinstance(cache, caching.FunctionCache)
    assert isinstance(cache._cache_file, caching.IndexDataCacheFile)
    assert "_one" in cache._impl.filename_base
    assert cache._impl.locator.get_source_stamp()
    assert callable(cache.load_overload)
    assert "self._cache.load_overload" in inspect.getsource(numba.core.dispatcher.Dispatcher.compile)


@pytest.mark.parametrize("library", ["prefect", "numba"])
def test_the_library_is_capped_at_the_tested_minor_version(library):
    [requirement] = [each for each in map(Requirement, metadata.requires("shardmill")) if each.name == library]
    major, minor = map(int, metadata.version(library).split(".")[:2])
    assert metadata.version(library) in requirement.specifier
    assert f"{major}.{minor + 1}" not in requirement.specifier


def test_only_the_internals_modules_import_prefects_private_parts():
    private = ("prefect._", "prefect.server", "prefect.task_engine", "prefect.events", "prefect.logging")
    users = {
        path.name
        for path in (ROOT / "src/shardmill").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith(private)
    }
    assert users == {"internals.py", "server_internals.py"}


def test_an_inline_run_imports_none_of_them(python, tmp_path):
    write_lines(tmp_path / "in.txt", ["a"])
    script = """
import sys, shardmill
shardmill.run("corpus", input="in.txt", tokenizer="bytes", output="out", runner="inline")
print([name for name in sys.modules if name.startswith("shardmill") and name.endswith("internals")])
"""
    assert python("-c", script) == "[]"
