"""The manifest, which says what an output holds and what it was made from, and the journal of a publish.

Their shapes are TypedDicts, so a record stays the dict that was stored, with its key order and any unknown keys.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any, NotRequired, cast

from pydantic import AfterValidator, Field, JsonValue, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from shardmill.errors import InputError
from shardmill.ragged import offsets_of
from shardmill.storage import files
from shardmill.storage.blobs import Blob, digest_of_range

# Before Python 3.12, pydantic cannot read the standard library's TypedDict.

Count = Annotated[int, Field(strict=True, ge=0)]
NAME = "manifest.json"
JOURNAL = "publishing.json"
REPORT = "report.html"
FORMAT_VERSION = 1


def _stays_inside_output(name: str) -> str:
    if "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise ValueError("expected a path below the output")
    return name


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        raise ValueError("expected a regular expression") from None
    return pattern


RelativePath = Annotated[str, AfterValidator(_stays_inside_output)]
Pattern = Annotated[str, AfterValidator(_compiles)]


class FileEntry(TypedDict):
    size: Count
    # The size and digest of each block, in order.
    blocks: list[tuple[Count, str]]


def _blocks_add_up(entry: FileEntry) -> FileEntry:
    if sum(size for size, _ in entry["blocks"]) != entry["size"]:
        raise ValueError("the blocks do not add up to the file's size")
    return entry


class InputBlock(TypedDict):
    start: Count
    size: Count
    lines: Count
    digest: str


class InputEntry(TypedDict):
    file: str
    blocks: list[InputBlock]


class RecordCounts(TypedDict):
    read: Count
    repeated: NotRequired[Count]
    kept: Count
    dropped: dict[str, Count]


class StageCounts(TypedDict):
    computed: Count
    cached: Count


class TokenizerEntry(TypedDict):
    name: str
    digest: str


class Details(TypedDict):
    """Each flow adds keys of its own."""

    tokenizer: NotRequired[TokenizerEntry]


class ClaimEntry(TypedDict):
    writes: Pattern
    loads: Pattern
    folders: list[RelativePath]


class RunDescription(TypedDict):
    """What the manifest says about the run. This is known before the files are published."""

    flow: str
    created: str
    versions: NotRequired[dict[str, str]]
    options: dict[str, Any]
    output: NotRequired[str]
    counts: RecordCounts
    warnings: list[str]
    findings: NotRequired[list[str]]
    stages: dict[str, StageCounts]
    details: Details
    claim: NotRequired[ClaimEntry]
    digest_algorithm: NotRequired[str]
    inputs: list[InputEntry]


class Manifest(RunDescription):
    files: dict[RelativePath, Annotated[FileEntry, AfterValidator(_blocks_add_up)]]
    # What the run wrote outside the output, by the files' names alone.
    outside_files: NotRequired[dict[RelativePath, FileEntry]]


class Listing(TypedDict):
    """Which files a flow wrote. This is the part of a manifest or a journal that proves the files ours."""

    flow: str
    files: list[RelativePath] | dict[RelativePath, Any]


class Journal(Listing):
    # The outside files that the run was about to write.
    outside_files: dict[RelativePath, FileEntry]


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
    # JsonValue limits the depth of the free-form parts, which are later printed by recursion.
    is_sound = version == FORMAT_VERSION and _fits(Listing, record) and _fits(JsonValue, record)
    return cast(Listing, record) if is_sound else None


def read_whole(url: str) -> Manifest | None:
    """A manifest that has every part that the commands rely on, or None."""
    record = read(url)
    return cast(Manifest, record) if _fits(Manifest, record) else None


def outside_files_in_journal(url: str) -> dict[str, FileEntry]:
    record = read(url)
    return cast(Journal, record)["outside_files"] if _fits(Journal, record) else {}


def entries_for(name: str, records: Iterable[Listing]) -> Iterator[FileEntry]:
    """What each record that gives a file's size and digests says of it."""
    for record in records:
        if isinstance(record["files"], dict) and _fits(FileEntry, entry := record["files"].get(name)):
            yield cast(FileEntry, entry)


def _fits(schema: Any, record: object) -> bool:
    try:
        _validator(schema).validate_python(record)
    except ValidationError:
        return False
    return True


@cache
def _validator(schema: Any) -> TypeAdapter[Any]:
    return TypeAdapter(schema)


def blocks_in(url: str, entry: FileEntry) -> list[Blob]:
    """The blocks of a published file, each with the digest that it should have."""
    starts = offsets_of([size for size, _ in entry["blocks"]]).tolist()
    return [Blob(url, start, size, (digest,)) for start, (size, digest) in zip(starts, entry["blocks"], strict=False)]


def damage(url: str, entry: FileEntry) -> str | None:
    """How a file differs from its entry in the manifest, if it does."""
    try:
        size = files.stat(url)[0]
    except (FileNotFoundError, NotADirectoryError):
        return "is missing"
    if size != entry["size"]:
        return f"has {size} bytes, but the manifest says {entry['size']}"
    blocks = blocks_in(url, entry)
    digests = files.in_threads(lambda block: digest_of_range(url, block.start, block.start + block.size), blocks)
    for block, digest in zip(blocks, digests, strict=True):
        if block.digests != (digest,):
            return f"is damaged between bytes {block.start} and {block.start + block.size}"
    return None
