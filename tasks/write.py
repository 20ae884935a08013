"""The stages that write sets of tokens, in any format."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np

from shardmill.arrange.packing import NOTHING_PACKED, PackedChunk
from shardmill.arrange.records import IDS, MayBeStored
from shardmill.arrange.written import Written, WrittenFacts
from shardmill.errors import InputError
from shardmill.formats.tokens.base import IGNORED, ItemFacts, Items, TokenFormat, item_facts, part_totals
from shardmill.formats.tokens.binary import BinaryFormat
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.user_code import explained
from shardmill.storage.blobs import Files
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.text.frozen import FrozenTokenizer


def write(
    run: Run,
    sets: Mapping[str, Sequence[PackedChunk]],
    form: TokenFormat,
    tokenizer: FrozenTokenizer,
    documents: Sequence[Receipt] = (),
) -> Written:
    """In: each set's items in their final order. Out: its files. `documents` have any `items_per_document`."""
    parts = run.groups({stem: [binarize(chunk, form) for chunk in chunks] for stem, chunks in sets.items()})
    # An empty set is not written, since trainers cannot open an empty .bin file.
    filled = [stem for stem in parts if part_totals(parts[stem])["items"]]
    indexes = run.each(index(parts[stem], form, documents) for stem in filled if form.has_index)
    files: Files = {}
    for stem, of_set in zip_longest(filled, indexes):
        files |= form.files_of(stem, parts[stem], of_set)
    if form.vocabulary_file:
        files[form.vocabulary_file] = [run.one(dictionary(form, tokenizer)).blobs["vocabulary"]]
    return Written(parts, files)


@stage(version=2, batch=8, publishes=True)
def binarize(sink: Sink, chunk: PackedChunk, form: TokenFormat) -> WrittenFacts:
    """In: a chunk of items, or a window of documents to pack. Out: their part of a set, and its `rows` of the input."""
    stored = chunk.chunk.as_stored() if isinstance(chunk.chunk, MayBeStored) and not chunk.packing else None
    if stored and isinstance(form, BinaryFormat) and form.dtype == stored.ids.dtype:
        sink.array("rows", stored.origins)
        form.write_ids(sink, stored.ids, stored.sizes)
        return {**item_facts(stored.sizes), **NOTHING_PACKED, "labels": 0}
    packed = chunk.load()
    sink.array("dropped_packing_tail", packed.dropped)
    sink.array("rows", packed.origins.values)
    if chunk.packing:
        sink.array("rows_offsets", packed.origins.offsets)
    items = Items(packed.columns[IDS], packed.labels(), packed.piece_lengths if chunk.packing else None)
    try:
        form.write_part(sink, items)
    except Exception as error:
        if type(form).__module__.startswith("shardmill.") or isinstance(error, OSError | MemoryError | InputError):
            raise
        raise InputError(f"The format {type(form).__name__} raised {explained(error)}.") from None
    labels = 0 if items.labels is None else int(np.count_nonzero(items.labels.values != IGNORED))
    return {**item_facts(items.ids.lengths), **packed.facts, "labels": labels}


@stage(version=1, batch=8, publishes=True)
def index(
    sink: Sink, parts: Sequence[Receipt[ItemFacts]], form: TokenFormat, documents: Sequence[Receipt] = ()
) -> NoFacts:
    """In: all parts of one set. Out: its index, such as the .idx file of a .bin file."""
    form.write_index(sink, parts, documents)
    return {}


@stage(version=1, publishes=True)
def dictionary(sink: Sink, form: TokenFormat, tokenizer: FrozenTokenizer) -> NoFacts:
    """In: a tokenizer. Out: the file that tells the trainer of its vocabulary, such as fairseq's dict.txt."""
    sink.part("vocabulary", form.vocabulary(tokenizer))
    return {}
