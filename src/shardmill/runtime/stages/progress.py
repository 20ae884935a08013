"""Progress on standard error: bars on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LINES = 10

Advance = Callable[[int], None]


@contextmanager
def show_progress(stage: str, total: int) -> Iterator[Advance]:
    """Yields a function that takes the number of units done so far."""
    if not sys.stderr.isatty():
        yield _plain_lines(stage, total)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description:<12}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:
        bar = bars.add_task(stage, total=total)
        yield lambda done: bars.update(bar, completed=done)


def _plain_lines(stage: str, total: int) -> Advance:
    last_line = time.monotonic()

    def advance(done: int) -> None:
        nonlocal last_line
        if done == total or time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            print(f"{stage}: {done}/{total}", file=sys.stderr, flush=True)
            last_line = time.monotonic()

    return advance
