"""A pool worker: it runs the tasks that arrive on its socket, one at a time."""

import gc
import importlib
import os
import pickle
from collections.abc import Sequence
from multiprocessing.connection import Connection

from shardmill.children import connect_to_parent, exit_with_parent
from shardmill.errors import as_failure

FLUSH_SECONDS = 10


def main() -> None:
    exit_with_parent()
    parent, preload = connect_to_parent()
    # While the server starts, there is time to load what the tasks will need.
    import_what_tasks_need(preload)
    take_tasks(parent)


def import_what_tasks_need(modules: Sequence[str] = ()) -> None:
    for module in ("shardmill.runtime.prefect.internals", "shardmill.runtime.stages.prefect_tasks", *modules):
        importlib.import_module(module)


def take_tasks(parent: Connection) -> None:
    """A message is a Prefect task with its context, or a plain function to call. An empty one is the last."""
    import cloudpickle

    from shardmill.runtime.prefect.internals import TaskHost, flush_to_server

    gc.freeze()
    gc.enable()
    host = TaskHost()
    try:
        while message := parent.recv_bytes():
            try:
                job = pickle.loads(message)
                reply: object = job() if callable(job) else host.run(*job)
            except Exception as error:
                reply = as_failure(error)
            parent.send_bytes(cloudpickle.dumps(reply))
        flush_to_server(FLUSH_SECONDS)
    except (EOFError, ConnectionError):
        pass
    os._exit(0)
