"""Prefect's runner, which starts each flow run, in a child that shares one process group with those runs.

On its own that runner stops its runs one by one, at three seconds or more each, and leaves them behind
when it is killed. The group ends at once, however `serve` ends.
"""

import asyncio
import gc
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from uuid import UUID

import cloudpickle
from prefect.runner import Runner

from shardmill.children import connect_to_parent, end_child_and_descendants, exit_with_parent, start_connected_child
from shardmill.errors import RunError, as_failure
from shardmill.runtime.prefect.runner_internals import runs_in_flight
from shardmill.runtime.serving.deployments import Deployment

_SECONDS_BETWEEN_POLLS = 2


class Launcher:
    def __init__(self, folder: str, limit: int, environment: Mapping[str, str]) -> None:
        self.child, self._connection = start_connected_child(__name__, [folder, limit], environment)
        self._serving = False

    def serve(self, deployments: Sequence[Deployment]) -> list[UUID]:
        """Register the deployments, and start their runs from now on."""
        try:
            self._connection.send_bytes(cloudpickle.dumps(deployments))
            reply: list[UUID] | Exception = self._connection.recv()
        except (EOFError, ConnectionError):
            raise RunError("Prefect's runner did not start.") from None
        if isinstance(reply, Exception):
            raise reply
        self._serving = True
        return reply

    def stop(self) -> list[UUID]:
        """End every run, and return the ids of those that were cut short."""
        cut_short: list[UUID] = []
        assert self.child.stdin is not None
        try:
            self.child.stdin.close()
            with suppress(EOFError, ConnectionError):
                if self._serving and self._connection.poll(2):
                    cut_short = self._connection.recv()
        finally:
            end_child_and_descendants(self.child)
            self._connection.close()
        return cut_short


def main() -> None:
    parent, (folder, limit) = connect_to_parent()
    # A run that was fetched early would hold its job's only slot while it waited.
    runner = Runner("shardmill", _SECONDS_BETWEEN_POLLS, prefetch_seconds=0, limit=int(limit), pause_on_shutdown=False)

    def end_group() -> None:
        try:
            parent.send(runs_in_flight(runner))
        finally:
            os.killpg(0, signal.SIGKILL)

    exit_with_parent(end_group)
    os.chdir(folder)
    gc.enable()
    try:
        parent.send([deployment.add_to(runner, folder) for deployment in parent.recv()])
    except Exception as error:
        with suppress(ConnectionError):
            parent.send(as_failure(error))
        return
    asyncio.run(runner.start())
