"""Child processes that cannot outlive their parent, and that leave Ctrl-C to it."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import IO

# Worker processes are the parallelism; a library's own threads would only compete with them.
ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def start_child(
    module: str,
    arguments: Sequence[object],
    descriptors: Sequence[int],
    environment: Mapping[str, str],
    stderr: IO[bytes] | None = None,
) -> "subprocess.Popen[bytes]":
    """Run a module's `main` in a new interpreter. Unlike multiprocessing, this never imports the user's script."""
    # Collecting garbage during imports finds none, and costs a third of their time.
    program = f"import gc; gc.disable(); from {module} import main; main()"
    search_path = os.pathsep.join(filter(None, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-c", program, *map(str, arguments)],
        stdin=subprocess.PIPE,
        # Standard output belongs to `--json`.
        stdout=subprocess.DEVNULL,
        stderr=stderr,
        pass_fds=descriptors,
        env={**environment, "PYTHONPATH": search_path},
        process_group=0,
    )


def start_connected_child(
    module: str, arguments: Sequence[object], environment: Mapping[str, str], stderr: IO[bytes] | None = None
) -> tuple["subprocess.Popen[bytes]", Connection]:
    """A child, and a connection to it. The child gets its end from `connect_to_parent`."""
    parent_end, child_end = socket.socketpair()
    with parent_end, child_end:
        descriptor = child_end.fileno()
        child = start_child(module, [descriptor, *arguments], [descriptor], environment, stderr)
        return child, Connection(parent_end.detach())


class ForkedChild:
    """A forked process, with the part of the `Popen` interface that the pool uses."""

    def __init__(self, process: BaseProcess, stdin: IO[bytes]) -> None:
        self._process = process
        self.stdin = stdin

    def kill(self) -> None:
        self._process.kill()

    def wait(self, timeout: float | None = None) -> int | None:
        self._process.join(timeout)
        return self._process.exitcode


def fork_connected_child(function: Callable[[Connection], None]) -> tuple[ForkedChild, Connection]:
    """A copy of this process that calls the function with a connection to it. It is set up as `start_child` does."""
    parent_end, child_end = multiprocessing.Pipe()
    watched, held = os.pipe()

    def run() -> None:
        os.setpgid(0, 0)
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, signal.SIG_DFL)
        os.close(held)
        os.dup2(watched, 0)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        exit_with_parent()
        function(child_end)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    child_end.close()
    os.close(watched)
    return ForkedChild(process, os.fdopen(held, "wb")), parent_end


def connect_to_parent() -> tuple[Connection, list[str]]:
    """In a child: the connection to its parent, and its arguments."""
    descriptor = int(sys.argv[1])
    # If the child's own children held it open, the parent would not see the child die.
    os.set_inheritable(descriptor, False)
    return Connection(descriptor), sys.argv[2:]


def last_line(log: IO[bytes]) -> str:
    """The end of what a child wrote to standard error, which says why it failed."""
    log.seek(0)
    return log.read().decode(errors="replace").strip().rpartition("\n")[2]


def end_child_and_descendants(child: "subprocess.Popen[bytes]") -> None:
    """Each child leads a process group, which holds all that it has started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    end_child(child)


def end_child(child: "subprocess.Popen[bytes] | ForkedChild") -> None:
    child.kill()
    child.wait()
    assert child.stdin is not None
    child.stdin.close()


def exit_with_parent(clean_up: Callable[[], None] = lambda: None) -> None:
    """In a child: standard input closes when the parent ends, however it ends."""

    def watch() -> None:
        os.read(0, 1)
        clean_up()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
