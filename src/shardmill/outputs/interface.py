"""`shardmill.verify` and `shardmill.inspect`."""

import os
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict, cast, overload

from shardmill.errors import InputError, VerificationError, redact
from shardmill.options.keywords import Location
from shardmill.outputs import showing, verification
from shardmill.outputs.inspection import DataSets
from shardmill.outputs.items import Document
from shardmill.outputs.locating import find_output, find_owner, no_output, plain_errors
from shardmill.storage import files
from shardmill.storage.threads import with_retries


@dataclass(frozen=True)
class Verified:
    """An output that passed verification, and the size in bytes of each of its files."""

    output: str
    sizes: dict[str, int]


class Overview(TypedDict):
    """An output's data sets. The keys that are not required come from its manifest."""

    output: str
    sets: list[str]
    details: dict[str, Any]
    warnings: list[str]
    flow: NotRequired[str]
    created: NotRequired[str]
    counts: NotRequired[dict[str, Any]]
    findings: NotRequired[list[str]]
    stages: NotRequired[dict[str, dict[str, int]]]


class Item(TypedDict):
    """One item: `ids` and `text` for token data, or `frame` and `shard` for atomic structures."""

    set: str
    item: int
    source: list[str]
    warnings: list[str]
    ids: NotRequired[list[int]]
    text: NotRequired[str]
    # Only for a packed item.
    position_ids: NotRequired[list[int]]
    documents: NotRequired[list[Document]]
    # Only for a conversation. `learned` has the text of each span of tokens that counts in the loss.
    labels: NotRequired[list[int]]
    learned: NotRequired[list[str]]
    frame: NotRequired[dict[str, Any]]
    shard: NotRequired[str]


def verify(path: Location) -> Verified:
    """Check every byte of an output, and its structure. A fault raises `VerificationError`, so it cannot be missed."""
    url = os.fspath(path)
    with plain_errors(url):
        output = with_retries(lambda: find_output(url) or find_owner(url))
        if not output:
            raise no_output(url)
        faults, sizes = verification.verify(output)
    if faults:
        error = VerificationError("\n  ".join([f"{output.name} failed verification, so do not train on it:", *faults]))
        error.faults = tuple(map(redact, faults))
        raise error
    return Verified(output.name, sizes)


@overload
def inspect(path: Location, *, item: None = None, set: str | None = None) -> Overview: ...
@overload
def inspect(path: Location, *, item: int, set: str | None = None, tokenizer: Location = "") -> Item: ...
def inspect(
    path: Location, *, item: int | None = None, set: str | None = None, tokenizer: Location = ""
) -> Overview | Item:
    """An output's overview or, given its number, one item and where it came from."""
    if item is not None and item < 0:
        raise InputError("--item must be at least 0.")
    if item is None and tokenizer:
        raise InputError("--tokenizer needs --item.")
    url = os.fspath(path)

    def look() -> Overview | Item:
        data = DataSets.at(url)
        if item is None:
            return cast(Overview, showing.overview(data, list(data.sets) if set is None else [data.choose(set)]))
        return cast(Item, data.item(data.choose(set), item, os.fspath(tokenizer)))

    with plain_errors(url):
        return look() if files.is_local(url) else with_retries(look)
