"""`corpus --keep_empty`: an empty document keeps its place, as in Megatron-LM's own preprocessing."""

import numpy as np

from shardmill.corpus.facts import CorpusPartFacts, Tokens
from shardmill.corpus.items import Wrapping, check_documents
from shardmill.datasets.parts import write_part
from shardmill.runtime.stages.stage import stage
from shardmill.storage.cache.receipts import Sink
from shardmill.text.splice import spans


@stage(version=2, batch=8, publishes=True)
def binarize_all(sink: Sink, shard: Tokens, wrapping: Wrapping, empty_is_item: bool) -> CorpusPartFacts:
    """In: a shard's tokens. Out: its part of the set, and whether each document has an item in it."""
    tokens, rows = shard.ragged("tokens"), shard["rows"]
    starts, lengths = tokens.offsets[:-1], tokens.lengths
    filled = lengths > 0
    has_item = filled | empty_is_item
    documents = spans(tokens.values, starts[filled], lengths[filled])
    items = spans(tokens.values, starts[has_item], lengths[has_item])
    sink.array("rows", rows[has_item])
    sink.array("items_per_document", has_item.astype(np.uint8))
    facts = write_part(sink, wrapping.around(items), wrapping.dtype)
    return {**facts, **check_documents(rows[filled], documents, wrapping)}
