"""Child processes that cannot outlive their parent, and that leave Ctrl-C to it."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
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


def end_child(child: "subprocess.Popen[bytes]") -> None:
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
