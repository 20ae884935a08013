"""The stages that find near duplicates across all shards.

A band is a hash of one part of a document's MinHash signature, and documents that share a band are in one cluster.
`shardmill.arrange.clusters` explains how links join the clusters of different shards.
"""

from collections.abc import Sequence

import numpy as np

from shardmill.arrange.clusters import EARLIER, joined, links_of, matches, matches_in_shard, store_links, to_firsts
from shardmill.arrange.exchange import KEY, Bucket, Partition, PileFacts, write_pile
from shardmill.corpus.filters.hashing import BANDS
from shardmill.corpus.filters.words import bands_of
from shardmill.corpus.items import rows_with_tokens
from shardmill.options.common import Engine
from shardmill.ragged import is_among
from shardmill.readers.text.base import TextShard
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.tasks.arrange import into_buckets
from shardmill.tokenization import Tokens

# Each band takes 8 bytes for its hash and 8 for the document's number.
_BYTES_PER_DOCUMENT = 16 * BANDS

# A shard's tokens, and the rows of it that overlap an evaluation set.
Candidates = tuple[Tokens, Receipt | None]


def find_near_duplicates(
    run: Run, signed: Sequence[Receipt], candidates: Sequence[Candidates], first_rows: list[int], bucket_bytes: int
) -> list[Receipt]:
    """In: every shard's bands. Out: for each shard, the `rows` that are not the first of their cluster."""
    documents = sum(shard.blobs["rows"].rows for shard in signed)
    by_hash, by_shard = Partition.of_hashes(documents * _BYTES_PER_DOCUMENT, bucket_bytes), Partition(first_rows)
    shards = zip(signed, candidates, first_rows, strict=True)
    clusters = run.each(partition_bands(*shard, by_hash.cuts()) for shard in shards)
    buckets = into_buckets(run, clusters, by_hash, bucket_bytes)
    piles = run.each(match_bands(bucket, by_shard.cuts()) for bucket in buckets if bucket.packets)
    # Links only move to earlier shards, so the rounds end.
    while piles:
        arrived = {n: each for n, each in enumerate(into_buckets(run, piles, by_shard, bucket_bytes)) if each.packets}
        piles = run.each(cluster(clusters[n], links, first_rows[n], by_shard.cuts()) for n, links in arrived.items())
        for number, pile in zip(arrived, piles, strict=True):
            clusters[number] = pile
    return list(clusters)


@stage(version=3)
def minhash(sink: Sink, texts: TextShard, engine: Engine) -> NoFacts:
    """In: a shard of documents. Out: the `rows` of the documents that have words, and their `bands`."""
    documents = texts.read()
    has_words, bands = bands_of(documents.texts, engine)
    sink.array("rows", documents.rows[has_words])
    sink.array("bands", bands)
    return {}


@stage(version=2, batch=8)
def partition_bands(sink: Sink, signed: Receipt, candidates: Candidates, first_row: int, cuts: list[int]) -> PileFacts:
    """In: a shard's bands. Out: a pile of its distinct bands, and the clusters within the shard."""
    (tokens, excluded), rows = candidates, signed["rows"]
    chosen = is_among(rows, rows_with_tokens(tokens))
    if excluded:
        chosen &= ~is_among(rows, excluded["rows"])
    bands, links = matches_in_shard((first_row + rows[chosen]).astype(np.uint64), signed["bands"][chosen])
    store_links(sink, links, first_row)
    return write_pile(sink, bands, cuts)


@stage(version=2, batch=4)
def match_bands(sink: Sink, bucket: Bucket, cuts: list[int]) -> PileFacts:
    """In: the bands in a range of hashes. Out: a pile of links between documents that share a band."""
    _, links = matches(bucket.unsorted())
    return write_pile(sink, to_firsts(links), cuts)


@stage(version=2, batch=16)
def cluster(sink: Sink, known: Receipt, arrived: Bucket, first_row: int, cuts: list[int]) -> PileFacts:
    """In: a shard's clusters, and new links. Out: its updated clusters, and a pile of links for earlier shards."""
    links, news = joined(links_of(known[KEY], known[EARLIER]), arrived.unsorted(), first_row)
    store_links(sink, links, first_row)
    return write_pile(sink, news, cuts)
