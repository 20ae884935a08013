"""`corpus --keep_empty`: an empty document keeps its place, and each sentence is an item, as in Megatron-LM."""

import numpy as np

from shardmill.corpus.facts import CorpusPartFacts, Tokens
from shardmill.corpus.items import Wrapping, check_documents
from shardmill.datasets.parts import write_part
from shardmill.ragged import Ragged, offsets_of
from shardmill.runtime.stage import stage
from shardmill.storage.cache import Sink
from shardmill.text.splice import spans


@stage(version=3, batch=8, publishes=True)
def binarize_all(sink: Sink, shard: Tokens, wrapping: Wrapping, appends_eod: bool, is_neox: bool) -> CorpusPartFacts:
    """In: a shard's tokens. Out: its part of the set, and the number of items that each document has in it."""
    tokens, rows = shard.ragged("tokens"), shard["rows"]
    sentences, edges = tokens, np.arange(len(tokens) + 1)
    if "sentence_edges" in shard.blobs:
        sentences, edges = Ragged(tokens.values, shard["sentence_offsets"]), shard["sentence_edges"]
    is_item = sentences.lengths + wrapping.added > appends_eod
    counts = np.diff(offsets_of(is_item)[edges])
    items = wrapping.around(Ragged(tokens.values, offsets_of(sentences.lengths[is_item])))
    if appends_eod:
        # Only the last sentence of a document keeps it.
        lengths = items.lengths - 1
        lengths[np.cumsum(counts)[counts > 0] - 1] += 1
        items = spans(items.values, items.offsets[:-1], lengths)
    sink.array("rows", np.repeat(rows, counts))
    # GPT-NeoX passes over a record that has no text at all.
    sink.array("items_per_document", (counts[np.diff(edges) > 0] if is_neox else counts).astype(np.uint32))
    filled = tokens.lengths > 0
    documents = Ragged(tokens.values, offsets_of(tokens.lengths[filled]))
    return {**write_part(sink, items, wrapping.dtype), **check_documents(rows[filled], documents, wrapping)}
