"""Join parts into an S3 object by copying inside the store. An upload is invisible until it is completed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.retries import with_retries

# S3's limits. Only the last part may be smaller.
SMALLEST_PART, MOST_PARTS = 5 << 20, 10_000
_LARGEST_COPIED, _LARGEST_SENT = 1 << 30, 16 << 20


def assemble_on_s3(parts: Sequence[Blob], staging: str, target: str) -> Callable[[], None]:
    uploads = _as_upload_parts(parts)
    if len(uploads) <= MOST_PARTS:
        return _upload(uploads, target)
    # A part can copy from one object only, so too many are joined in two rounds.
    joined = []
    for first in range(0, len(uploads), MOST_PARTS):
        group, url = uploads[first : first + MOST_PARTS], f"{staging}.{first}"
        _upload(group, url)()
        joined.append(Blob(url, 0, sum(span.size for spans in group for span in spans), ()))
    return assemble_on_s3(joined, f"{staging}.joined", target)


def abort_uploads(url: str) -> None:
    """The store keeps, and bills, the parts of an upload that was never completed."""
    filesystem, where = _address(url)
    # Listing uploads is a permission of its own.
    with suppress(OSError):
        found = filesystem.call_s3("list_multipart_uploads", Bucket=where["Bucket"], Prefix=where["Key"])
        for upload in found.get("Uploads", []):
            if upload["Key"] == where["Key"]:
                filesystem.call_s3("abort_multipart_upload", **where, UploadId=upload["UploadId"])


def _as_upload_parts(parts: Sequence[Blob]) -> list[list[Blob]]:
    uploads: list[list[Blob]] = [[]]
    held = 0
    for part in parts:
        start, stop = part.start, part.start + part.size
        while start < stop:
            if held >= SMALLEST_PART:
                uploads.append([])
                held = 0
            # A part of several spans passes through this machine, so it is filled no further than it must be.
            room = SMALLEST_PART - held if held else _LARGEST_COPIED if files.is_s3(part.url) else _LARGEST_SENT
            uploads[-1].append(span := Blob(part.url, start, min(room, stop - start), ()))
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
