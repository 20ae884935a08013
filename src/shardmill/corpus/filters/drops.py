"""Combines what the filters have found in a shard, so that each dropped document has exactly one reason."""

from collections.abc import Mapping

from shardmill.corpus.items import rows_with_tokens
from shardmill.ragged import Array, is_among
from shardmill.report.summary import CountFacts
from shardmill.storage.cache import Sink
from shardmill.tokenization import Tokens


def store_drops(sink: Sink, shard: Tokens, found: Mapping[str, Array | None]) -> CountFacts:
    """`found` has each filter's rows, or None if it is off. A row counts under the first filter that found it."""
    left, dropped = rows_with_tokens(shard), dict(shard.facts["dropped"])
    for reason, rows in found.items():
        if rows is not None:
            fails = is_among(left, rows)
            sink.array(f"dropped_{reason}", left[fails])
            left, dropped[reason] = left[~fails], int(fails.sum())
    return {"read": shard.facts["read"], "kept": len(left), "dropped": dropped}
