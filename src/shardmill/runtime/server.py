"""The embedded Prefect server: one a run, on loopback, behind a random password, with a throwaway database."""

import os
import secrets
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from shardmill.runtime.children import end_child, exit_with_parent, start_child

_QUIET_SERVER = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_LEVEL": "CRITICAL",
    "DO_NOT_TRACK": "1",
}


class EmbeddedServer:
    """The socket listens before the child starts, so a request simply waits for the server."""

    def __init__(self) -> None:
        self.auth = f"shardmill:{secrets.token_urlsafe()}"
        self._home = tempfile.mkdtemp(prefix="shardmill-prefect-")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        settings = {"PREFECT_HOME": self._home, "PREFECT_SERVER_API_AUTH_STRING": self.auth, **_QUIET_SERVER}
        # A prefect.toml or .env in the working folder must not point this server at a real database.
        settings["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"sqlite+aiosqlite:///{self._home}/prefect.db"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port: int = listener.getsockname()[1]
            self._child = start_child(__name__, [listener.fileno()], [listener.fileno()], inherited | settings)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/api"

    def wait_until_ready(self) -> bool:
        try:
            with socket.create_connection(("127.0.0.1", self.port)) as probe:
                probe.sendall(b"GET /api/health HTTP/1.0\r\n\r\n")
                return bool(probe.recv(1))
        except ConnectionError:
            return False

    def stop(self) -> None:
        end_child(self._child)
        shutil.rmtree(self._home, ignore_errors=True)


def main() -> None:
    home = Path(os.environ["PREFECT_HOME"])
    exit_with_parent(lambda: shutil.rmtree(home, ignore_errors=True))
    os.chdir(home)
    from shardmill.runtime.prefect_server_internals import serve_throwaway_api

    serve_throwaway_api(socket.socket(fileno=int(sys.argv[1])), home / "prefect.db")
