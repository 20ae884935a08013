"""A flow's plan, which is made before its first task."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass

from shardmill.storage.inputs.shards import Shard
from shardmill.storage.publishing.output import Claim


@dataclass(frozen=True)
class Plan:
    """Each flow's plan adds its own shards and settings to this."""

    claim: Claim
    # How many workers the first stage can keep busy.
    width: int

    def every_shard(self) -> Iterator[Shard]:
        return _shards_within(self)


def _shards_within(value: object) -> Iterator[Shard]:
    if isinstance(value, Shard):
        yield value
    elif is_dataclass(value):
        yield from _shards_within([getattr(value, each.name) for each in fields(value)])
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _shards_within(item)
