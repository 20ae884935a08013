"""The manifest: what an output holds, and what it was made from."""

import json
import re
from typing import Any

from shardmill.errors import InputError
from shardmill.storage import files
from shardmill.storage.digests import digest_of_range

NAME = "manifest.json"
JOURNAL = "publishing.json"
REPORT = "report.html"
FORMAT_VERSION = 1
# For a manifest that does not say which names its flow claims.
NO_CLAIM: dict[str, Any] = {"writes": "(?!)", "loads": "(?!)", "folders": []}

Manifest = dict[str, Any]


def encode(record: dict[str, Any]) -> bytes:
    return json.dumps({"format": "shardmill", "format_version": FORMAT_VERSION, **record}, indent=1).encode() + b"\n"


def read(url: str) -> Manifest | None:
    """A manifest or journal; None where the file is missing, damaged or another tool's."""
    try:
        record = json.loads(files.read_bytes(url))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    if not isinstance(record, dict) or record.get("format") != "shardmill":
        return None
    version = record.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{url} has format version {version}, from a newer shardmill. Upgrade shardmill.")
    names = record.get("files")
    if version != FORMAT_VERSION or not isinstance(names, dict | list) or not all(map(_stays_inside, names)):
        return None
    return record


def is_whole(record: Manifest) -> bool:
    """Whether a manifest that `read` accepts also has every part that the commands rely on."""
    kinds: dict[str, type] = {"flow": str, "created": str, "warnings": list, "inputs": list}
    kinds |= dict.fromkeys(("options", "counts", "stages", "details", "files"), dict)
    if not all(isinstance(record.get(key), kind) for key, kind in kinds.items()):
        return False
    try:
        claim = record.get("claim", NO_CLAIM)
        for pattern in claim["writes"], claim["loads"]:
            re.compile(pattern)
        return all(map(_stays_inside, claim["folders"])) and all(map(_adds_up, record["files"].values()))
    except (KeyError, TypeError, ValueError, re.error):
        return False


def _adds_up(entry: dict[str, Any]) -> bool:
    lengths = [length for length, _ in entry["blocks"]]
    return all(isinstance(length, int) and length >= 0 for length in lengths) and sum(lengths) == entry["size"]


def _stays_inside(name: object) -> bool:
    return isinstance(name, str) and not {"", ".", ".."} & set(name.split("/"))


def damage(url: str, entry: dict[str, Any]) -> str | None:
    """How a file differs from its entry in the manifest, if it does."""
    try:
        size = files.stat(url)[0]
    except (FileNotFoundError, NotADirectoryError):
        return "is missing"
    if size != entry["size"]:
        return f"has {size} bytes, where the manifest has {entry['size']}"
    start = 0
    blocks = []
    for length, digest in entry["blocks"]:
        blocks.append((start, start + length, digest))
        start += length
    found = files.in_threads(lambda block: digest_of_range(url, block[0], block[1]), blocks)
    for (first, stop, digest), actual in zip(blocks, found, strict=True):
        if digest != actual:
            return f"is damaged between bytes {first} and {stop}"
    return None
