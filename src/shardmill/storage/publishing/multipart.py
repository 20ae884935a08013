"""Join parts into an S3 object by copying inside the store. An upload is invisible until it is completed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.retries import with_retries

# S3's limits. Only the last part may be smaller.
SMALLEST_PART, MOST_PARTS = 5 << 20, 10_000
_LARGEST_COPIED = 1 << 30


def assemble_on_s3(parts: Sequence[Blob], staging: str, target: str) -> Callable[[], None]:
    return _assemble(parts, staging, target, SMALLEST_PART)


def _assemble(parts: Sequence[Blob], staging: str, target: str, part_size: int) -> Callable[[], None]:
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
    return _assemble(joined, f"{staging}.joined", target, next_size)


def abort_uploads(url: str) -> None:
    """The store keeps, and bills, the parts of an upload that was never completed."""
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


def _upload(uploads: list[list[Blob]], url: str) -> Callable[[], None]:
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
