"""The warning for a rerun that trains on frames which the last output held out."""

from collections.abc import Iterator

import numpy as np

from shardmill.atoms.facts import Order, ParsedShard
from shardmill.atoms.parsing import column_of
from shardmill.atoms.plan import VALIDATION_RECORD, AtomsPlan
from shardmill.atoms.shard_order import ShardOrder
from shardmill.ragged import is_among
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
            "To keep every frame in the same set when the data changes, leave out --split mace."
            if plan.split.method == "mace"
            else "From now on, new data moves no frame, as long as the split options stay the same."
        )
        yield (
            f"Validation structures of the previous output that are now in the training set: {moved:,} of "
            f"{len(held):,}. Validation errors on this output cannot be compared with earlier ones. {remedy}"
        )
