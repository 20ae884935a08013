"""The shape of the manifest and of the journal.

These are TypedDicts, so a record stays the dict that was stored, with its key order and any keys that we do not know.
"""

import re
from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator, Field

# Before Python 3.12, pydantic cannot read the standard library's TypedDict.
from typing_extensions import TypedDict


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


Count = Annotated[int, Field(strict=True, ge=0)]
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
