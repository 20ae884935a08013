"""The Prefect flow that wraps a recipe, and the three ways into it.

Those are a call on its own, a call within the user's Prefect run, and a run of a deployment.
"""

import inspect
import json
import logging
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Literal, overload

import httpx
from prefect import Flow, State, get_run_logger
from prefect.context import FlowRunContext, TaskRunContext
from prefect.futures import resolve_futures_to_results
from prefect.settings import get_current_settings, temporary_settings
from prefect.states import Completed, Crashed, Failed

from shardmill.errors import ShardmillError, as_failure, is_outage
from shardmill.options.common import CommonOptions
from shardmill.options.declare import declared
from shardmill.options.resolve import Options
from shardmill.report.summary import Summary
from shardmill.runtime.prefect.artifacts import current_run, name_flow_run, show_outcome_in_name
from shardmill.runtime.run import Outcome, Run
from shardmill.runtime.serving.discovery import TERMINAL_TAG, RunNote, ServeAddress, find_serve
from shardmill.runtime.session import FlowPlan, Recipe, open_session
from shardmill.runtime.settings import (
    abridged,
    chosen_in_form,
    form_parameters,
    load_options,
    public_value,
    public_values,
)
from shardmill.storage.workspace import Workspace

# What the flow run that a call has started is to do. Prefect stores parameters, so they cannot carry credentials.
_work_of_call: ContextVar[Callable[[], Summary] | None] = ContextVar("work_of_call", default=None)


class Pipeline(Flow[..., Any]):
    """Call it with options as keywords. It returns the summary, or raises `InputError` or `RunError`."""

    def __init__(self, recipe: Recipe[Any, Any]) -> None:
        # The options validate themselves, with shorter messages than Prefect's.
        super().__init__(
            _flow_function(recipe), name=recipe.options.flow, validate_parameters=False, persist_result=False
        )
        self.recipe = recipe

    @overload  # type: ignore[override]
    def __call__(self, *, wait_for: Any = None, return_state: Literal[False] = False, **given: Any) -> Summary: ...

    @overload
    def __call__(self, *, wait_for: Any = None, return_state: Literal[True], **given: Any) -> State[Summary]: ...

    def __call__(self, *, wait_for: Any = None, return_state: bool = False, **given: Any) -> Any:
        if parent := FlowRunContext.get() or TaskRunContext.get():
            parent_url = str(parent.client.api_url).rstrip("/")
            return self._as_subflow(given, parent_url, wait_for=wait_for, return_state=return_state)
        resolve_futures_to_results(wait_for)
        try:
            options = load_options(self.recipe.options, given)
            serve = None if get_current_settings().api.url else find_serve()
            summary = self._reporting_to_serve(options, serve) if serve else self._without_serve(options)
            _printed_if_asked(options, summary)
        except Exception as error:
            failure = as_failure(error)
            if return_state:
                return Failed(message=str(failure), data=failure)
            if failure is error:
                raise
            raise failure from error
        return Completed(data=summary) if return_state else summary

    def _as_subflow(self, given: dict[str, Any], parent_url: str, **keywords: Any) -> Any:
        """Nothing is read until the subflow runs, since the tasks that it waits for may write its input."""

        def work() -> Summary:
            options = load_options(self.recipe.options, resolve_futures_to_results(given))
            return _printed_if_asked(options, _run_whole(self.recipe, options))

        names = declared(self.recipe.options)
        parameters = {name: public_value(name, given.get(name)) for name in names}
        # The parent may be on a temporary server that no setting names. The workers must report to that one too.
        server: dict[Any, Any] = {"PREFECT_API_URL": get_current_settings().api.url or parent_url}
        with temporary_settings(server):
            return self._flow_run(work, parameters, **keywords)

    def _reporting_to_serve(self, options: CommonOptions, serve: ServeAddress) -> Summary:
        """The user did not ask for this server, so its failure must not cost them the run, nor hide how it ended."""
        from shardmill.runtime.backend import reporting_to_serve
        from shardmill.runtime.prefect.internals import quiet_console

        note, outcome = RunNote(serve.notes), Future[Summary]()

        def work() -> Summary:
            context = current_run()
            note.begin(context.flow_run.id)
            print(f"Follow this run at {serve.page_of(context.flow_run.id)}", file=sys.stderr, flush=True)
            # Prefect's `tags` would mark each task too, and a task with a tag cannot start without the server.
            context.flow_run.tags.append(TERMINAL_TAG)
            with suppress(httpx.HTTPError):
                context.client.update_flow_run(context.flow_run.id, tags=context.flow_run.tags)
            return _settle(outcome, lambda: _run_whole(self.recipe, options))

        unreported = None
        try:
            with quiet_console(), reporting_to_serve(serve):
                self._flow_run(work, public_values(options))
        except httpx.HTTPError:
            print(
                "Warning: `shardmill serve` has stopped answering, so its page for this run is incomplete.",
                file=sys.stderr,
            )
            unreported = outcome
            if not outcome.done() or ((error := outcome.exception()) and is_outage(error)):
                return _settle(unreported := Future(), lambda: self._without_serve(options))
        finally:
            note.end(_final_state(unreported) if unreported else "")
        return outcome.result()

    def _without_serve(self, options: CommonOptions) -> Summary:
        """The session opens first, so that bad input is refused without waiting for Prefect."""
        if options.runner == "inline":
            with open_session(self.recipe, options) as execute:
                return execute()
        from shardmill.runtime.prefect.internals import quiet_console

        with quiet_console(), open_session(self.recipe, options) as execute:

            def work() -> Summary:
                name_flow_run(options)
                return execute()

            summary: Summary = self._flow_run(work, public_values(options))
            return summary

    def _flow_run(self, work: Callable[[], Summary], parameters: Mapping[str, Any], **keywords: Any) -> Any:
        recorded = {name: abridged(value) for name, value in parameters.items()}
        token = _work_of_call.set(work)
        try:
            return super().__call__(**recorded, **keywords)
        finally:
            _work_of_call.reset(token)


def pipeline(
    options: type[Options], plan: Callable[[Workspace[Options]], FlowPlan]
) -> Callable[[Callable[[Run, Options, FlowPlan], Outcome]], Pipeline]:
    """Make a flow of a body. `plan` runs first: it checks the input and cuts it into shards."""
    return lambda body: Pipeline(Recipe(options, plan, body))


def _flow_function(recipe: Recipe[Any, Any]) -> Callable[..., Any]:
    def function(**given: Any) -> Summary | State[Any]:
        return _run_in_prefect(recipe, given)

    # Prefect derives a deployment's entry point from the function's module and name.
    function.__module__ = recipe.body.__module__
    function.__name__ = function.__qualname__ = recipe.body.__name__
    function.__doc__ = inspect.getdoc(recipe.options)
    parameters = form_parameters(recipe.options)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function


def _run_in_prefect(recipe: Recipe[Any, Any], parameters: dict[str, Any]) -> Summary | State[Any]:
    """The body of every flow run."""
    try:
        if current_run().flow_run.run_count > 1:
            show_outcome_in_name("")
        if work := _work_of_call.get():
            return work()
        return _run_deployed(recipe, chosen_in_form(recipe.options, parameters))
    except Exception as error:
        failure = as_failure(error)
        show_outcome_in_name(str(failure))
        get_run_logger().error("%s", failure, exc_info=failure is not error and not isinstance(error, OSError))
        for logger in "prefect.flow_runs", "prefect.engine":
            logging.getLogger(logger).addFilter(_is_not_our_failure)
        return Failed(message=str(failure), data=failure)


def _run_deployed(recipe: Recipe[Any, Any], chosen: dict[str, Any]) -> Summary:
    options = load_options(recipe.options, chosen)
    # The run's recorded parameters lack what its `config` files say.
    defaults = {name: option.default for name, option in declared(recipe.options).items()}
    further = {
        name: value for name, value in public_values(options).items() if name not in chosen and value != defaults[name]
    }
    if further:
        listed = ", ".join(f"{name}: {abridged(value)!r}" for name, value in further.items())
        get_run_logger().info("Options in force besides the parameters: %s", listed)
    return _run_whole(recipe, options)


def _settle(outcome: Future[Summary], work: Callable[[], Summary]) -> Summary:
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)
    return outcome.result()


def _final_state(outcome: Future[Summary]) -> str:
    state: State[Any] = Crashed(message="The run was stopped.")
    if not (error := outcome.exception()):
        ended = f"{datetime.now(UTC):%F %T} UTC"
        state = Completed(message=f"It ended at {ended}, while `shardmill serve` was down, so this page is incomplete.")
    elif isinstance(error, Exception):
        state = Failed(message=str(as_failure(error)))
    return state.model_dump_json(include={"type", "name", "message"})


def _run_whole(recipe: Recipe[Any, Any], options: CommonOptions) -> Summary:
    name_flow_run(options)
    with open_session(recipe, options) as execute:
        return execute()


def _printed_if_asked(options: CommonOptions, summary: Summary) -> Summary:
    if options.json:
        print(json.dumps(summary), flush=True)
    return summary


def _is_not_our_failure(record: logging.LogRecord) -> bool:
    """Prefect raises a deployed run's failure again, and would log it twice more with a traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], ShardmillError))
