"""Join parts into a file that stays out of sight until it is committed."""

import os
import time
from collections.abc import Callable, Container, Sequence
from contextlib import suppress

from shardmill.errors import OutageError
from shardmill.ragged import offsets_of
from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.publishing import multipart
from shardmill.storage.retries import with_retries

Commit = Callable[[], None]

# A copy inside a store gets this many seconds, and one more for each megabyte.
_COPY_SECONDS, _POLL_SECONDS = 120.0, 0.2


def assemble(parts: Sequence[Blob], staging: str, target: str, removable: Container[str] = ()) -> Commit:
    """A part whose URL is `removable` may be removed once it is copied."""
    if files.is_local(target):
        with files.naming(target):
            return _assemble_locally(parts, staging, target, removable)
    if files.is_s3(target):
        return multipart.assemble_on_s3(parts, staging, target)
    filesystem, path = files.locate(staging)
    with filesystem.open(path, "wb") as stream:
        for part in parts:
            for block in part.stream():
                stream.write(block)
    return lambda: _move_within_store(staging, target, size=sum(part.size for part in parts))


def abandon(target: str) -> None:
    """Free what `assemble` holds for a target outside its staging folder."""
    if files.is_s3(target):
        multipart.abort_uploads(target)


def _move_within_store(staging: str, target: str, size: int) -> None:
    """Azure's copy returns before it ends, so `mv` would remove its source too early. The staged file is left."""
    filesystem, source = files.locate(staging)
    path = files.locate(target)[1]
    # Otherwise an older file of the same size would be mistaken for the finished copy.
    with_retries(lambda: files.remove(target))
    try:
        with_retries(lambda: filesystem.cp_file(source, path))
    except NotImplementedError:
        filesystem.mv(source, path)
    deadline = time.monotonic() + _COPY_SECONDS + size / 1e6
    while not with_retries(lambda: files.exists(target) and files.stat(target)[0] == size):
        if time.monotonic() > deadline:
            raise OutageError(f"The store did not finish copying {target}. Run again; finished shards are kept.")
        time.sleep(_POLL_SECONDS)


def _assemble_locally(parts: Sequence[Blob], staging: str, target: str, removable: Container[str]) -> Commit:
    os.makedirs(os.path.dirname(staging), exist_ok=True)
    if not _link(parts, staging):
        starts = offsets_of([part.size for part in parts]).tolist()
        with open(staging, "wb") as stream:
            stream.truncate(starts[-1])
        files.in_threads(lambda index: _copy(parts[index], staging, starts[index], removable), range(len(parts)))
    # Otherwise a power cut could leave the new name on the disk, but not the bytes.
    files.flush(staging)

    def commit() -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(staging, target)

    return commit


def _link(parts: Sequence[Blob], staging: str) -> bool:
    """A part that is the whole file needs no copy, where the file system has hard links."""
    if len(parts) == 1 and files.is_local(parts[0].url) and os.path.getsize(parts[0].url) == parts[0].size:
        with suppress(OSError):
            os.link(parts[0].url, staging)
            return True
    return False


def _copy(part: Blob, staging: str, start: int, removable: Container[str]) -> None:
    with open(staging, "r+b") as stream:
        stream.seek(start)
        for block in part.stream():
            stream.write(block)
        if hasattr(os, "posix_fadvise"):
            # This starts writing the part to the disk while others are copied, which shortens the final flush.
            os.posix_fadvise(stream.fileno(), start, part.size, os.POSIX_FADV_DONTNEED)
    if part.url in removable:
        files.remove(part.url)
