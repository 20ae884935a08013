"""How a run finds the same user's running `shardmill serve`.

`serve` writes its address and password to a record that only the user can read, and holds a lock on that file. The
lock ends with the process, so a record without one is stale, and whatever now listens on its port is never contacted.
"""

import fcntl
import json
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from platformdirs import user_state_path

# Marks the runs that report to `serve` but that it did not start.
TERMINAL_TAG = "terminal"
# Without it, a link opens the old UI.
UI_PATH = "/v2"
_ANSWER_SECONDS = 5


@dataclass(frozen=True)
class ServeAddress:
    url: str
    auth: str = field(repr=False)
    # The folder where each run from a terminal keeps a note for the server.
    notes: str
    record: str

    def page_of(self, flow_run_id: object) -> str:
        return f"{self.url.removesuffix('/api')}{UI_PATH}/runs/flow-run/{flow_run_id}"

    def is_serving(self) -> bool:
        return is_locked(self.record)


def is_locked(path: str | Path) -> bool:
    try:
        with open(path) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def advertised(url: str, auth: str, notes: Path) -> Iterator[None]:
    """Let this user's runs find the server."""
    folder = _records_folder()
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            record = stack.enter_context(tempfile.NamedTemporaryFile("w", dir=folder, suffix=".json"))
            fcntl.flock(record, fcntl.LOCK_EX)
            print(json.dumps({"url": url, "auth": auth, "notes": str(notes)}), file=record, flush=True)
        except OSError as error:
            print(f"Warning: {folder}: {error.strerror}. Runs from a terminal will not report here.", file=sys.stderr)
        yield


def find_serve() -> ServeAddress | None:
    """The server of the newest `serve` that is running and answers."""
    running: list[tuple[float, ServeAddress]] = []
    for path in _records_folder().glob("*.json"):
        # A record may be being written, or removed.
        with suppress(OSError, ValueError, TypeError), path.open() as record:
            status = os.fstat(record.fileno())
            if status.st_uid != os.getuid():
                continue
            content = json.load(record)
            if is_locked(path):
                running.append((status.st_mtime, ServeAddress(**content, record=str(path.absolute()))))
            else:
                path.unlink()
    running.sort(key=lambda found: found[0], reverse=True)
    return next((address for _, address in running if _answers(address)), None)


def _records_folder() -> Path:
    # Machines may share a home folder, but not a loopback address.
    default = user_state_path("shardmill") / "serving" / socket.gethostname()
    return Path(os.environ.get("SHARDMILL_SERVE_RECORDS") or default)


def _answers(address: ServeAddress) -> bool:
    import httpx

    try:
        # The address is plain HTTP on loopback, and loading certificates would take longer than the request.
        return httpx.get(f"{address.url}/health", timeout=_ANSWER_SECONDS, trust_env=False, verify=False).is_success
    except httpx.HTTPError:
        return False


class RunNote:
    """How `serve` learns the end of a run from a terminal that could not report it: it was killed, or `serve` was down.

    The run holds a lock on a file that is named after it. If it cannot report its end, it writes that in the file.
    A note that cannot be written is no reason to fail a run.
    """

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._file: IO[str] | None = None

    def begin(self, flow_run_id: object) -> None:
        self._path = self._folder / f"{flow_run_id}.json"
        with suppress(OSError):
            # It gets its name only once it is locked.
            self._file = self._path.with_suffix(".new").open("w")
            fcntl.flock(self._file, fcntl.LOCK_EX)
            os.rename(self._file.name, self._path)

    def end(self, unreported_state: str) -> None:
        if self._file:
            with suppress(OSError), self._file:
                if unreported_state:
                    self._file.write(unreported_state)
                else:
                    self._path.unlink()
