"""The `shardmill` command. It imports little, so that a flow's Prefect server can start in the first moments."""

import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from shardmill.children import ONE_THREAD
from shardmill.cli import COMMANDS
from shardmill.errors import as_failure
from shardmill.runtime.prefect.server import server_started_early
from shardmill.runtime.serving.discovery import find_serve

_SECONDS_BETWEEN_TRIES = 0.5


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
        from shardmill.cli.commands import run_command

        run_command(arguments[0] if arguments else "--help", arguments[1:])


class Terminated(KeyboardInterrupt):
    """SIGTERM, which stops the command as Ctrl-C does."""


def interrupt(number: int, frame: object) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else Terminated


@contextmanager
def insistent_interrupts() -> Iterator[None]:
    """Raise an interrupt again until it is being handled.

    Python drops one that lands in a finalizer or a C callback, and loading numba can turn one into another error.
    """

    def insist(number: int, frame: object) -> NoReturn:
        def again(*_: object) -> None:
            if not isinstance(sys.exception(), KeyboardInterrupt):
                interrupt(number, frame)

        signal.signal(signal.SIGALRM, again)
        signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_TRIES, _SECONDS_BETWEEN_TRIES)
        interrupt(number, frame)

    def report_dropped(dropped: Any) -> None:
        if not issubclass(dropped.exc_type, KeyboardInterrupt):
            sys.__unraisablehook__(dropped)

    sys.unraisablehook = report_dropped
    for number in signal.SIGINT, signal.SIGTERM:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, insist)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
