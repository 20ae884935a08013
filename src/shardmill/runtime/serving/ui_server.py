"""The Prefect server of `shardmill serve`: on loopback, with the UI and the scheduler, and a database that lasts."""

import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_data_path

from shardmill.children import exit_with_parent
from shardmill.errors import InputError
from shardmill.runtime.prefect.server import LOOPBACK, ServerProcess
from shardmill.storage.urls import absolute, is_local

_DEFAULT_PORT = 4200


class UiServer(ServerProcess):
    def __init__(self, listener: socket.socket, home: Path, chosen_password: str) -> None:
        self.password_file = None if chosen_password else home / "password"
        self.auth = chosen_password or _own_password(home / "password")
        # Machines may share a home folder, but not always their locks.
        self.notes = home / "terminal-runs" / socket.gethostname()
        self.notes.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings = {
            "PREFECT_SERVER_API_AUTH_STRING": self.auth,
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # By default Prefect copies the UI within its own package, which may be read-only.
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
            "PREFECT_SERVER_LOGGING_LEVEL": "ERROR",
            # A job may list thousands of files.
            "PREFECT_SERVER_API_MAX_PARAMETER_SIZE": "0",
        }
        super().__init__(__name__, listener, str(home), settings)


def _own_password(path: Path) -> str:
    """It lasts, so that a browser stays logged in. One that others may have read is replaced."""
    with suppress(FileNotFoundError):
        status = path.stat()
        if status.st_uid == os.geteuid() and not status.st_mode & 0o077 and (password := path.read_text().strip()):
            return password
    password = f"admin:{secrets.token_urlsafe()}"
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as private:
        print(password, file=private)
    os.replace(private.name, path)
    return password


@contextmanager
def ui_server(port: int | None, state_dir: str | None, chosen_password: str) -> Iterator[UiServer]:
    if state_dir and not is_local(state_dir):
        raise InputError(f"--state_dir {state_dir}: the database needs a local folder.")
    home = Path(absolute(state_dir)) if state_dir else user_data_path("shardmill") / "server"
    port = _DEFAULT_PORT if port is None else port
    with ExitStack() as stack:
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Whoever can write to the database can schedule a run.
            if (status := home.stat()).st_uid != os.geteuid() or status.st_mode & 0o022:
                raise InputError(
                    f"Other users can write to {home}, which would let them run code as you. "
                    "Run `chmod 700` on it, or give a --state_dir of your own."
                )
            stack.enter_context(FileLock(home / "serve.lock", timeout=0))
        except Timeout:
            raise InputError(f"Another `shardmill serve` is using {home}. Stop it, or give --state_dir.") from None
        except OSError as error:
            raise InputError(f"{home}: {error.strerror}. Give another --state_dir.") from None
        try:
            listener = socket.create_server((LOOPBACK, port))
        except OSError as error:
            raise InputError(
                f"Port {port}: {os.strerror(error.errno or 0)}. "
                "Give another --port, or set PREFECT_API_URL to use a Prefect server that is running."
            ) from None
        server = UiServer(listener, home, chosen_password)
        stack.callback(server.stop)
        yield server


def main() -> None:
    exit_with_parent()
    os.chdir(os.environ["PREFECT_HOME"])
    # The database holds every run's options and logs.
    os.umask(0o077)
    for path in Path().glob("prefect.db*"):
        path.chmod(0o600)
    from shardmill.runtime.prefect.server_internals import serve_api_and_ui

    serve_api_and_ui(socket.socket(fileno=int(sys.argv[1])))
