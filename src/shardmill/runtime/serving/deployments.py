"""What `serve` registers with Prefect, a deployment per flow and one per job, and the child that starts their runs."""

import asyncio
import gc
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import cloudpickle
from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from shardmill.children import connect_to_parent, end_child_and_descendants, exit_with_parent, start_connected_child
from shardmill.errors import InputError, RunError, as_failure
from shardmill.options.declare import declared
from shardmill.options.jobs import MANUAL, Job
from shardmill.runtime.pipeline import Pipeline
from shardmill.runtime.prefect.internals import ever_fires, runs_in_flight
from shardmill.runtime.settings import public_values

# If a job is slower than its schedule, queued runs would pile up. They can be dropped: the next run reads all new
# input.
_NO_OVERLAP = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
_SECONDS_BETWEEN_POLLS = 2


@dataclass(frozen=True)
class Deployment:
    flow: Pipeline
    name: str
    parameters: dict[str, Any]
    schedule: Schedule | None = None

    @property
    def full_name(self) -> str:
        return f"{self.flow.name}/{self.name}"

    def add_to(self, runner: Runner, folder: str) -> UUID:
        options = declared(self.flow.recipe.options).values()
        required = {option.name: option.default for option in options if option.required}
        # Given the flow itself, Prefect does not look for it in the runs' folder, where a `tasks.py` would hide ours.
        added = runner.add_flow(
            self.flow,
            self.name,
            description=f"{self.flow.description}\n\nRelative paths start from `{folder}`.",
            # With a blank for each required option, the server accepts a run that takes it from a `config` file.
            parameters=required | self.parameters,
            schedule=self.schedule,
            paused=False,
            concurrency_limit=None if self.name == MANUAL else _NO_OVERLAP,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        assert isinstance(added, UUID)
        # The form calls an option "(Optional)" unless the schema lists it, and Prefect lists none that has a default.
        schema = self.flow.parameters.model_copy(update={"required": list(required)})
        with get_client(sync_client=True) as client:
            client.update_deployment(added, DeploymentUpdate(parameter_openapi_schema=schema.model_dump_for_openapi()))
        return added


def deployments_of(flows: Mapping[str, Pipeline], jobs: Sequence[Job]) -> list[Deployment]:
    manual = [Deployment(flow, MANUAL, {}) for flow in flows.values()]
    return manual + [Deployment(flows[job.options.flow], job.name, _parameters(job), _schedule(job)) for job in jobs]


def _parameters(job: Job) -> dict[str, Any]:
    """The values that the job chooses, with its `config` files read, so that the form shows what will run."""
    values = {name: value for name, value in public_values(job.options).items() if name in job.chosen - {"config"}}
    for name, value in values.items():
        if value != getattr(job.options, name):
            raise InputError(
                f"{job.origin}: {name} holds a credential, which Prefect would store and show. "
                "Put it in the environment."
            )
    return values


def _schedule(job: Job) -> Schedule | None:
    if not job.cron:
        return None
    try:
        schedule = Cron(job.cron.value, timezone=job.timezone)
    except ValueError:
        raise InputError(
            f'{job.cron.origin}: cron: expected minute, hour, day, month and weekday, such as "30 2 * * *"; '
            f"got {job.cron.value!r}."
        ) from None
    if not ever_fires(job.cron.value):
        raise InputError(f"{job.cron.origin}: cron: no date matches {job.cron.value!r}.")
    return schedule


class Launcher:
    """Prefect's runner, which starts each flow run, in a child that shares one process group with those runs.

    On its own that runner stops its runs one by one, at three seconds or more each, and leaves them behind
    when it is killed. The group ends at once, however `serve` ends.
    """

    def __init__(self, folder: str, limit: int, environment: Mapping[str, str]) -> None:
        self.child, self._connection = start_connected_child(__name__, [folder, limit], environment)
        self._serving = False

    def serve(self, deployments: Sequence[Deployment]) -> list[UUID]:
        """Register the deployments, and start their runs from now on."""
        try:
            self._connection.send_bytes(cloudpickle.dumps(deployments))
            reply: list[UUID] | Exception = self._connection.recv()
        except (EOFError, ConnectionError):
            raise RunError("Prefect's runner did not start.") from None
        if isinstance(reply, Exception):
            raise reply
        self._serving = True
        return reply

    def stop(self) -> list[UUID]:
        """End every run, and return the ids of those that were cut short."""
        cut_short: list[UUID] = []
        assert self.child.stdin is not None
        try:
            self.child.stdin.close()
            with suppress(EOFError, ConnectionError):
                if self._serving and self._connection.poll(2):
                    cut_short = self._connection.recv()
        finally:
            end_child_and_descendants(self.child)
            self._connection.close()
        return cut_short


def main() -> None:
    parent, (folder, limit) = connect_to_parent()
    # A run that was fetched early would hold its job's only slot while it waited.
    runner = Runner("shardmill", _SECONDS_BETWEEN_POLLS, prefetch_seconds=0, limit=int(limit), pause_on_shutdown=False)

    def end_group() -> None:
        try:
            parent.send(runs_in_flight(runner))
        finally:
            os.killpg(0, signal.SIGKILL)

    exit_with_parent(end_group)
    os.chdir(folder)
    gc.enable()
    try:
        parent.send([deployment.add_to(runner, folder) for deployment in parent.recv()])
    except Exception as error:
        with suppress(ConnectionError):
            parent.send(as_failure(error))
        return
    asyncio.run(runner.start())
