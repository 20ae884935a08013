"""Choosing the command. The flows run from their own flags, from another tool's, or under `shardmill serve`."""

import gc
import importlib
import inspect
import os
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
from shardmill.options.flags import Parser, flags_and_warnings
from shardmill.report.summary import as_text
from shardmill.runtime.prefect.server import stop_unused_server
from shardmill.runtime.settings import flag_warnings, load_options
from shardmill.storage.files import read_bytes


def run_command(name: str, arguments: Sequence[str]) -> None:
    if name in FLOWS:
        flags, warnings = flags_and_warnings(FLOWS[name], arguments)
        flag_warnings.set(warnings)
        _run_jobs(name, [flags])
    elif name in OLD_COMMANDS:
        command = importlib.import_module(f"shardmill.cli.{name}")
        _run_jobs(command.FLOW, command.jobs_of(arguments))
    elif name == "serve":
        serve_command(arguments)
    elif name in COMMANDS:
        getattr(importlib.import_module("shardmill.cli.outputs"), f"{name}_command")(arguments)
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


def serve_command(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="shardmill serve",
        description=COMMANDS["serve"],
        epilog="Uses the Prefect server set in PREFECT_API_URL or your Prefect profile. "
        "If none is set, it starts one on 127.0.0.1.",
    )
    parser.add_argument(
        "jobs",
        nargs="?",
        metavar="JOBS.yaml",
        help="A YAML file of jobs, each with a flow, its options and an optional cron schedule.",
    )
    parser.add_argument("--port", type=int, metavar="N", help="The server's port. 0 picks a free port. Default: 4200.")
    parser.add_argument(
        "--state_dir",
        "--state-dir",
        metavar="PATH",
        help="Folder for the server's database. Default: shardmill/server in the user's data folder.",
    )
    parser.add_argument(
        "--limit", type=int, default=4, metavar="N", help="Maximum number of concurrent runs. Default: 4."
    )
    flags = parser.parse_args(arguments)
    if not 0 <= (flags.port or 0) < 1 << 16:
        parser.error("--port must be from 0 to 65535")
    if flags.limit < 1:
        parser.error("--limit must be at least 1")
    from shardmill.options.jobs import JobsFile, read_jobs

    listed = read_jobs(flags.jobs, read_bytes) if flags.jobs else JobsFile(os.getcwd(), [])

    # Prefect takes seconds to import, which --help and a mistake need not wait for.
    from shardmill.runtime.serving.deployments import deployments_of
    from shardmill.runtime.serving.service import serve

    flows = {name: flow_named(name) for name in FLOWS}
    serve(deployments_of(flows, listed.jobs), listed.folder, flags.limit, flags.port, flags.state_dir)
