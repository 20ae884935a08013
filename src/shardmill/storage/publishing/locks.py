"""One run at a time on an output: an OS lock locally, and an expiring lease on an object store."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import filelock

from shardmill.errors import InputError, RunError
from shardmill.storage import files
from shardmill.storage.retries import with_retries

LEASE_SECONDS = 60.0

# Raises unless the lock is still held.
Confirm = Callable[[], None]


def exclusive(folder: str, output: str) -> AbstractContextManager[Confirm]:
    return _os_lock(folder, output) if files.is_local(folder) else _Lease(folder, output).held()


@contextmanager
def _os_lock(folder: str, output: str) -> Iterator[Confirm]:
    os.makedirs(folder, exist_ok=True)
    lock = filelock.FileLock(f"{folder}/lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another run is writing to {output}. Wait for it, or choose another output.") from None
    try:
        yield lambda: None
    finally:
        lock.release()


class _Lease:
    """Leases are numbered, and each is created only if absent, so one of two rivals gets the next number."""

    def __init__(self, folder: str, output: str) -> None:
        self._folder = f"{folder}/leases"
        self._output = output
        self._holder = f"{socket.gethostname()}, process {os.getpid()}"
        self._token = uuid.uuid4().hex
        self._number = 0

    @contextmanager
    def held(self) -> Iterator[Confirm]:
        self._acquire()
        released = threading.Event()
        renewer = threading.Thread(target=self._renew_until, args=(released,), daemon=True)
        renewer.start()
        try:
            yield self._confirm
        finally:
            released.set()
            renewer.join(1)
            # The file stays, expired, so that numbers only ever rise. If this fails, it expires by itself.
            with suppress(Exception):
                self._write(expires=0)

    def _numbers(self) -> list[int]:
        return sorted(int(name) for name in with_retries(lambda: files.list_files(self._folder)) if name.isdigit())

    def _read(self, number: int) -> dict[str, str | float]:
        return dict(json.loads(with_retries(lambda: files.read_bytes(f"{self._folder}/{number}"))))

    def _write(self, expires: float, mode: str = "overwrite") -> None:
        filesystem, path = files.locate(f"{self._folder}/{self._number}")
        lease = {"holder": self._holder, "token": self._token, "expires": expires}

        def write() -> None:
            # A retried request can collide with its own first try, so the token decides who holds it.
            with suppress(FileExistsError):
                filesystem.pipe_file(path, json.dumps(lease).encode(), mode=mode)

        if expires:
            with_retries(write)
        else:
            write()

    def _acquire(self) -> None:
        numbers = self._numbers()
        if numbers:
            lease = self._read(numbers[-1])
            if (left := float(lease["expires"]) - time.time()) > 0:
                raise InputError(
                    f"Another run ({lease['holder']}) is writing to {self._output}. Wait for it. "
                    f"If it has died, its lease ends in {left:.0f} s."
                )
        self._number = max(numbers, default=0) + 1
        self._write(time.time() + LEASE_SECONDS, mode="create")
        if self._read(self._number)["token"] != self._token:
            raise InputError(f"Another run is writing to {self._output}. Wait for it.")
        for number in numbers[:-1]:
            with suppress(Exception):
                files.remove(f"{self._folder}/{number}")

    def _renew_until(self, released: threading.Event) -> None:
        while not released.wait(LEASE_SECONDS / 4):
            with suppress(Exception):
                self._write(time.time() + LEASE_SECONDS)

    def _confirm(self) -> None:
        self._write(time.time() + LEASE_SECONDS)
        if self._numbers()[-1] != self._number:
            raise RunError(f"The lease on {self._output} expired and another run took it. Nothing was published.")
