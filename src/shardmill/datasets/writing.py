"""Writing finished items as a part of a trainer's files."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardmill.datasets.items import IDS
from shardmill.datasets.packing import Packed, PackFacts, Packing
from shardmill.datasets.parts import PartFacts, item_facts, write_part
from shardmill.formats.token_lines import write_token_lines
from shardmill.formats.token_parquet import write_token_parquet
from shardmill.ragged import Ragged
from shardmill.storage.cache.receipts import Sink


@dataclass(frozen=True)
class ItemFormat:
    container: Literal["bin", "jsonl", "parquet"]
    # Of the tokens in a .bin file.
    dtype: str = ""
    packing: Packing | None = None


class WrittenFacts(PartFacts, PackFacts):
    pass


def write_items(sink: Sink, items: Ragged, dtype: str) -> PartFacts:
    """An empty dtype means JSONL."""
    if dtype:
        return write_part(sink, items, dtype)
    with sink.part_path("jsonl") as path, path.open("wb") as stream:
        write_token_lines(stream, items)
    return {**item_facts(items), "dtype": ""}


def write_packed(sink: Sink, items: Packed, form: ItemFormat) -> WrittenFacts:
    """Besides the part, this stores the `rows` of the input in each item, and a packed part's `pieces`."""
    ids = items.columns[IDS]
    sink.array("rows", items.origins.values)
    if form.packing:
        sink.array("rows_offsets", items.origins.offsets)
    if form.container == "parquet":
        positions = {"position_ids": items.position_ids()} if form.packing else {}
        with sink.part_path("parquet") as path:
            write_token_parquet(path, {"input_ids": ids, **positions})
        return {**item_facts(ids), "dtype": "", **items.facts}
    if form.packing:
        sink.part("pieces", items.piece_lengths.values.astype(np.dtype("<u4")))
    return {**write_items(sink, ids, form.dtype), **items.facts}
