"""What `serve` needs of Prefect beyond its public API."""

from uuid import UUID

from prefect._vendor.croniter.croniter import CroniterBadDateError, croniter
from prefect.runner import Runner


def runs_in_flight(runner: Runner) -> list[UUID]:
    """The flow runs that the runner has taken up and not yet seen to their end."""
    return list(runner._scheduled_run_poller._submitting_flow_run_ids) if runner.started else []


def ever_fires(cron: str) -> bool:
    """Prefect accepts the 30th of February."""
    try:
        croniter(cron).get_next()  # type: ignore[no-untyped-call]
    except CroniterBadDateError:
        return False
    return True
