"""One run of a flow, from the lock on its output to its summary."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from prefect.context import FlowRunContext
from prefect.settings import get_current_settings, temporary_settings

from shardmill.errors import RunError
from shardmill.report.summary import Summary
from shardmill.runtime.flow.finish import finish, replaceable_files
from shardmill.runtime.flow.outcome import Outcome
from shardmill.runtime.flow.plan import Options, Plan, Workspace
from shardmill.runtime.prefect.artifacts import show_progress_in_prefect, show_summary_in_prefect
from shardmill.runtime.prefect.early_server import take_server
from shardmill.runtime.prefect.internals import flush_to_server
from shardmill.runtime.prefect.server import EmbeddedServer, bypass_proxies
from shardmill.runtime.stages.cluster import open_cluster
from shardmill.runtime.stages.pool import PoolTaskRunner
from shardmill.runtime.stages.progress import show_progress
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.runners import Runner, prefect_runner, run_inline
from shardmill.storage.publishing.locks import Confirm, exclusive
from shardmill.storage.retries import with_retries

FlowPlan = TypeVar("FlowPlan", bound=Plan)


@dataclass(frozen=True)
class Recipe(Generic[Options, FlowPlan]):
    options: type[Options]
    plan: Callable[[Workspace[Options]], FlowPlan]
    body: Callable[[Run, Options, FlowPlan], Outcome]


@dataclass(frozen=True)
class Session:
    recipe: Recipe[Any, Any]
    space: Workspace[Any]
    plan: Plan
    confirm_lock: Confirm
    runner: Runner = run_inline
    workers: int = 1
    # Whether the run reports to a Prefect server that someone can look at.
    has_ui: bool = False

    def execute(self) -> Summary:
        watcher = show_progress_in_prefect if self.has_ui else show_progress
        run = Run(self.runner, self.workers, self.space.cache, watcher)
        outcome = self.recipe.body(run, self.space.options, self.plan)
        summary = finish(self.space, self.plan, run, outcome, self.confirm_lock)
        if self.has_ui:
            show_summary_in_prefect(summary, outcome.plots)
        return summary


@contextmanager
def open_session(recipe: Recipe[Options, Any], options: Options) -> Iterator[Session]:
    """Check all that can be checked without Prefect, while its server and the workers start."""
    space = with_retries(lambda: Workspace(options))
    with ExitStack() as stack:
        confirm_lock = stack.enter_context(exclusive(space.output.state, space.output.name))
        server = cluster = None
        if options.runner != "inline" and not get_current_settings().api.url:
            server = take_server()
            stack.callback(server.stop)
            bypass_proxies()
        if options.runner == "dask":
            cluster = stack.enter_context(open_cluster(options.dask_address, options.worker_count))
            cluster.check_workers([space.output.state, space.cache.url])
            space.spread = cluster.spread
        plan = with_retries(lambda: recipe.plan(space))
        with_retries(lambda: replaceable_files(space, plan))
        session = Session(recipe, space, plan, confirm_lock)
        if options.runner == "inline":
            yield replace(session, has_ui=FlowRunContext.get() is not None)
            return
        if not cluster:
            pool = stack.enter_context(PoolTaskRunner(options.worker_count, [recipe.plan.__module__], not server))
            pool.grow_to(plan.width)
        if server:
            stack.enter_context(_connected_to(server))
        if cluster:
            cluster.check_prefect()
        runner, workers = (cluster.task_runner, cluster.threads) if cluster else (pool, options.worker_count)
        yield replace(session, runner=prefect_runner(runner), workers=workers, has_ui=not server)
        if cluster and not server:
            cluster.flush()


@contextmanager
def _connected_to(server: EmbeddedServer) -> Iterator[None]:
    settings: dict[Any, Any] = {
        "PREFECT_API_URL": server.url,
        "PREFECT_API_AUTH_STRING": server.auth,
        "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": False,
        "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": False,
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": False,
        # Nobody can read this server's logs.
        "PREFECT_LOGGING_TO_API_ENABLED": False,
    }
    if not server.wait_until_ready():
        raise RunError("The embedded Prefect server did not start. `--runner inline` needs none.")
    with temporary_settings(settings):
        try:
            yield
        finally:
            flush_to_server(timeout=1)
