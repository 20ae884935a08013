"""What a run shows in Prefect's UI beside its tasks: the current stage's progress, and the summary with its plots."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.runtime import flow_run

from shardmill.report.markdown import as_markdown
from shardmill.report.plots import Plot
from shardmill.report.summary import Summary, as_text
from shardmill.runtime.stages.progress import Advance, show_progress

_SECONDS_BETWEEN_UPDATES = 2
# By flow run. The UI lists artifacts in no useful order, so a card for each stage would bury the summary.
_progress_cards: dict[str, UUID] = {}


@contextmanager
def show_progress_in_prefect(stage: str, total: int) -> Iterator[Advance]:
    # An artifact that is missing or lags is no reason to fail a run.
    artifact: Any = None
    with suppress(httpx.HTTPError):
        # The list of artifacts shows only the description, so that has the count too.
        description = f"{stage}: 0 of {total:,}"
        if artifact := _progress_cards.get(flow_run.id):
            update_progress_artifact(artifact, 0, description)
        else:
            artifact = create_progress_artifact(0, description=description)
            _progress_cards[flow_run.id] = artifact
    updated = time.monotonic()

    with show_progress(stage, total) as on_terminal:

        def advance(done: int) -> None:
            nonlocal artifact, updated
            on_terminal(done)
            if artifact and (done == total or time.monotonic() - updated > _SECONDS_BETWEEN_UPDATES):
                try:
                    update_progress_artifact(artifact, 100 * done / total, f"{stage}: {done:,} of {total:,}")
                except httpx.ConnectError:
                    artifact = None
                except httpx.HTTPError:
                    pass
                updated = time.monotonic()

        yield advance


def show_summary_in_prefect(summary: Summary, plots: Sequence[Plot]) -> None:
    get_run_logger().info("%s", as_text(summary))
    with suppress(httpx.HTTPError):
        create_markdown_artifact(as_markdown(summary, plots), key="summary", description="Counts, findings and plots")
