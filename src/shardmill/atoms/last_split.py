"""The warning for a rerun that trains on frames which the last output held out."""

from collections.abc import Iterator

import numpy as np

from shardmill.atoms.facts import Order, ParsedShard
from shardmill.atoms.parsing import column_of
from shardmill.atoms.plan import VALIDATION_RECORD, AtomsPlan
from shardmill.atoms.shard_order import ShardOrder
from shardmill.datasets.repeats import is_among
from shardmill.storage.blobs import Blob


def validation_record(order: Order) -> dict[str, Blob]:
    return {VALIDATION_RECORD: order.blobs["valid_hashes"]}


def moved_frame_warnings(plan: AtomsPlan, parsed: list[ParsedShard], order: Order) -> Iterator[str]:
    """This depends on the last output, so it is no part of a cached stage."""
    last = plan.last_validation
    if not last or last == order["valid_hashes"].tobytes():
        return
    held = np.frombuffer(last, np.uint64, len(last) // 8)
    is_train = np.concatenate([ShardOrder.of(order, n).train_and_valid_marks()[0] for n in range(len(parsed))])
    if moved := int(is_among(held, np.sort(column_of(parsed, "hashes")[is_train])).sum()):
        remedy = (
            "--split stable keeps each frame on its side from now on, while the options of the split stay the same"
            f"{' and the files keep their paths' if plan.split.by_file else ''}."
            if plan.split.stable
            else "With --split stable, no frame changes side when the data changes."
        )
        yield (
            f"{moved:,} of the last output's {len(held):,} validation structures are now in train, so this output's "
            f"validation errors cannot be compared with earlier ones. {remedy}"
        )
