"""What a run shows in Prefect's UI beside its tasks: each stage's progress, and the summary with its plots."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact

from shardmill.report.markdown import as_markdown
from shardmill.report.plots import Plot
from shardmill.report.summary import Summary, as_text
from shardmill.runtime.stages.progress import Advance, show_progress

_SECONDS_BETWEEN_UPDATES = 2


@contextmanager
def show_progress_in_prefect(stage: str, total: int) -> Iterator[Advance]:
    # The list of artifacts shows only the description, so that has the count too.
    artifact: Any = create_progress_artifact(0, description=f"{stage}: 0 of {total:,}")
    updated = time.monotonic()

    with show_progress(stage, total) as on_terminal:

        def advance(done: int) -> None:
            nonlocal updated
            on_terminal(done)
            if done == total or time.monotonic() - updated > _SECONDS_BETWEEN_UPDATES:
                # A bar that lags is no reason to fail a run.
                with suppress(httpx.HTTPError):
                    update_progress_artifact(artifact, 100 * done / total, f"{stage}: {done:,} of {total:,}")
                updated = time.monotonic()

        yield advance


def show_summary_in_prefect(summary: Summary, plots: Sequence[Plot]) -> None:
    get_run_logger().info("%s", as_text(summary))
    create_markdown_artifact(as_markdown(summary, plots), description="summary")
