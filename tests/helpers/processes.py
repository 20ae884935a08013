"""Start real processes, and find all that they start in turn, even after they have died."""

import os
import socket
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager, suppress

import psutil

from helpers.support import wait_for

_MARK = "SHARDMILL_TEST_FAMILY"


class Family(psutil.Popen):
    def __init__(self, arguments, env=None, **settings):
        mark = uuid.uuid4().hex
        super().__init__(list(map(str, arguments)), env=os.environ | (env or {}) | {_MARK: mark}, **settings)
        self.mark = mark

    def members(self):
        found = psutil.process_iter(["environ"])
        return [process for process in found if (process.info["environ"] or {}).get(_MARK) == self.mark]

    def listening(self):
        sockets = [each for member in self.members() for each in member.net_connections()]
        return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}

    def wait_until_gone(self):
        wait_for(lambda: not self.members(), 20)

    def __exit__(self, *error):
        for member in self.members():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        super().__exit__(*error)


def start_command(*arguments, env=None, program=("-m", "flows")):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return Family([sys.executable, *program, *arguments], env, **pipes)


def dask_command(*arguments):
    """Starts a Dask scheduler or worker that listens only on loopback."""
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    return [sys.executable, "-m", "dask", *arguments, *loopback]


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def service(arguments, log, env=None, cwd=None):
    with log.open("ab") as stream, Family(arguments, env, cwd=cwd, stdout=stream, stderr=stream) as process:
        yield process
