"""The Prefect server and the workers of a run that is not inline."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any
from urllib.parse import urlsplit

from prefect.settings import get_current_settings, temporary_settings

from shardmill.errors import RunError
from shardmill.options.cluster_settings import settings_of
from shardmill.runtime.flow.head_start import counting_as_computed, head_start
from shardmill.runtime.prefect.early_server import take_server
from shardmill.runtime.prefect.internals import flush_to_server, giving_up_on, sending_events
from shardmill.runtime.prefect.server import LOOPBACK, EmbeddedServer, bypass_proxies
from shardmill.runtime.serving.discovery import ServeAddress
from shardmill.runtime.stages.cluster import Cluster, open_cluster
from shardmill.runtime.stages.managed_cluster import ClusterRecipe, own_address
from shardmill.runtime.stages.pool import PoolTaskRunner
from shardmill.runtime.stages.prefect_tasks import prefect_runner
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.runners import Runner
from shardmill.storage import files
from shardmill.storage.user_cache import user_cache
from shardmill.storage.workspace import Workspace

# Nobody can read an embedded server's logs or events.
_NO_LOGS = {"PREFECT_LOGGING_TO_API_ENABLED": False}


class Backend:
    """Making one starts the slow parts, which get ready while the run is planned. They all end with the stack."""

    def __init__(self, stack: ExitStack, space: Workspace[Any]) -> None:
        self._stack = stack
        self._options = options = space.options
        self._cache = space.cache
        self._embedded: EmbeddedServer | None = None
        self._cluster: Cluster | None = None
        # For workers that the run starts on other machines, where its own server is on loopback.
        self._workers_server: EmbeddedServer | None = None
        api_url = get_current_settings().api.url
        if not api_url:
            self._embedded = take_server()
            stack.callback(self._embedded.stop)
            bypass_proxies()
        if options.runner == "dask":
            recipe = _cluster_recipe(space)
            self._cluster = stack.enter_context(
                open_cluster(options.dask_address, options.worker_count, recipe, options.dask_wait)
            )
            if recipe and (not api_url or urlsplit(api_url).hostname in (LOOPBACK, "localhost", "::1")):
                self._workers_server = EmbeddedServer(host=own_address(self._cluster.scheduler_address))
                stack.callback(self._workers_server.stop)
            self._cluster.check_workers([space.output.state, space.cache.url])
            space.spread = self._cluster.spread

    @property
    def has_ui(self) -> bool:
        return self._embedded is None

    def connect(self, body: Callable[[Run], object], preload: Sequence[str], width: int) -> tuple[Runner, int]:
        """The runner, and how many tasks it runs at a time. `width` workers start now, and import `preload`."""
        if self._cluster:
            self._wait_for_server()
            if self._embedded or self._workers_server:
                self._cluster.stop_events()
            else:
                self._cluster.watch_serve()
            with self._as_workers_see_it():
                self._cluster.check_prefect()
            runner = prefect_runner(self._cluster.task_runner, self._as_workers_see_it, self._cluster.result_of_task)
            return runner, self._cluster.threads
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

    def _as_workers_see_it(self) -> AbstractContextManager[object]:
        """A task takes the settings that are in force when it is submitted."""
        if not (server := self._workers_server):
            return nullcontext()
        return temporary_settings(_settings_for(server.url, server.auth, _NO_LOGS))

    def _wait_for_server(self) -> None:
        if self._embedded:
            self._stack.enter_context(_reporting_to_embedded(self._embedded))


def _cluster_recipe(space: Workspace[Any]) -> ClusterRecipe | None:
    options = space.options
    if not options.dask_cluster:
        return None
    state = space.output.state if files.is_local(space.output.state) else str(user_cache("clusters"))
    return ClusterRecipe(options.dask_cluster, settings_of(options.dask_settings), options.workers, f"{state}/dask")


@contextmanager
def reporting_to_serve(address: ServeAddress) -> Iterator[None]:
    bypass_proxies()
    with (
        giving_up_on(address.url, unless=address.is_serving),
        _reporting_to(address.url, address.auth, {}, flush_seconds=5),
    ):
        yield


@contextmanager
def _reporting_to_embedded(server: EmbeddedServer) -> Iterator[None]:
    if not server.wait_until_ready():
        raise RunError("The embedded Prefect server did not start. `--runner inline` needs none.")
    with _reporting_to(server.url, server.auth, _NO_LOGS, flush_seconds=1), sending_events(False):
        yield


@contextmanager
def _reporting_to(url: str, auth: str, further_settings: dict[str, Any], flush_seconds: float) -> Iterator[None]:
    with temporary_settings(_settings_for(url, auth, further_settings)):
        try:
            yield
        finally:
            flush_to_server(flush_seconds)


def _settings_for(url: str, auth: str, further_settings: dict[str, Any]) -> dict[Any, Any]:
    return {
        "PREFECT_API_URL": url,
        "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": False,
        "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": False,
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": False,
        "PREFECT_API_AUTH_STRING": auth,
        **further_settings,
    }
