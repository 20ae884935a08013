"""The Prefect flow that wraps a recipe. Its flat signature is generated from the options."""

import inspect
import json
from collections.abc import Callable
from typing import Annotated, Any, Literal, overload

from prefect import Flow, State
from pydantic import Field, WithJsonSchema

from shardmill.options.declare import Option, Switch, declared
from shardmill.report.summary import Summary
from shardmill.runtime.flow.calls import Call, run_in_prefect
from shardmill.runtime.flow.outcome import Outcome
from shardmill.runtime.flow.session import FlowPlan, Recipe
from shardmill.runtime.flow.settings import BLANK
from shardmill.runtime.stages.run import Run
from shardmill.storage.workspace import Options, Workspace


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

    def __call__(self, *, wait_for: Any = None, return_state: bool = False, **given: Any) -> Summary | State[Summary]:
        call = Call(self.recipe, given, start_flow_run=super().__call__)
        return call.run(wait_for=wait_for, return_state=return_state)


def pipeline(
    options: type[Options], plan: Callable[[Workspace[Options]], FlowPlan]
) -> Callable[[Callable[[Run, Options, FlowPlan], Outcome]], Pipeline]:
    """Make a flow of a body. `plan` runs first: it checks the input and cuts it into shards."""
    return lambda body: Pipeline(Recipe(options, plan, body))


def _help(option: Option) -> str:
    """The form shows a blank in place of the default, and one kind of box for several types."""
    kinds = {bool: "Switch", int: "Integer", float: "Number", str: "Text"}
    kind = "List" if option.is_list else "Choice" if option.choices else kinds[option.type]
    spelt = option.default if isinstance(option.default, str) else json.dumps(option.default)
    default = "empty" if option.default in ("", []) else spelt
    note = "required, here or in a config file" if option.required else f"default: {default}"
    return f"{option.help} ({kind}; {note})"


def _control(option: Option) -> Any:
    """The annotation from which Prefect makes the option's part of the form. Each `anyOf` becomes a row of tabs."""
    limits: dict[str, Any] = option.bounds
    details: list[Any] = [Field(default_factory=lambda: None, title=option.name, description=_help(option), **limits)]
    if option.type in (bool, Switch):
        # A plain switch cannot be blank. The form shows no input for the type `object`, and sends no value.
        tabs: list[dict[str, Any]] = [
            {"title": "not set", "type": "object", "maxProperties": 0},
            {"title": "set", "type": "boolean", "default": True},
        ]
        automatic = {"title": "auto", "type": "string", "enum": ["auto"], "default": "auto"}
        details.append(WithJsonSchema({"anyOf": tabs + [automatic] * (option.type == Switch)}))
    elif option.is_named:
        # It shows a JSON editor for a value of no type.
        words = {"title": "list", "type": "array", "items": {"type": "string"}}
        details.append(WithJsonSchema({"anyOf": [words, {"title": "JSON mapping"}]}))
    elif option.parts and option.choices:
        choice: Any = Literal[option.choices]
        return Annotated[list[choice] if option.is_list else choice, *details]
    return Annotated[option.type, *details]


def _flow_function(recipe: Recipe[Any, Any]) -> Callable[..., Any]:
    def function(**given: Any) -> Summary | State[Any]:
        return run_in_prefect(recipe, given)

    parameters = []
    for option in declared(recipe.options).values():
        # A default in the form would be sent like a chosen value, and so would hide what a `config` file says.
        parameters.append(
            inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=BLANK, annotation=_control(option))
        )
    # Prefect derives a deployment's entry point from the function's module and name.
    function.__module__ = recipe.body.__module__
    function.__name__ = function.__qualname__ = recipe.body.__name__
    function.__doc__ = inspect.getdoc(recipe.options)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function
