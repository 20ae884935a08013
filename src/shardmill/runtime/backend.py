"""The Prefect server and the workers of a run that is not inline."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from prefect.settings import get_current_settings, temporary_settings

from shardmill.errors import OutageError, RunError
from shardmill.first_use import user_cache
from shardmill.runtime.dask_cluster import ClusterRecipe, own_address
from shardmill.runtime.dask_runner import Cluster, open_cluster
from shardmill.runtime.pool import PoolTaskRunner
from shardmill.runtime.prefect.internals import (
    flush_to_server,
    giving_up_as_here,
    giving_up_on,
    never_send_events,
    sending_events,
)
from shardmill.runtime.prefect.server import LOOPBACK, EmbeddedServer, bypass_proxies, take_server
from shardmill.runtime.prefect.tasks import prefect_runner
from shardmill.runtime.run import Run, Runner
from shardmill.runtime.serving.discovery import ServeAddress
from shardmill.runtime.stage import Batch
from shardmill.storage import files
from shardmill.storage.cache import Cache, Receipt
from shardmill.storage.workspace import Workspace

# Nobody can read an embedded server's logs or events.
_NO_LOGS: dict[Any, Any] = {"PREFECT_LOGGING_TO_API_ENABLED": False}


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
            space.parallel_map = self._cluster.parallel_map

    @property
    def has_ui(self) -> bool:
        return self._embedded is None

    def connect(self, body: Callable[[Run], object], preload: Sequence[str], width: int) -> tuple[Runner, int]:
        """The runner, and how many tasks it runs at a time. `width` workers start now, and import `preload`."""
        if self._cluster:
            self._report_to_embedded()
            # Nobody reads an embedded server's events. Any other server may be a `shardmill serve`, which may stop.
            is_embedded = self._embedded or self._workers_server
            self._cluster.set_up_own_workers(never_send_events if is_embedded else giving_up_as_here())
            with self._as_workers_see_it():
                self._cluster.check_prefect()
            runner = prefect_runner(self._cluster.task_runner, self._as_workers_see_it, self._cluster.result_of_task)
            return runner, self._cluster.threads
        pool = self._stack.enter_context(PoolTaskRunner(self._options.worker_count, preload, flush=self.has_ui))
        pool.grow_to(width)
        workers, computed = self._options.worker_count, set()
        if self._embedded:
            computed = _head_start(body, pool, workers, self._cache, is_ready=self._embedded.has_answered)
        self._report_to_embedded()
        return _counting_as_computed(computed, prefect_runner(pool)), workers

    def flush(self) -> None:
        if self._cluster and self.has_ui:
            self._cluster.flush()

    def _as_workers_see_it(self) -> AbstractContextManager[object]:
        """A task takes the settings that are in force when it is submitted."""
        if not (server := self._workers_server):
            return nullcontext()
        return temporary_settings(_settings_for(server) | _NO_LOGS)

    def _report_to_embedded(self) -> None:
        if server := self._embedded:
            if not server.wait_until_ready():
                raise RunError("The embedded Prefect server did not start. `--runner inline` needs none.")
            self._stack.enter_context(temporary_settings(_settings_for(server) | _NO_LOGS))
            self._stack.callback(flush_to_server, timeout=1)
            self._stack.enter_context(sending_events(False))


def _cluster_recipe(space: Workspace[Any]) -> ClusterRecipe | None:
    options = space.options
    if not options.dask_cluster:
        return None
    state = space.output.state if files.is_local(space.output.state) else str(user_cache("clusters"))
    settings = json.loads(options.dask_settings or "{}")
    return ClusterRecipe(options.dask_cluster, settings, options.workers, f"{state}/dask")


@contextmanager
def reporting_to_serve(address: ServeAddress) -> Iterator[None]:
    bypass_proxies()
    with giving_up_on(address.url, unless=address.is_serving), temporary_settings(_settings_for(address)):
        try:
            yield
        finally:
            flush_to_server(timeout=5)


def _settings_for(server: EmbeddedServer | ServeAddress) -> dict[Any, Any]:
    return {
        "PREFECT_API_URL": server.url,
        "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": False,
        "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": False,
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": False,
        "PREFECT_API_AUTH_STRING": server.auth,
    }


class _ServerIsReady(BaseException):
    """Not an Exception, so that no handler in a flow's body can stop it."""


def _head_start(
    body: Callable[[Run], object], pool: PoolTaskRunner, workers: int, cache: Cache, is_ready: Callable[[], bool]
) -> set[tuple[str, str]]:
    """Keep the pool busy while the embedded server starts. Returns the stage and key of each result that it computed.

    It goes through the flow's body with no Prefect tasks, and stops as soon as the server is ready. The flow run then
    takes the body from the top, and its first tasks find their results in the cache.
    """
    computed: set[tuple[str, str]] = set()

    def until_ready(batches: Sequence[Batch]) -> Iterator[list[Receipt]]:
        for first in range(0, len(batches), workers):
            if is_ready():
                raise _ServerIsReady
            for future in [pool.call(batch) for batch in batches[first : first + workers]]:
                # The flow run retries an outage.
                try:
                    receipts = future.result()
                except OutageError:
                    raise _ServerIsReady from None
                computed.update((receipt.stage, receipt.key) for receipt in receipts if not receipt.cached)
                yield receipts

    with suppress(_ServerIsReady, OSError):
        body(Run(until_ready, workers, cache, lambda stage, total: nullcontext(lambda done: None)))
    return computed


def _counting_as_computed(computed: set[tuple[str, str]], runner: Runner) -> Runner:
    """The summary must not call these results cached: this very run computed them."""

    def relabelled(receipt: Receipt) -> Receipt:
        if (receipt.stage, receipt.key) not in computed:
            return receipt
        computed.remove((receipt.stage, receipt.key))
        return replace(receipt, cached=False)

    return lambda batches: (list(map(relabelled, receipts)) for receipts in runner(batches))
