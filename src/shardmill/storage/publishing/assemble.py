"""Join parts into a file that stays out of sight until it is committed."""

import os
import time
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import Any

from shardmill.errors import OutageError
from shardmill.ragged import offsets_of
from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.threads import with_retries

Commit = Callable[[], None]

# A copy inside a store gets this many seconds, and one more for each megabyte.
_COPY_SECONDS, _POLL_SECONDS = 120.0, 0.2
# S3's limits. Only the last part may be smaller.
SMALLEST_PART, MOST_PARTS = 5 << 20, 10_000
_LARGEST_COPIED = 1 << 30


def assemble(parts: Sequence[Blob], staging: str, target: str, removable: Container[str] = ()) -> Commit:
    """A part whose URL is `removable` may be removed once it is copied. Flush `staging` before the commit."""
    if files.is_local(target):
        with files.naming(target):
            return _assemble_locally(parts, staging, target, removable)
    if files.is_s3(target):
        return _assemble_on_s3(parts, staging, target, SMALLEST_PART)
    filesystem, path = files.locate(staging)
    with filesystem.open(path, "wb") as stream:
        for part in parts:
            for block in part.stream():
                stream.write(block)
    return lambda: _move_within_store(staging, target, size=sum(part.size for part in parts))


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

    def commit() -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(staging, target)

    return commit


def _link(parts: Sequence[Blob], staging: str) -> bool:
    """A part that is the whole file needs no copy, where the file system has hard links."""
    if (
        len(parts) == 1
        and not parts[0].is_borrowed
        and files.is_local(parts[0].url)
        and os.path.getsize(parts[0].url) == parts[0].size
    ):
        with suppress(OSError):
            os.link(parts[0].url, staging)
            return True
    return False


def _copy(part: Blob, staging: str, start: int, removable: Container[str]) -> None:
    with open(staging, "r+b") as stream:
        copied = _copy_in_kernel(part, stream.fileno(), start)
        stream.seek(start + copied)
        stream.writelines(files.read_blocks(part.url, part.start + copied, part.start + part.size))
        if hasattr(os, "posix_fadvise"):
            # This starts writing the part to the disk while others are copied, which shortens the final flush.
            os.posix_fadvise(stream.fileno(), start, part.size, os.POSIX_FADV_DONTNEED)
    if part.url in removable:
        files.remove(part.url)


def _copy_in_kernel(part: Blob, target: int, start: int) -> int:
    """How many bytes it copied. Some file systems share the blocks instead, and others refuse."""
    copied = 0
    if files.is_local(part.url) and hasattr(os, "copy_file_range"):
        with suppress(OSError), open(part.url, "rb") as source:
            while step := os.copy_file_range(
                source.fileno(), target, part.size - copied, part.start + copied, start + copied
            ):
                copied += step
    return copied


def _assemble_on_s3(parts: Sequence[Blob], staging: str, target: str, part_size: int) -> Commit:
    """By copying inside the store. An upload is invisible until it is completed."""
    uploads = _as_upload_parts(parts, part_size)
    if len(uploads) <= MOST_PARTS:
        return _upload(uploads, target)
    # A part can copy from one object only, so too many are joined in two rounds.
    joined = []
    for first in range(0, len(uploads), MOST_PARTS):
        group, url = uploads[first : first + MOST_PARTS], f"{staging}.{first}"
        _upload(group, url)()
        joined.append(Blob(url, 0, sum(span.size for spans in group for span in spans), ()))
    # The next round's parts divide these objects evenly, so that none passes through this machine.
    sizes = [part_size * factor for factor in range(2, MOST_PARTS + 1) if MOST_PARTS % factor == 0]
    next_size = max((size for size in sizes if size <= _LARGEST_COPIED), default=sizes[0])
    return _assemble_on_s3(joined, f"{staging}.joined", target, next_size)


def abort_uploads(url: str) -> None:
    """The store keeps, and bills, the parts of an upload that was never completed."""
    if not files.is_s3(url):
        return
    filesystem, where = _address(url)
    # Listing uploads is a permission of its own.
    with suppress(OSError):
        found = filesystem.call_s3("list_multipart_uploads", Bucket=where["Bucket"], Prefix=where["Key"])
        for upload in found.get("Uploads", []):
            if upload["Key"] == where["Key"]:
                filesystem.call_s3("abort_multipart_upload", **where, UploadId=upload["UploadId"])


def _as_upload_parts(parts: Sequence[Blob], part_size: int) -> list[list[Blob]]:
    """The spans of each part. All parts but the last have one size, as Cloudflare R2 demands."""
    uploads: list[list[Blob]] = [[]]
    held = 0
    for part in parts:
        start, stop = part.start, part.start + part.size
        while start < stop:
            if held == part_size:
                uploads.append([])
                held = 0
            uploads[-1].append(span := Blob(part.url, start, min(part_size - held, stop - start), ()))
            held, start = held + span.size, start + span.size
    return uploads


def _upload(uploads: list[list[Blob]], url: str) -> Commit:
    abort_uploads(url)
    filesystem, where = _address(url)

    def call(method: str, **arguments: Any) -> Any:
        return with_retries(lambda: filesystem.call_s3(method, **where, **arguments))

    where["UploadId"] = call("create_multipart_upload")["UploadId"]

    def send(number: int) -> dict[str, Any]:
        spans = uploads[number - 1]
        if len(spans) == 1 and files.is_s3(spans[0].url) and spans[0].size >= SMALLEST_PART:
            source, within = _address(spans[0].url)[1], f"bytes={spans[0].start}-{spans[0].start + spans[0].size - 1}"
            sent = call("upload_part_copy", PartNumber=number, CopySource=source, CopySourceRange=within)
            return {"PartNumber": number, "ETag": sent["CopyPartResult"]["ETag"]}
        body = b"".join(files.in_threads(lambda span: with_retries(lambda: b"".join(span.stream())), spans))
        return {"PartNumber": number, "ETag": call("upload_part", PartNumber=number, Body=body)["ETag"]}

    # A copy inside the store holds no memory here.
    is_copy = all(files.is_s3(span.url) for spans in uploads for span in spans)
    sent_parts = files.in_threads(send, range(1, len(uploads) + 1), files.S3_CONNECTIONS if is_copy else 16)
    return lambda: call("complete_multipart_upload", MultipartUpload={"Parts": sent_parts})


def _address(url: str) -> tuple[Any, dict[str, str]]:
    filesystem, path = files.locate(url)
    bucket, _, key = path.partition("/")
    return filesystem, {"Bucket": bucket, "Key": key}
