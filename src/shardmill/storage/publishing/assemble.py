"""Join parts into a file that stays out of sight until it is committed."""

import os
from collections.abc import Callable, Container, Sequence
from contextlib import suppress

from shardmill.ragged import offsets_of
from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.publishing import multipart

Commit = Callable[[], None]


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
    return lambda: filesystem.mv(path, files.locate(target)[1])


def abandon(target: str) -> None:
    """Free what `assemble` holds for a target outside its staging folder."""
    if files.is_s3(target):
        multipart.abort_uploads(target)


def _assemble_locally(parts: Sequence[Blob], staging: str, target: str, removable: Container[str]) -> Commit:
    os.makedirs(os.path.dirname(staging), exist_ok=True)
    if not _link(parts, staging):
        starts = offsets_of([part.size for part in parts]).tolist()
        with open(staging, "wb") as stream:
            stream.truncate(starts[-1])
        files.in_threads(lambda index: _copy(parts[index], staging, starts[index], removable), range(len(parts)))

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
    if part.url in removable:
        files.remove(part.url)
