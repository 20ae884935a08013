"""The embedded Prefect server: one per run, behind a random password, with a throwaway database.

It listens on loopback, or on the network of the workers that the run starts on other machines.
"""

import os
import secrets
import select
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from shardmill.children import end_child, exit_with_parent, start_child

LOOPBACK = "127.0.0.1"
_RECORDS = "SHARDMILL_SERVER_RECORDS"
_QUIET_SERVER = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_LEVEL": "CRITICAL",
}


class ServerProcess:
    """A Prefect server in a child. The socket listens before the child starts, so a request simply waits for it."""

    def __init__(self, module: str, listener: socket.socket, home: str, settings: Mapping[str, str]) -> None:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        overrides = {"PREFECT_HOME": home, "PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1", **settings}
        # A prefect.toml or .env in the working folder must not point this server at a real database.
        overrides["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"sqlite+aiosqlite:///{home}/prefect.db"
        with listener:
            self.host: str = listener.getsockname()[0]
            self.port: int = listener.getsockname()[1]
            self._probe = socket.create_connection((self.host, self.port))
            self._probe.sendall(b"GET /api/health HTTP/1.0\r\n\r\n")
            self.child = start_child(module, [listener.fileno()], [listener.fileno()], inherited | overrides)

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}/api"

    def has_answered(self) -> bool:
        """Whether `wait_until_ready` would return at once."""
        return bool(select.select([self._probe], [], [], 0)[0])

    def wait_until_ready(self) -> bool:
        try:
            return bool(self._probe.recv(1, socket.MSG_PEEK))
        except ConnectionError:
            return False

    def stop(self) -> None:
        end_child(self.child)
        self._probe.close()


class EmbeddedServer(ServerProcess):
    """Recording task runs takes a core from the workers, so it is done only for a caller that will read them."""

    def __init__(self, records: bool = False, host: str = LOOPBACK) -> None:
        self.auth = f"shardmill:{secrets.token_urlsafe()}"
        self._home = tempfile.mkdtemp(prefix="shardmill-prefect-")
        settings = {"PREFECT_SERVER_API_AUTH_STRING": self.auth, **_QUIET_SERVER}
        settings[_RECORDS] = "yes" if records else ""
        super().__init__(__name__, socket.create_server((host, 0)), self._home, settings)

    def stop(self) -> None:
        super().stop()
        shutil.rmtree(self._home, ignore_errors=True)


def bypass_proxies(host: str = LOOPBACK) -> None:
    """A site's HTTP proxy cannot reach our server, and must not see its password."""
    hosts = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    if hosts != "*" and host not in hosts.split(","):
        os.environ["no_proxy"] = f"{hosts},{host}".lstrip(",")


def main() -> None:
    home = Path(os.environ["PREFECT_HOME"])
    exit_with_parent(lambda: shutil.rmtree(home, ignore_errors=True))
    os.chdir(home)
    from shardmill.runtime.prefect.server_internals import serve_throwaway_api

    listener, auth = socket.socket(fileno=int(sys.argv[1])), os.environ["PREFECT_SERVER_API_AUTH_STRING"]
    serve_throwaway_api(listener, home / "prefect.db", bool(os.environ[_RECORDS]), auth)


_waiting: list[EmbeddedServer] = []


@contextmanager
def server_started_early() -> Iterator[None]:
    """Lets the command start the server before it spends a second importing Prefect."""
    _waiting.append(EmbeddedServer())
    try:
        yield
    finally:
        stop_unused_server()


def stop_unused_server() -> None:
    while _waiting:
        _waiting.pop().stop()


def take_server() -> EmbeddedServer:
    return _waiting.pop() if _waiting else EmbeddedServer()
