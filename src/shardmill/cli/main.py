"""The `shardmill` command. It imports little, so that a flow's Prefect server can start in the first moments."""

import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NoReturn

from shardmill import __version__
from shardmill.children import ONE_THREAD
from shardmill.cli.commands import COMMANDS, MODULES, OLD_COMMANDS
from shardmill.cli.interrupts import insistent_interrupts, interrupt
from shardmill.errors import InputError, as_failure
from shardmill.runtime.prefect.early_server import server_started_early
from shardmill.runtime.serving.discovery import find_serve


def main(command: str | None = None) -> NoReturn:
    signal.signal(signal.SIGTERM, interrupt)
    arguments = [command, *sys.argv[1:]] if command else sys.argv[1:]
    try:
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
        advice = " Run the same command again to resume; finished shards are kept." if _starts_a_run(arguments) else ""
        print(f"Stopped.{advice}", file=sys.stderr)
        status = 128 + (signal.SIGINT if type(stop) is KeyboardInterrupt else signal.SIGTERM)
    sys.stdout.flush()
    sys.stderr.flush()
    # All is closed by now. Unloading Prefect would take another half second.
    os._exit(status)


def _starts_a_run(arguments: Sequence[str]) -> bool:
    """A guess, made before the flows' names and options are loaded."""
    return len(arguments) > 1 and arguments[0] not in COMMANDS and not {"-h", "--help"} & set(arguments)


def _dispatch(arguments: Sequence[str]) -> None:
    with ExitStack() as stack:
        if _starts_a_run(arguments):
            # Collecting garbage during imports finds none, and costs a third of their time.
            gc.disable()
            stack.enter_context(insistent_interrupts())
            if "inline" not in arguments:
                # Forked workers inherit the libraries as they were loaded.
                os.environ.update(ONE_THREAD | os.environ)
                if not os.environ.get("PREFECT_API_URL") and not find_serve():
                    stack.enter_context(server_started_early())
        from shardmill.runtime.flow.settings import option_errors_as_bad_input

        with option_errors_as_bad_input():
            _run_command(arguments[0] if arguments else "--help", arguments[1:])


def _run_command(name: str, arguments: Sequence[str]) -> None:
    import inspect

    from shardmill.cli.flow_command import run_flow, run_old_command
    from shardmill.options import FLOWS
    from shardmill.options.hints import suggestion

    if name in FLOWS:
        run_flow(name, arguments)
    elif name in OLD_COMMANDS:
        run_old_command(name, arguments)
    elif name in COMMANDS:
        importlib.import_module(f"shardmill.cli.{MODULES[name]}").main(arguments)
    elif name == "--version":
        print(f"shardmill {__version__}")
    elif name in ("-h", "--help"):
        purposes = {flow: inspect.getdoc(options) for flow, options in FLOWS.items()} | OLD_COMMANDS | COMMANDS
        lines = [f"  {command:<8} {purpose}" for command, purpose in purposes.items()]
        print("usage: shardmill COMMAND [options]", "", *lines, "", "Each command has its own --help.", sep="\n")
    else:
        hint = suggestion(name, [*FLOWS, *OLD_COMMANDS, *COMMANDS])
        raise InputError(f"Unknown command `{name}`.{hint} See `shardmill --help`.")


if __name__ == "__main__":
    main()
