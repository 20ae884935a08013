"""The Prefect server of `shardmill serve`: on loopback, with the UI and the scheduler, and a database that lasts."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_data_path

from shardmill.children import exit_with_parent
from shardmill.errors import InputError
from shardmill.runtime.prefect.server import ServerProcess
from shardmill.storage.files import absolute, is_local

_DEFAULT_PORT = 4200


@contextmanager
def ui_server(port: int | None, state_dir: str | None, auth: str) -> Iterator[ServerProcess]:
    if state_dir and not is_local(state_dir):
        raise InputError(f"--state_dir {state_dir}: the database needs a local folder.")
    home = Path(absolute(state_dir)) if state_dir else user_data_path("shardmill") / "server"
    port = _DEFAULT_PORT if port is None else port
    with ExitStack() as stack:
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(home / "serve.lock", timeout=0))
        except Timeout:
            raise InputError(f"Another `shardmill serve` is using {home}. Stop it, or give --state_dir.") from None
        except OSError as error:
            raise InputError(f"{home}: {error.strerror}. Give another --state_dir.") from None
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise InputError(
                f"Port {port}: {os.strerror(error.errno or 0)}. "
                "Give another --port, or set PREFECT_API_URL to use a Prefect server that is running."
            ) from None
        settings = {
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # By default Prefect copies the UI within its own package, which may be read-only.
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
            "PREFECT_SERVER_LOGGING_LEVEL": "ERROR",
            # A job may list thousands of files.
            "PREFECT_SERVER_API_MAX_PARAMETER_SIZE": "0",
            **({"PREFECT_SERVER_API_AUTH_STRING": auth} if auth else {}),
        }
        server = ServerProcess(__name__, listener, str(home), settings)
        stack.callback(server.stop)
        yield server


def main() -> None:
    exit_with_parent()
    os.chdir(os.environ["PREFECT_HOME"])
    from shardmill.runtime.prefect.server_internals import serve_api_and_ui

    serve_api_and_ui(socket.socket(fileno=int(sys.argv[1])))
