"""One run at a time on an output: an OS lock where there is one, and otherwise an expiring lease."""

import errno
import fcntl
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from shardmill.errors import InputError, RunError
from shardmill.storage import files
from shardmill.storage.publishing.output import remove_ours
from shardmill.storage.threads import with_retries

LEASE_SECONDS = 60.0
# What flock gives on a file system without locks, such as some mounts of NFS and Lustre.
_NO_LOCKS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP}

# Raises unless the lock is still held.
Confirm = Callable[[], None]


def exclusive(folder: str, output: str) -> AbstractContextManager[Confirm]:
    return _os_lock(folder, output) if files.is_local(folder) else _Lease(folder, output).held()


def is_held(folder: str) -> bool:
    """Whether a run has the lock now. This writes nothing."""
    if files.is_local(folder):
        try:
            with open(f"{folder}/lock", "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            if isinstance(error, BlockingIOError):
                return True
    try:
        _Lease(folder, "").refuse_if_held()
    except InputError:
        return True
    return False


@contextmanager
def _os_lock(folder: str, output: str) -> Iterator[Confirm]:
    os.makedirs(folder, exist_ok=True)
    lease = _Lease(folder, output)
    with open(f"{folder}/lock", "ab") as lock:
        if not _take(lock.fileno(), output):
            with lease.held() as confirm:
                yield confirm
            return
        try:
            # Another machine may have mounted this folder without locks.
            lease.refuse_if_held()
            yield lambda: None
        finally:
            # A forked child would otherwise keep the lock.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _take(descriptor: int, output: str) -> bool:
    """False where the file system has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(f"Another run is writing to {output}. Wait for it, or choose another output.") from None
    except OSError as error:
        if error.errno in _NO_LOCKS:
            return False
        raise
    return True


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
        url = f"{self._folder}/{number}"
        try:
            return dict(json.loads(with_retries(lambda: files.read_bytes(url))))
        except ValueError:
            # On a disk, a lease is empty for a moment after it is created, or for good if its holder died just then.
            filesystem, path = files.locate(url)
            return {"holder": "unknown", "token": "", "expires": filesystem.modified(path).timestamp() + LEASE_SECONDS}

    def _write(self, expires: float, mode: str = "overwrite") -> None:
        lease = {"holder": self._holder, "token": self._token, "expires": expires}

        def write() -> None:
            # A retried request can collide with its own first try, so the token decides who holds it.
            with suppress(FileExistsError):
                _store(f"{self._folder}/{self._number}", json.dumps(lease).encode(), mode)

        if expires:
            with_retries(write)
        else:
            write()

    def refuse_if_held(self) -> list[int]:
        """Returns the numbers of the leases, all of which have ended."""
        numbers = self._numbers()
        if numbers:
            lease = self._read(numbers[-1])
            if (left := float(lease["expires"]) - time.time()) > 0:
                raise InputError(
                    f"Another run ({lease['holder']}) is writing to {self._output}. Wait for it. "
                    f"If it has died, its lock expires in {left:.0f} s."
                )
        return numbers

    def _acquire(self) -> None:
        numbers = self.refuse_if_held()
        self._number = max(numbers, default=0) + 1
        self._write(time.time() + LEASE_SECONDS, mode="create")
        if self._read(self._number)["token"] != self._token:
            raise InputError(f"Another run is writing to {self._output}. Wait for it.")
        with suppress(Exception):
            remove_ours(self._folder.removesuffix("leases"), [f"leases/{number}" for number in numbers[:-1]])

    def _renew_until(self, released: threading.Event) -> None:
        while not released.wait(LEASE_SECONDS / 4):
            with suppress(Exception):
                self._write(time.time() + LEASE_SECONDS)

    def _confirm(self) -> None:
        self._write(time.time() + LEASE_SECONDS)
        if self._numbers()[-1] != self._number:
            raise RunError(f"The lock on {self._output} expired and another run took it. Nothing was published.")


def _store(url: str, data: bytes, mode: str) -> None:
    filesystem, path = files.locate(url)
    if not files.is_local(url):
        filesystem.pipe_file(path, data, mode=mode)
    elif mode == "create":
        # fsspec would look for a local file and then write it, which two rivals can both do.
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "xb") as stream:
            stream.write(data)
    else:
        files.write_bytes(url, data)
