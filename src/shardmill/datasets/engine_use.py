"""Which engine tokenized a run, and why a large run was slow."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

from shardmill.storage.cache import Receipt
from shardmill.text.engines import Encoded

# The reference gets through this much in about ten seconds.
NOTABLE_SLOW_BYTES = 10_000_000


class EngineFacts(TypedDict):
    engine: str
    warnings: list[str]
    slow_bytes: dict[str, int]


def engine_facts(encoded: Encoded) -> EngineFacts:
    return {"engine": encoded.engine, "warnings": encoded.warnings, "slow_bytes": encoded.slow_bytes}


def engines_used(shards: Sequence[Receipt[EngineFacts]]) -> str:
    """The one that took the most shards comes first."""
    return ", ".join(name for name, _ in Counter(shard.facts["engine"] for shard in shards).most_common())


def slow_path_warnings(shards: Sequence[Receipt[EngineFacts]]) -> list[str]:
    by_reason = sum((Counter(shard.facts["slow_bytes"]) for shard in shards), Counter[str]())
    return [
        f"{size / 1e6:,.0f} MB of text was tokenized by the slower reference engine, because {reason}."
        for reason, size in by_reason.items()
        if size >= NOTABLE_SLOW_BYTES
    ]
