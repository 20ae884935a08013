"""Choosing the command, and running a flow from its own flags or from those of another tool."""

import gc
import importlib
import inspect
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from shardmill import __version__
from shardmill.api import flow_named
from shardmill.cli import COMMANDS, OLD_COMMANDS
from shardmill.errors import InputError
from shardmill.options import FLOWS
from shardmill.options.declare import suggestion
from shardmill.options.flags import flags_and_warnings
from shardmill.report.summary import as_text
from shardmill.runtime.prefect.server import stop_unused_server
from shardmill.runtime.settings import flag_warnings, load_options


def run_command(name: str, arguments: Sequence[str]) -> None:
    if name in FLOWS:
        flags, warnings = flags_and_warnings(FLOWS[name], arguments)
        flag_warnings.set(warnings)
        _run_jobs(name, [flags])
    elif name in OLD_COMMANDS:
        command = importlib.import_module(f"shardmill.cli.{name}")
        _run_jobs(command.FLOW, command.jobs_of(arguments))
    elif name in COMMANDS:
        module = importlib.import_module("shardmill.cli.serve" if name == "serve" else "shardmill.cli.outputs")
        getattr(module, f"{name}_command")(arguments)
    elif name == "--version":
        print(f"shardmill {__version__}")
    elif name in ("-h", "--help"):
        purposes = {flow: inspect.getdoc(options) for flow, options in FLOWS.items()} | OLD_COMMANDS | COMMANDS
        lines = [f"  {command:<8} {purpose}" for command, purpose in purposes.items()]
        print("usage: shardmill COMMAND [options]", "", *lines, "", "Each command has its own --help.", sep="\n")
    else:
        hint = suggestion(name, [*FLOWS, *OLD_COMMANDS, *COMMANDS])
        raise InputError(f"Unknown command `{name}`.{hint} See `shardmill --help`.")


def _run_jobs(name: str, jobs: Sequence[dict[str, Any]]) -> None:
    """The jobs have the same runner and workers. The options of all are checked before the first starts."""
    options, *_ = [load_options(FLOWS[name], flags) for flags in jobs]
    if options.runner == "inline":
        stop_unused_server()
    flow = flow_named(name)
    with ExitStack() as stack:
        if options.runner == "process":
            from shardmill.runtime.pool import workers_forked_early

            stack.enter_context(workers_forked_early(options.worker_count))
        gc.freeze()
        gc.enable()
        for flags in jobs:
            print(as_text(flow(**flags)), file=sys.stderr if options.json else sys.stdout)
