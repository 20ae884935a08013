"""What `serve` registers with Prefect: each flow for runs by hand, and each job."""

from collections.abc import Mapping
from typing import Any

from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from shardmill.errors import InputError
from shardmill.options.jobs import MANUAL, Job, JobsFile
from shardmill.runtime.pipeline import Pipeline
from shardmill.runtime.prefect_runner_internals import ever_fires
from shardmill.runtime.settings import public_values

# A queue would only grow behind a job that is slower than its schedule, and its next run takes up all that is new.
_NO_OVERLAP = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)


def deployments_of(flows: Mapping[str, Pipeline], listed: JobsFile) -> list[RunnerDeployment]:
    def deployment(flow: Pipeline, name: str, **settings: Any) -> RunnerDeployment:
        description = f"{flow.description}\n\nRelative paths start from `{listed.folder}`."
        return RunnerDeployment.from_flow(
            flow, name, description=description, paused=False, entrypoint_type=EntrypointType.MODULE_PATH, **settings
        )

    return [deployment(flow, MANUAL) for flow in flows.values()] + [
        deployment(
            flows[job.options.flow],
            job.name,
            parameters=_parameters(job),
            schedule=_schedule(job),
            concurrency_limit=_NO_OVERLAP,
        )
        for job in listed.jobs
    ]


def _parameters(job: Job) -> dict[str, Any]:
    """Every value, with the `config` files read, so that the form shows what will run."""
    values = public_values(job.options) | {"config": []}
    for name, value in values.items():
        if name != "config" and value != getattr(job.options, name):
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
