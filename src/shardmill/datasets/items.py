"""Items of tokens on their way to a trainer, as `Records` with these columns.

`ids` holds the tokens, and any other ragged column has one value per token too. `origin` is the row of the whole
input that the item starts at. An item that holds several records, as a block of sentences does, counts them
in `records`.
"""

from typing import NamedTuple, Protocol, TypedDict

import numpy as np

from shardmill.datasets.records import Records
from shardmill.ragged import Array
from shardmill.storage.cache.receipts import Receipt, Sink

IDS = "ids"
# In a conversation, whether each token is the assistant's.
MASK = "mask"
ORIGIN = "origin"
RECORDS = "records"


class Chunk(Protocol):
    """Items that fit in memory. A stage is given the chunk and loads it, so they are not stored once more.

    Each kind of chunk is a NamedTuple, so that the receipts in it count towards the cache key and the DAG's edges.
    """

    def load(self) -> Records: ...


class StockFacts(TypedDict):
    items: int
    tokens: int
    records: int


class Stock(NamedTuple):
    """A chunk of one source that mixing draws from. `measured` holds its items' `sizes`, and `records` if they vary."""

    chunk: Chunk
    measured: Receipt[StockFacts]


class Stored(NamedTuple):
    receipt: Receipt

    def load(self) -> Records:
        return Records.load(self.receipt)


def store_sizes(sink: Sink, sizes: Array) -> StockFacts:
    """For a stock whose items are one record each."""
    sink.array("sizes", sizes.astype(np.int32))
    return {"items": len(sizes), "tokens": int(sizes.sum()), "records": len(sizes)}
