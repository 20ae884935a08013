"""What a run shows in Prefect's UI beside its tasks: its name, its progress, and the summary with its plots."""

import math
import re
import textwrap
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from shardmill.errors import printable, redact
from shardmill.options.common import CommonOptions
from shardmill.report.page import as_markdown
from shardmill.report.plots import Plot
from shardmill.report.summary import Summary, as_text
from shardmill.runtime.run import Advance, show_progress

_SECONDS_BETWEEN_UPDATES = 1
_FINDINGS_TAG, _AFTER_NAME = "findings", " · "
_FOLDERS = re.compile(r"\S*/(?=\S)")


def current_run() -> Any:
    """The context of the flow run, for code that runs only within one."""
    return FlowRunContext.get()


class _ProgressCard:
    """One for a whole run: the UI lists artifacts in no useful order, so a card per stage would bury the summary."""

    def __init__(self) -> None:
        self._artifact: Any = None
        self._updated = -math.inf
        self._unsent: tuple[float, str] | None = None

    def show(self, stage: str, done: int, total: int) -> None:
        # The list of artifacts shows only the description, so that has the count too.
        self._unsent = 100 * done / total, f"{stage}: {done:,} of {total:,}"
        if time.monotonic() - self._updated > _SECONDS_BETWEEN_UPDATES:
            self.send()

    def send(self) -> None:
        if not self._unsent:
            return
        (percent, description), self._unsent = self._unsent, None
        # An artifact that is missing or lags is no reason to fail a run.
        try:
            if self._artifact:
                update_progress_artifact(self._artifact, percent, description)
            else:
                self._artifact = create_progress_artifact(percent, description=description)
        except httpx.ConnectError:
            self._updated = math.inf
            return
        except httpx.HTTPError:
            pass
        self._updated = time.monotonic()


# By flow run.
_progress_cards: defaultdict[str, _ProgressCard] = defaultdict(_ProgressCard)


@contextmanager
def show_progress_in_prefect(stage: str, total: int) -> Iterator[Advance]:
    card = _progress_cards[flow_run.id]
    card.show(stage, 0, total)
    with show_progress(stage, total) as on_terminal:

        def advance(done: int) -> None:
            on_terminal(done)
            card.show(stage, done, total)

        yield advance


def show_summary_in_prefect(summary: Summary, plots: Sequence[Plot]) -> None:
    if card := _progress_cards.pop(flow_run.id, None):
        card.send()
    get_run_logger().info("%s", as_text(summary))
    with suppress(httpx.HTTPError):
        create_markdown_artifact(as_markdown(summary, plots), key="summary", description="Counts, findings and plots")
    if count := len(summary["findings"]):
        show_outcome_in_name(f"{count} finding{'s' * (count > 1)}", has_findings=True)


def name_flow_run(options: CommonOptions) -> None:
    """Such as "tlm to data-out". Prefect's `flow_run_name` cannot do this: the output may stand in a `config` file."""
    # A whole path would leave no room on the page for the outcome, which follows the name.
    last_folders = "/".join(redact(options.output_prefix).rstrip("/").split("/")[-2:])
    # Prefect bans the characters / % & < > from names.
    output = re.sub(r"[/%&<>:]+", "-", printable(last_folders)).strip("-")
    context, name = current_run(), f"{options.flow} to {output or '.'}"
    run = context.flow_run
    if context.flow.flow_run_name or run.name.startswith(name):
        return
    # Whoever starts a deployment by hand can name the run, and that name is kept.
    if run.deployment_id and not run.auto_scheduled:
        name = f"{name} ({run.name})"
    with suppress(httpx.HTTPError):
        context.client.set_flow_run_name(run.id, name)
        run.name = name


def show_outcome_in_name(outcome: str, has_findings: bool = False) -> None:
    """A run's name and tags are all that both the list of runs and the top of its page show of ours.

    A state with a name of our own would not trigger the user's automations.
    """
    context = current_run()
    run, short = context.flow_run, textwrap.shorten(_FOLDERS.sub("", outcome), 130, placeholder=" …")
    run.name = _AFTER_NAME.join(filter(None, [run.name.partition(_AFTER_NAME)[0], short]))
    run.tags = sorted(set(run.tags) - {_FINDINGS_TAG}) + [_FINDINGS_TAG] * has_findings
    with suppress(httpx.HTTPError):
        context.client.update_flow_run(run.id, name=run.name, tags=run.tags)
