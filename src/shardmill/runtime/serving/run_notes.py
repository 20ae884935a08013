"""How `serve` learns the end of a run from a terminal that could not report it: it was killed, or `serve` was down.

The run holds a lock on a file that is named after it. If it cannot report its end, it writes that in the file.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from uuid import UUID

from prefect import State
from prefect.states import Crashed

from shardmill.runtime.serving.discovery import is_locked


class RunNote:
    """A note that cannot be written is no reason to fail a run."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._file: IO[str] | None = None

    def begin(self, flow_run_id: UUID) -> None:
        self._path = self._folder / f"{flow_run_id}.json"
        with suppress(OSError):
            # It gets its name only once it is locked.
            self._file = self._path.with_suffix(".new").open("w")
            fcntl.flock(self._file, fcntl.LOCK_EX)
            os.rename(self._file.name, self._path)

    def end(self, unreported: State[Any] | None) -> None:
        if self._file:
            with suppress(OSError), self._file:
                if unreported:
                    self._file.write(unreported.model_dump_json(include={"type", "name", "message"}))
                else:
                    self._path.unlink()


def unreported_ends(folder: Path) -> Iterator[tuple[UUID, State[Any]]]:
    """A note is removed when the next one is asked for."""
    for path in folder.glob("*.json"):
        if is_locked(path):
            continue
        try:
            state: State[Any] = State.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            continue
        except ValueError:
            state = Crashed(message="The run's process was killed. Run the command again to resume.")
        yield UUID(path.stem), state
        path.unlink()
