"""The Prefect flow that wraps a recipe. Its flat signature is generated from the options."""

import inspect
import json
import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Annotated, Any

from prefect import Flow, State, get_run_logger
from prefect.states import Failed
from pydantic import Field

from shardmill.errors import ShardmillError, as_failure
from shardmill.options.declare import Option, declared
from shardmill.report.summary import Summary
from shardmill.runtime.flow.outcome import Outcome
from shardmill.runtime.flow.plan import Options, Workspace
from shardmill.runtime.flow.session import FlowPlan, Recipe, Session, open_session
from shardmill.runtime.flow.settings import load_options, public_values
from shardmill.runtime.prefect.internals import quiet_console
from shardmill.runtime.stages.run import Run

# A direct call opens its session before Prefect starts. A deployed run has none until its body runs.
_open_session: ContextVar[Session | None] = ContextVar("session", default=None)


class Pipeline(Flow[..., Any]):
    """Call it with options as keywords. It returns the summary, or raises `InputError` or `RunError`."""

    def __init__(self, recipe: Recipe[Any, Any]) -> None:
        # The options validate themselves, with shorter messages than Prefect's.
        super().__init__(
            _flow_function(recipe), name=recipe.options.flow, validate_parameters=False, persist_result=False
        )
        self.recipe = recipe

    def __call__(self, **given: Any) -> Summary:  # type: ignore[override]
        options = load_options(self.recipe.options, given)
        try:
            with quiet_console(), open_session(self.recipe, options) as session:
                summary = session.execute() if options.runner == "inline" else self._as_flow_run(session)
        except ShardmillError:
            raise
        except Exception as error:
            raise as_failure(error) from error
        if options.json:
            print(json.dumps(summary), flush=True)
        return summary

    def _as_flow_run(self, session: Session) -> Summary:
        token = _open_session.set(session)
        try:
            state: Any = super().__call__(**public_values(session.space.options), return_state=True)
        finally:
            _open_session.reset(token)
        summary: Summary = state.result()
        return summary


def pipeline(
    options: type[Options], plan: Callable[[Workspace[Options]], FlowPlan]
) -> Callable[[Callable[[Run, Options, FlowPlan], Outcome]], Pipeline]:
    """Make a flow of a body. `plan` runs first: it checks the input and cuts it into shards."""
    return lambda body: Pipeline(Recipe(options, plan, body))


def _run_in_prefect(recipe: Recipe[Any, Any], given: dict[str, Any]) -> Summary | State[Any]:
    try:
        if session := _open_session.get():
            return session.execute()
        # Prefect fills in every default, which would hide the values of `config` files.
        known = declared(recipe.options)
        chosen = {name: value for name, value in given.items() if name not in known or value != known[name].default}
        with open_session(recipe, load_options(recipe.options, chosen)) as session:
            return session.execute()
    except Exception as error:
        failure = as_failure(error)
        get_run_logger().error("%s", failure, exc_info=failure is not error and not isinstance(error, OSError))
        for logger in "prefect.flow_runs", "prefect.engine":
            logging.getLogger(logger).addFilter(_is_not_our_failure)
        return Failed(message=str(failure), data=failure)


def _is_not_our_failure(record: logging.LogRecord) -> bool:
    """Prefect raises a deployed run's failure again, and would log it twice more with a traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], ShardmillError))


def _help(option: Option) -> str:
    """The form shows a deployed value in place of the default, and one kind of box for several types."""
    kinds = {bool: "Switch", int: "Integer", float: "Number", str: "Text"}
    kind = "Choice" if option.choices else "List" if option.is_list else kinds[option.type]
    spelt = option.default if isinstance(option.default, str) else json.dumps(option.default)
    default = "empty" if option.default in ("", []) else spelt
    note = "required, here or in a config file" if option.required else f"default: {default}"
    return f"{option.help} ({kind}; {note})"


def _flow_function(recipe: Recipe[Any, Any]) -> Callable[..., Any]:
    def function(**given: Any) -> Summary | State[Any]:
        return _run_in_prefect(recipe, given)

    parameters = []
    for option in declared(recipe.options).values():
        limits: dict[str, Any] = option.bounds
        annotation = Annotated[option.type, Field(title=option.name, description=_help(option), **limits)]  # type: ignore[name-defined]
        parameters.append(
            inspect.Parameter(
                option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=annotation
            )
        )
    # Prefect derives a deployment's entry point from the function's module and name.
    function.__module__ = recipe.body.__module__
    function.__name__ = function.__qualname__ = recipe.body.__name__
    function.__doc__ = inspect.getdoc(recipe.options)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function
