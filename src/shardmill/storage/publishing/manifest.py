"""The manifest: what an output holds, and what it was made from."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, TypeGuard, cast

from pydantic import JsonValue, TypeAdapter, ValidationError

from shardmill.errors import InputError
from shardmill.storage import files
from shardmill.storage.digests import digest_of_range
from shardmill.storage.publishing.schema import ClaimEntry, FileEntry, Journal, Listing
from shardmill.storage.publishing.schema import Manifest as Manifest

NAME = "manifest.json"
JOURNAL = "publishing.json"
REPORT = "report.html"
FORMAT_VERSION = 1
# For a manifest that does not say which names its flow claims.
NO_CLAIM: ClaimEntry = {"writes": "(?!)", "loads": "(?!)", "folders": []}


def encode(record: Mapping[str, Any]) -> bytes:
    return json.dumps({"format": "shardmill", "format_version": FORMAT_VERSION, **record}, indent=1).encode() + b"\n"


def read(url: str) -> Listing | None:
    """A manifest or journal, if it still says which files are ours. None if it is missing, damaged or not ours."""
    try:
        # pydantic's own parser would refuse the escapes that stand for a file name that is not UTF-8.
        record = json.loads(files.read_bytes(url))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or record.get("format") != "shardmill":
        return None
    version = record.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{url} has format version {version}, from a newer shardmill. Upgrade shardmill.")
    return record if version == FORMAT_VERSION and _is_listing(record) else None


def read_whole(url: str) -> Manifest | None:
    """A manifest that has every part that the commands rely on, or None."""
    record = read(url)
    return record if is_whole(record) else None


def outside_files_in_journal(url: str) -> dict[str, FileEntry]:
    record = read(url)
    return cast(Journal, record)["outside_files"] if _fits(Journal, record) else {}


def is_whole(record: object) -> TypeGuard[Manifest]:
    return _fits(Manifest, record)


def entries_for(name: str, records: Iterable[Listing]) -> Iterator[FileEntry]:
    """What each record that gives a file's size and digests says of it."""
    for record in records:
        if isinstance(record["files"], dict) and _fits(FileEntry, entry := record["files"].get(name)):
            yield cast(FileEntry, entry)


def _is_listing(record: object) -> TypeGuard[Listing]:
    # JsonValue limits the depth of the free-form parts, which are later printed by recursion.
    return _fits(Listing, record) and _fits(JsonValue, record)


def _fits(schema: Any, record: object) -> bool:
    try:
        _validator(schema).validate_python(record)
    except ValidationError:
        return False
    return True


@cache
def _validator(schema: Any) -> TypeAdapter[Any]:
    return TypeAdapter(schema)


def damage(url: str, entry: FileEntry) -> str | None:
    """How a file differs from its entry in the manifest, if it does."""
    try:
        size = files.stat(url)[0]
    except (FileNotFoundError, NotADirectoryError):
        return "is missing"
    if size != entry["size"]:
        return f"has {size} bytes, but the manifest says {entry['size']}"
    start = 0
    blocks = []
    for length, digest in entry["blocks"]:
        blocks.append((start, start + length, digest))
        start += length
    actual_digests = files.in_threads(lambda block: digest_of_range(url, block[0], block[1]), blocks)
    for (first, stop, digest), actual in zip(blocks, actual_digests, strict=True):
        if digest != actual:
            return f"is damaged between bytes {first} and {stop}"
    return None
