"""What `serve` registers with Prefect: a deployment per flow for manual runs, and one per job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from shardmill.errors import InputError
from shardmill.options.declare import declared
from shardmill.options.jobs import MANUAL, Job
from shardmill.runtime.flow.pipeline import Pipeline
from shardmill.runtime.flow.settings import public_values
from shardmill.runtime.prefect.runner_internals import ever_fires

# If a job is slower than its schedule, queued runs would pile up. They can be dropped: the next run reads all new
# input.
_NO_OVERLAP = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)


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
