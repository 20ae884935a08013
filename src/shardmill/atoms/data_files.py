"""The files of each set in a format, and the way from their frames back to the input."""

from collections import defaultdict
from collections.abc import Sequence

from shardmill.atoms.order import Order
from shardmill.formats.frames.base import FrameFormat
from shardmill.storage.blobs import Files
from shardmill.storage.cache import Receipt
from shardmill.storage.inputs.shards import Span
from shardmill.storage.publishing.origins import Trace


def data_files(kind: type[FrameFormat], order: Order, written: Sequence[Receipt]) -> Files:
    """`written` has each shard of the output in this format."""
    shards = [
        (name, receipt.blobs["part"]) for (name, _, _), receipt in zip(order.facts["shards"], written, strict=True)
    ]
    by_set, files = defaultdict(list), defaultdict(list)
    # Test sets are joined in the order of their names, in which a loader takes their folders.
    for name, part in shards if kind.divides_tests else sorted(shards, key=lambda shard: shard[0]):
        by_set[name if kind.divides_tests else name.partition("/")[0]].append(part)
    for name, parts in by_set.items():
        for number, part in enumerate(parts):
            files[kind.name_of(name, number, len(parts))].append(part)
    return dict(files)


def traces(order: Order, spans: list[Span]) -> dict[str, Trace]:
    """By set, and under `test` for the formats that do not divide it. Items count over a set's shards in order."""
    parts = defaultdict(list)
    for name in sorted(order.facts["sets"]):
        for each in dict.fromkeys([name, name.partition("/")[0]]):
            parts[each].append((0, order.blobs[f"origins/{name}"]))
    return {name: Trace([spans], of_set) for name, of_set in parts.items()}
