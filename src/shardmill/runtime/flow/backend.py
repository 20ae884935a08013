"""The Prefect server and the workers of a run that is not inline."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from prefect.settings import get_current_settings, temporary_settings

from shardmill.errors import RunError
from shardmill.runtime.flow.head_start import counting_as_computed, head_start
from shardmill.runtime.flow.plan import Workspace
from shardmill.runtime.prefect.early_server import take_server
from shardmill.runtime.prefect.internals import flush_to_server, sending_events
from shardmill.runtime.prefect.server import EmbeddedServer, bypass_proxies
from shardmill.runtime.serving.discovery import ServeAddress
from shardmill.runtime.stages.cluster import Cluster, open_cluster
from shardmill.runtime.stages.pool import PoolTaskRunner
from shardmill.runtime.stages.prefect_tasks import prefect_runner
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.runners import Runner


class Backend:
    """Making one starts the slow parts, which get ready while the run is planned. They all end with the stack."""

    def __init__(self, stack: ExitStack, space: Workspace[Any]) -> None:
        self._stack = stack
        self._options = options = space.options
        self._cache = space.cache
        self._embedded: EmbeddedServer | None = None
        self._cluster: Cluster | None = None
        if not get_current_settings().api.url:
            self._embedded = take_server()
            stack.callback(self._embedded.stop)
            bypass_proxies()
        if options.runner == "dask":
            self._cluster = stack.enter_context(open_cluster(options.dask_address, options.worker_count))
            self._cluster.check_workers([space.output.state, space.cache.url])
            space.spread = self._cluster.spread

    @property
    def has_ui(self) -> bool:
        return self._embedded is None

    def connect(self, body: Callable[[Run], object], preload: Sequence[str], width: int) -> tuple[Runner, int]:
        """The runner, and how many tasks it runs at a time. `width` workers start now, and import `preload`."""
        if self._cluster:
            self._wait_for_server()
            self._cluster.check_prefect()
            return prefect_runner(self._cluster.task_runner), self._cluster.threads
        pool = self._stack.enter_context(PoolTaskRunner(self._options.worker_count, preload, flush=self.has_ui))
        pool.grow_to(width)
        workers, computed = self._options.worker_count, set()
        if self._embedded:
            computed = head_start(body, pool, workers, self._cache, is_ready=self._embedded.has_answered)
        self._wait_for_server()
        return counting_as_computed(computed, prefect_runner(pool)), workers

    def flush(self) -> None:
        if self._cluster and self.has_ui:
            self._cluster.flush()

    def _wait_for_server(self) -> None:
        if self._embedded:
            self._stack.enter_context(_reporting_to_embedded(self._embedded))


@contextmanager
def reporting_to_serve(address: ServeAddress) -> Iterator[None]:
    bypass_proxies()
    # With Prefect's five retries, each request to a `serve` that has stopped would hold up the run for a minute.
    with _reporting_to(address.url, address.auth, {"PREFECT_CLIENT_MAX_RETRIES": 2}, flush_seconds=5):
        yield


@contextmanager
def _reporting_to_embedded(server: EmbeddedServer) -> Iterator[None]:
    if not server.wait_until_ready():
        raise RunError("The embedded Prefect server did not start. `--runner inline` needs none.")
    # Nobody can read this server's logs or events.
    no_logs = {"PREFECT_LOGGING_TO_API_ENABLED": False}
    with _reporting_to(server.url, server.auth, no_logs, flush_seconds=1), sending_events(False):
        yield


@contextmanager
def _reporting_to(url: str, auth: str, further_settings: dict[str, Any], flush_seconds: float) -> Iterator[None]:
    settings: dict[Any, Any] = {
        "PREFECT_API_URL": url,
        "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": False,
        "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": False,
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": False,
        **further_settings,
    }
    if auth:
        settings["PREFECT_API_AUTH_STRING"] = auth
    with temporary_settings(settings):
        try:
            yield
        finally:
            flush_to_server(flush_seconds)
