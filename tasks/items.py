"""The stages that take items in their final order, pack them, and write them.

A chunk is a group of items that fits in memory. A window is a range of the ordered items that starts at a fixed token
offset, so it does not depend on how the input was cut into shards.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from shardmill.arrange.packing import Window, blocks_of, pack, windows_of
from shardmill.arrange.records import IDS, ORIGIN, RECORDS, Chunk, Records, Stock, StockFacts, Stored, store_sizes
from shardmill.datasets.parts import ItemFacts, item_facts
from shardmill.datasets.writing import ItemFormat, WrittenFacts, write_packed
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import Receipt, Sink


def pack_and_binarize(
    run: Run, sets: Mapping[str, Sequence[Chunk]], form: ItemFormat
) -> dict[str, list[Receipt[WrittenFacts]]]:
    """In: each set's items, in order. Out: the parts of its files."""
    # Parquet needs windows even without packing: each part becomes a file, and files must not depend on the shards.
    if form.packing or form.container == "parquet":
        seq_len, cuts_items = (form.packing.seq_len, form.packing.method == "concat") if form.packing else (1, False)
        sets = {name: windows_of(stretches, seq_len, cuts_items) for name, stretches in _lined_up(run, sets).items()}
    # Only the training set, which comes first, is ever shuffled.
    in_order = replace(form, packing=form.packing and replace(form.packing, is_shuffled=False))
    forms = dict.fromkeys(sets, in_order) | {next(iter(sets)): form}
    return run.groups({name: [binarize(chunk, forms[name]) for chunk in chunks] for name, chunks in sets.items()})


def in_blocks(run: Run, sentences: Mapping[str, list[Stock]], bos: int, seq_len: int) -> dict[str, list[Stock]]:
    """In: the sentences of several sources. Out: blocks of consecutive sentences, each from one source."""
    lined_up = _lined_up(run, {name: [stock.chunk for stock in stocks] for name, stocks in sentences.items()})
    windows = {name: windows_of(stretches, seq_len, cuts_items=False) for name, stretches in lined_up.items()}
    made = run.groups({name: [blocks(window, bos, seq_len) for window in windows[name]] for name in windows})
    return {name: [Stock(Stored(each), each) for each in receipts] for name, receipts in made.items()}


def _lined_up(run: Run, sets: Mapping[str, Sequence[Chunk]]) -> dict[str, list[Receipt[ItemFacts]]]:
    return run.groups({name: [line_up(chunk) for chunk in chunks] for name, chunks in sets.items()})


@stage(version=1, batch=4)
def line_up(sink: Sink, chunk: Chunk) -> ItemFacts:
    """In: some items. Out: the same items, stored in order so that any range of their tokens can be read."""
    items = chunk.load()
    Records({ORIGIN: items.arrays[ORIGIN]}, items.ragged).store(sink)
    return item_facts(items.ragged[IDS])


@stage(version=1, batch=4)
def blocks(sink: Sink, sentences: Window, bos: int, seq_len: int) -> StockFacts:
    """In: a window of sentences. Out: those sentences joined into blocks for masked language modelling."""
    made = blocks_of(sentences.load(), bos, seq_len)
    made.store(sink)
    return {**store_sizes(sink, made.ragged[IDS].lengths), "records": int(made.arrays[RECORDS].sum())}


@stage(version=4, batch=4, publishes=True)
def binarize(sink: Sink, chunk: Chunk, form: ItemFormat) -> WrittenFacts:
    """In: a chunk of items, or a window of items to pack. Out: their part of a set."""
    items = pack(chunk.load(), form.packing)
    sink.array("dropped_packing_tail", items.dropped)
    return write_packed(sink, items, form)
