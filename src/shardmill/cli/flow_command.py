"""A flow's command, such as `shardmill tlm`, and the commands that take another tool's flags and run a flow."""

import gc
import importlib
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from shardmill.api.running import flow_named
from shardmill.options import FLOWS
from shardmill.options.flags import flags_and_warnings
from shardmill.report.summary import as_text
from shardmill.runtime.flow.settings import flag_warnings, load_options
from shardmill.runtime.prefect.early_server import stop_unused_server


def run_flow(name: str, arguments: Sequence[str]) -> None:
    flags, warnings = flags_and_warnings(FLOWS[name], arguments)
    flag_warnings.set(warnings)
    _run_jobs(name, [flags])


def run_old_command(name: str, arguments: Sequence[str]) -> None:
    command = importlib.import_module(f"shardmill.cli.{name}_flags")
    _run_jobs(command.FLOW, command.jobs_of(arguments))


def _run_jobs(name: str, jobs: Sequence[dict[str, Any]]) -> None:
    """The jobs have the same runner and workers. The options of all are checked before the first starts."""
    options, *_ = [load_options(FLOWS[name], flags) for flags in jobs]
    if options.runner == "inline":
        stop_unused_server()
    flow = flow_named(name)
    with ExitStack() as stack:
        if options.runner == "process":
            from shardmill.runtime.stages.forked_workers import workers_forked_early

            stack.enter_context(workers_forked_early(options.worker_count))
        gc.freeze()
        gc.enable()
        for flags in jobs:
            print(as_text(flow(**flags)), file=sys.stderr if options.json else sys.stdout)
