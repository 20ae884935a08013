"""Clusters of documents that share a key, across all shards, with no task holding more than a shard's share.

A document is known by its row in the whole input. A link says that a document is in one cluster with an earlier one,
and goes to the shard of the later. That shard joins its links into clusters. Where this joins documents of earlier
shards, it passes that on as new links. Links only move towards the first shard, so the rounds end. By then, every
document but the first of its cluster has been linked to an earlier one.
"""

import numpy as np

from shardmill.arrange.exchange import KEY
from shardmill.arrange.records import Records
from shardmill.ragged import Array
from shardmill.storage.cache import Sink

DOCUMENT = "document"
EARLIER = "earlier"


def links_of(later: Array, earlier: Array) -> Records:
    return Records({KEY: later.astype(np.uint64), EARLIER: earlier.astype(np.uint64)})


def matches(keyed: Records) -> tuple[Records, Records]:
    """The first document with each key, and links to it from the others. Equal keys must come in document order."""
    order = np.argsort(keyed.arrays[KEY], kind="stable")
    keys, documents = keyed.arrays[KEY][order], keyed.arrays[DOCUMENT][order]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    firsts = documents[is_first]
    links = links_of(documents[~is_first], firsts[np.cumsum(is_first)[~is_first] - 1])
    return Records({KEY: keys[is_first], DOCUMENT: firsts}), links


def matches_in_shard(documents: Array, keys: Array) -> tuple[Records, Records]:
    """As `matches`, for one row of keys per document. So a key leaves a shard once, however common it is."""
    firsts, links = [], links_of(documents[:0], documents[:0])
    for key in keys.T:
        first, new_links = matches(Records({KEY: key, DOCUMENT: documents}))
        firsts.append(first)
        links = Records.concatenate([links, new_links])
    return Records.concatenate(firsts), to_firsts(links)


def to_firsts(links: Records) -> Records:
    """The same clusters, as one link from each document to the first of its cluster, in the documents' order."""
    if not len(links):
        return links
    # Imported here, since most runs never need it.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    documents, ends = np.unique(np.concatenate([links.arrays[KEY], links.arrays[EARLIER]]), return_inverse=True)
    graph = coo_array((np.ones(len(links), bool), tuple(ends.reshape(2, -1))), shape=(len(documents),) * 2)
    _, clusters = connected_components(graph, directed=False)
    firsts = documents[np.unique(clusters, return_index=True)[1]][clusters]
    return links_of(documents[firsts != documents], firsts[firsts != documents])


def joined(known: Records, arrived: Records, first_row: int) -> tuple[Records, Records]:
    """A shard's links once more have arrived, and those of them that are new to earlier shards."""
    links = to_firsts(Records.concatenate([known, arrived]))
    later = links.arrays[KEY]
    return links, links.take(np.flatnonzero((later < first_row) & ~np.isin(later, known.arrays[KEY])))


def store_links(sink: Sink, links: Records, first_row: int) -> None:
    """Store a shard's links, and as `dropped` the rows of its own documents that are linked to an earlier one."""
    links.store(sink)
    rows = links.arrays[KEY].astype(np.int64) - first_row
    sink.array("dropped", rows[rows >= 0])
