"""The `shardmill` command."""

import gc
import importlib
import inspect
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NoReturn

from shardmill import __version__
from shardmill.api.running import flow_named
from shardmill.cli.commands import COMMANDS, MODULES
from shardmill.cli.interrupts import insistent_interrupts, interrupt
from shardmill.errors import InputError, as_failure
from shardmill.options import FLOWS
from shardmill.options.flags import flags_and_warnings
from shardmill.options.hints import suggestion
from shardmill.report.summary import as_text
from shardmill.runtime.flow.settings import flag_warnings, load_options, option_errors_as_bad_input
from shardmill.runtime.prefect.early_server import server_started_early
from shardmill.runtime.serving.discovery import find_serve


def main(command: str | None = None) -> NoReturn:
    signal.signal(signal.SIGTERM, interrupt)
    arguments = [command, *sys.argv[1:]] if command else sys.argv[1:]
    try:
        with option_errors_as_bad_input():
            _dispatch(arguments)
        status = 0
    except SystemExit:
        raise
    except Exception as error:
        if os.environ.get("SHARDMILL_TRACEBACK"):
            raise
        failure = as_failure(error)
        print(f"Error: {failure}", file=sys.stderr)
        status = failure.exit_status
    except BaseException as stop:
        advice = " Run again to go on from the finished shards." if arguments and arguments[0] in FLOWS else ""
        print(f"Stopped.{advice}", file=sys.stderr)
        status = 128 + (signal.SIGINT if type(stop) is KeyboardInterrupt else signal.SIGTERM)
    sys.stdout.flush()
    sys.stderr.flush()
    # All is closed by now. Unloading Prefect would take another half second.
    os._exit(status)


def _dispatch(arguments: Sequence[str]) -> None:
    name = arguments[0] if arguments else "--help"
    if name in FLOWS:
        with insistent_interrupts():
            _run_flow(name, arguments[1:])
    elif name in COMMANDS:
        importlib.import_module(f"shardmill.cli.{MODULES[name]}").main(arguments[1:])
    elif name == "--version":
        print(f"shardmill {__version__}")
    elif name in ("-h", "--help"):
        purposes = {flow: inspect.getdoc(options) for flow, options in FLOWS.items()} | COMMANDS
        lines = [f"  {command:<8} {purpose}" for command, purpose in purposes.items()]
        print("usage: shardmill COMMAND [options]", "", *lines, "", "Each command has its own --help.", sep="\n")
    else:
        raise InputError(f"Unknown command `{name}`.{suggestion(name, [*FLOWS, *COMMANDS])} See `shardmill --help`.")


def _run_flow(name: str, arguments: Sequence[str]) -> None:
    flags, warnings = flags_and_warnings(FLOWS[name], arguments)
    flag_warnings.set(warnings)
    # Collecting garbage during imports finds none, and costs a third of their time.
    gc.disable()
    options = load_options(FLOWS[name], flags)
    with ExitStack() as stack:
        if options.runner != "inline" and not os.environ.get("PREFECT_API_URL") and not find_serve():
            stack.enter_context(server_started_early())
        flow = flow_named(name)
        gc.freeze()
        gc.enable()
        summary = flow(**flags)
    print(as_text(summary), file=sys.stderr if options.json else sys.stdout)


if __name__ == "__main__":
    main()
