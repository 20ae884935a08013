"""Ctrl-C and SIGTERM, as exceptions in the command's main thread."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

_SECONDS_BETWEEN_TRIES = 0.5


class Terminated(KeyboardInterrupt):
    pass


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
