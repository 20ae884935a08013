"""`shardmill.run`: a flow by its name."""

import importlib
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from shardmill.errors import InputError
from shardmill.options import FLOWS
from shardmill.options.declare import suggestion
from shardmill.options.keywords import AsmKeywords, AtomsKeywords, CorpusKeywords, TlmKeywords
from shardmill.report.summary import Summary

if TYPE_CHECKING:
    from prefect import State

    from shardmill.runtime.pipeline import Pipeline


@overload
def run(flow: Literal["tlm"], *, return_state: Literal[True], **options: Unpack[TlmKeywords]) -> "State[Summary]": ...
@overload
def run(flow: Literal["tlm"], *, return_state: Literal[False] = ..., **options: Unpack[TlmKeywords]) -> Summary: ...
@overload
def run(
    flow: Literal["atoms"], *, return_state: Literal[True], **options: Unpack[AtomsKeywords]
) -> "State[Summary]": ...
@overload
def run(flow: Literal["atoms"], *, return_state: Literal[False] = ..., **options: Unpack[AtomsKeywords]) -> Summary: ...
@overload
def run(
    flow: Literal["corpus"], *, return_state: Literal[True], **options: Unpack[CorpusKeywords]
) -> "State[Summary]": ...
@overload
def run(
    flow: Literal["corpus"], *, return_state: Literal[False] = ..., **options: Unpack[CorpusKeywords]
) -> Summary: ...
@overload
def run(flow: Literal["asm"], *, return_state: Literal[True], **options: Unpack[AsmKeywords]) -> "State[Summary]": ...
@overload
def run(flow: Literal["asm"], *, return_state: Literal[False] = ..., **options: Unpack[AsmKeywords]) -> Summary: ...
def run(flow: str, *, wait_for: Any = None, return_state: bool = False, **options: Any) -> "Summary | State[Summary]":
    """Run a flow to its end and return its summary, or raise `InputError` or `RunError`.

    Within a Prefect flow or task it runs as a subflow. `wait_for` and `return_state` mean what they do in Prefect.
    """
    if return_state:
        return flow_named(flow)(wait_for=wait_for, return_state=True, **options)
    return flow_named(flow)(wait_for=wait_for, return_state=False, **options)


def flow_named(name: str) -> "Pipeline":
    if name not in FLOWS:
        raise InputError(f"Unknown flow `{name}`.{suggestion(name, FLOWS)} The flows are {', '.join(FLOWS)}.")
    flow: Pipeline = getattr(importlib.import_module(f"shardmill.flows.{name}"), name)
    return flow
