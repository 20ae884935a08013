"""Ends the records of tasks whose workers were killed, which Prefect would show as Running for good."""

from contextlib import suppress
from typing import Any

import httpx
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.settings import temporary_settings
from prefect.states import Cancelled

_UNFINISHED = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
_IMPATIENT: dict[Any, Any] = {"PREFECT_CLIENT_MAX_RETRIES": 1, "PREFECT_API_REQUEST_TIMEOUT": 5}


def end_tasks_of(flow_runs: dict[str, Any], tasks: dict[str, Any] | None = None) -> None:
    """Both arguments are filters of Prefect's. A server that does not answer is no reason to fail."""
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
