"""Lets the command start the embedded server before it spends a second importing Prefect."""

from collections.abc import Iterator
from contextlib import contextmanager

from shardmill.runtime.prefect.server import EmbeddedServer

_waiting: list[EmbeddedServer] = []


@contextmanager
def server_started_early() -> Iterator[None]:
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
