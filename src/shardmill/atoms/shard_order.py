"""What one parsed shard needs of the order. The whole grows with the shard count, so no task of a shard gets it."""

from dataclasses import replace
from typing import NamedTuple, Self

from shardmill.atoms.facts import Norms, Order
from shardmill.ragged import Array
from shardmill.storage.cache import Receipt


class ShardOrder(NamedTuple):
    # Has the `slots` of all frames, and nothing else.
    source: Receipt
    # The number of the shard's first frame, and of the one after its last.
    first: int
    stop: int
    train_size: int
    valid_size: int
    norms: Norms
    # The reasons for which the filters in use drop frames.
    filters: list[str]

    @classmethod
    def of(cls, order: Order, number: int) -> Self:
        whole: Receipt = order
        source = replace(whole, blobs={"slots": order.blobs["slots"]}, facts={})
        first, stop = order.facts["firsts"][number : number + 2]
        sizes = order.facts["sets"]
        return cls(
            source, first, stop, sizes["train"], sizes["val"], order.facts["norms"], sorted(order.facts["dropped"])
        )

    def slots(self) -> Array:
        return self.source.blobs["slots"].array(self.first, self.stop)

    def train_and_valid_marks(self) -> tuple[Array, Array]:
        """Which frames are in train, and which in validation."""
        slots = self.slots()
        is_train = (slots >= 0) & (slots < self.train_size)
        return is_train, (slots >= self.train_size) & (slots < self.train_size + self.valid_size)
