"""A pool worker: it runs the tasks that arrive on its socket, one at a time."""

import gc
import importlib
import os
import pickle

from shardmill.children import connect_to_parent, exit_with_parent
from shardmill.errors import as_failure

FLUSH_SECONDS = 10


def main() -> None:
    exit_with_parent()
    parent, preload = connect_to_parent()
    import cloudpickle

    from shardmill.runtime.prefect.internals import TaskHost, flush_to_server

    # While the server starts, there is time to load what the tasks will need.
    for module in ("shardmill.runtime.stages.prefect_tasks", *preload):
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    host = TaskHost()
    try:
        while message := parent.recv_bytes():
            try:
                reply: object = host.run(*pickle.loads(message))
            except Exception as error:
                reply = as_failure(error)
            parent.send_bytes(cloudpickle.dumps(reply))
        flush_to_server(FLUSH_SECONDS)
    except (EOFError, ConnectionError):
        pass
    os._exit(0)
