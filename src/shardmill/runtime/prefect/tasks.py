"""The runner that carries out each batch of work as a Prefect task."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from operator import methodcaller
from typing import Any
from uuid import UUID

import httpx
from prefect import State, Task, get_client, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import RunInput, TaskRunResult
from prefect.exceptions import ObjectNotFound
from prefect.settings import temporary_settings
from prefect.states import Cancelled, Completed, Failed
from prefect.task_runners import TaskRunner

from shardmill.errors import as_failure, is_outage
from shardmill.runtime.run import Runner
from shardmill.runtime.stage import Batch
from shardmill.storage.cache import Receipt
from shardmill.storage.threads import RETRY_DELAYS

# Edges only draw the graph, and Prefect refuses an event of over 1.5 MB.
_MOST_EDGES = 1000
_UNFINISHED = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
_IMPATIENT: dict[Any, Any] = {"PREFECT_CLIENT_MAX_RETRIES": 1, "PREFECT_API_REQUEST_TIMEOUT": 5}


def prefect_runner(
    task_runner: TaskRunner[Any],
    submitting: Callable[[], AbstractContextManager[object]] = nullcontext,
    result_of: Callable[[Any], Any] = methodcaller("result"),
) -> Runner:
    def run(batches: Sequence[Batch]) -> Iterator[list[Receipt]]:
        with submitting():
            futures = [
                task_runner.submit(_task(batch.units[0].stage.name), {"batch": batch}, dependencies=_edges(batch))
                for batch in batches
            ]
        for future in futures:
            yield [replace(receipt, task_run_id=str(future.task_run_id)) for receipt in result_of(future).receipts]

    return run


class _Done:
    """Keeps Prefect from searching the receipts for futures."""

    def __init__(self, receipts: list[Receipt]) -> None:
        self.receipts = receipts


def _edges(batch: Batch) -> dict[str, set[RunInput]]:
    return {"batch": {TaskRunResult(id=UUID(task_run)) for task_run in islice(batch.upstream(), _MOST_EDGES)}}


def execute_batch(batch: Batch) -> State[Any]:
    logger = get_run_logger()
    try:
        receipts = batch.execute()
    except Exception as error:
        failure = as_failure(error)
        logger.error("%s", failure, exc_info=failure is not error and not isinstance(error, OSError))
        return Failed(message=str(failure), data=failure)
    computed = sum(not receipt.cached for receipt in receipts)
    logger.info("%s: %d computed, %d cached", batch.label, computed, len(receipts) - computed)
    return Completed(name="Completed" if computed else "Cached", data=_Done(receipts))


def _is_worth_retrying(task: object, task_run: object, state: State[Any]) -> bool:
    return isinstance(state.data, Exception) and is_outage(state.data)


@cache
def _task(name: str) -> Task[..., Any]:
    return Task(
        execute_batch,
        name=name,
        task_run_name="{batch.label}",
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=list(RETRY_DELAYS),
        retry_condition_fn=_is_worth_retrying,
        # Prefect's own cache does not look at files. Receipts do.
        cache_policy=NO_CACHE,
        persist_result=False,
    )


def end_tasks_of(flow_runs: dict[str, Any], tasks: dict[str, Any] | None = None) -> None:
    """End the records of tasks whose workers were killed, which Prefect would show as Running for good.

    Both arguments are filters of Prefect's. A server that does not answer is no reason to fail.
    """
    with (
        suppress(httpx.HTTPError, RuntimeError, ObjectNotFound),
        temporary_settings(_IMPATIENT),
        get_client(sync_client=True) as client,
    ):
        for task in client.read_task_runs(
            flow_run_filter=FlowRunFilter.model_validate(flow_runs),
            task_run_filter=TaskRunFilter.model_validate(_UNFINISHED | (tasks or {})),
        ):
            client.set_task_run_state(
                task.id, Cancelled(message="The flow run ended before this task finished."), force=True
            )
