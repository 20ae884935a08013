"""What a run, its workers and `serve` need of Prefect's client beyond its public API."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any
from uuid import UUID

import httpx
from prefect import State
from prefect.client.base import PrefectHttpxAsyncClient, PrefectHttpxSyncClient
from prefect.context import FlowRunContext, SettingsContext, SyncClientContext, hydrated_context, serialize_context
from prefect.events import utilities
from prefect.events.clients import PrefectEventsClient
from prefect.events.worker import EventsWorker, should_emit_events
from prefect.logging.handlers import APILogWorker
from prefect.results import ResultStore
from prefect.task_engine import run_task_sync

_sends_events = ContextVar("sends_events", default=True)
# By API URL, whether each server that may stop during a run is still there. Prefect's own threads look here too.
_watched: dict[str, Callable[[], bool]] = {}


def current_context() -> dict[str, Any]:
    """What a worker needs of the flow run. A user's task that called the flow stays behind: it may not pickle."""
    context: dict[str, Any] = serialize_context() | {"task_run_context": {}, "sends_events": _sends_events.get()}
    context["watched"] = dict(_watched)
    if flow_run := FlowRunContext.get():
        # Rebuilding the store from its fields would import every Prefect plugin in each worker.
        context["flow_run_context"]["result_store"] = ResultStore(result_storage=flow_run.result_store.result_storage)
    return context


@contextmanager
def sending_events(wanted: bool) -> Iterator[None]:
    """Prefect has no setting for this. Events are how a server learns of tasks, and nobody reads the embedded one."""
    utilities.should_emit_events = lambda: _sends_events.get() and should_emit_events()  # type: ignore[attr-defined]
    token = _sends_events.set(wanted)
    try:
        yield
    finally:
        _sends_events.reset(token)


@contextmanager
def giving_up_on(url: str, unless: Callable[[], bool]) -> Iterator[None]:
    """Once the server has stopped, each request to it fails at once and in silence.

    Prefect would try every event and log line again, and offer the password to whatever has taken the port.
    """
    _guard_clients()
    _watched[url], reports_log_errors = unless, logging.raiseExceptions
    logging.raiseExceptions = False
    try:
        yield
    finally:
        logging.raiseExceptions = reports_log_errors
        _watched.pop(url, None)


def giving_up_as_here() -> Callable[[], None]:
    """A function that does the same for good, in a Dask worker that serves one run only."""
    return partial(_give_up_for_good, dict(_watched))


def _give_up_for_good(watched: dict[str, Callable[[], bool]]) -> None:
    _guard_clients()
    _watched.update(watched)


@cache
def _guard_clients() -> None:
    def guard(client: type, method: str, url_attribute: str) -> None:
        send = getattr(client, method)

        def guarded(self: Any, *arguments: Any, **keywords: Any) -> Any:
            is_up = _watched.get(str(getattr(self, url_attribute)).rstrip("/"))
            if is_up and not is_up():
                raise httpx.HTTPError("The server has stopped.")
            return send(self, *arguments, **keywords)

        setattr(client, method, guarded)

    # httpx calls this for each of Prefect's tries.
    guard(PrefectHttpxSyncClient, "_send_handling_auth", "base_url")
    guard(PrefectHttpxAsyncClient, "_send_handling_auth", "base_url")
    guard(PrefectEventsClient, "__aenter__", "_api_url")
    guard(PrefectEventsClient, "_reconnect", "_api_url")


def never_send_events() -> None:
    """For a Dask worker that serves one run only."""
    utilities.should_emit_events = lambda: False  # type: ignore[attr-defined]


class TaskHost:
    """Runs the tasks of one flow run in a worker. Holding one client halves the cost of a task."""

    def __init__(self) -> None:
        self._held = ExitStack()
        self._client: Any = None

    def run(self, context: dict[str, Any], request: dict[str, Any]) -> State[Any]:
        if self._client is None:
            for url, is_up in context["watched"].items():
                self._held.enter_context(giving_up_on(url, unless=is_up))
            self._held.enter_context(SettingsContext(**context["settings_context"]))
            self._client = self._held.enter_context(SyncClientContext.get_or_create()).client
            self._held.enter_context(hydrated_context(context, self._client))
            self._held.enter_context(quiet_console())
            self._held.enter_context(sending_events(context["sends_events"]))
        state = run_task_sync(**request, return_type="state")
        assert isinstance(state, State)
        return state


def flush_to_server(timeout: float) -> None:
    """Send the events and logs that are still queued, and close their connections."""
    EventsWorker.drain_all(timeout)
    APILogWorker.drain_all(timeout)


@contextmanager
def quiet_console() -> Iterator[None]:
    """Keep Prefect's log lines off the terminal, which has our progress. The server still gets them."""

    def is_not_prefect(record: logging.LogRecord) -> bool:
        return not record.name.startswith(("prefect", EventsWorker.__name__, APILogWorker.__name__))

    loggers = (logging.getLogger(), logging.getLogger("prefect._internal"))
    consoles = [h for logger in loggers for h in logger.handlers if h.name in ("console", "debug")]
    for console in consoles:
        console.addFilter(is_not_prefect)
    try:
        yield
    finally:
        for console in consoles:
            console.removeFilter(is_not_prefect)


def runs_in_flight(runner: Any) -> list[UUID]:
    """The flow runs that Prefect's `Runner` has taken up and not yet seen to their end."""
    return list(runner._scheduled_run_poller._submitting_flow_run_ids) if runner.started else []


def ever_fires(cron: str) -> bool:
    """Prefect accepts the 30th of February."""
    from prefect._vendor.croniter.croniter import CroniterBadDateError, croniter

    try:
        croniter(cron).get_next()  # type: ignore[no-untyped-call]
    except CroniterBadDateError:
        return False
    return True
