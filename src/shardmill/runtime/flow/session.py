"""One run of a flow, from the lock on its output to its summary."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from prefect.context import FlowRunContext

from shardmill.errors import naming_memory_errors
from shardmill.report.summary import Summary
from shardmill.runtime.flow.finish import check_destinations, finish
from shardmill.runtime.flow.outcome import Outcome
from shardmill.runtime.flow.plan import Plan
from shardmill.runtime.flow.settings import flag_warnings
from shardmill.runtime.prefect.artifacts import show_progress_in_prefect, show_summary_in_prefect
from shardmill.runtime.stages.progress import show_progress
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.runners import Runner, run_inline
from shardmill.storage.inputs.finding import listed
from shardmill.storage.publishing.locks import Confirm, exclusive
from shardmill.storage.retries import with_retries
from shardmill.storage.workspace import Options, Workspace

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
    space.warnings += flag_warnings.get()
    with ExitStack() as stack:
        confirm_lock = stack.enter_context(exclusive(space.output.state, space.output.name))
        if options.runner == "inline":
            plan = _checked_plan(recipe, space)
            yield Session(recipe, space, plan, confirm_lock, has_ui=FlowRunContext.get() is not None)
            return
        # Imported only here, so that an inline run depends on none of Prefect's private names.
        from shardmill.runtime.flow.backend import Backend

        backend = Backend(stack, space)
        plan = _checked_plan(recipe, space)
        runner, workers = backend.connect(
            lambda run: recipe.body(run, options, plan), preload=[recipe.body.__module__], width=plan.width
        )
        yield Session(recipe, space, plan, confirm_lock, runner=runner, workers=workers, has_ui=backend.has_ui)
        backend.flush()


def _checked_plan(recipe: Recipe[Options, FlowPlan], space: Workspace[Options]) -> FlowPlan:
    with naming_memory_errors(lambda: f"while opening {listed(space.inputs, most=3)}"):
        plan = with_retries(lambda: recipe.plan(space))
    with_retries(lambda: check_destinations(space, plan))
    return plan
