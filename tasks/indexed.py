"""The stages that every flow which writes .bin/.idx files shares."""

import numpy as np

from shardmill.formats import fairseq_dictionary, indexed
from shardmill.ragged import Ragged
from shardmill.runtime.stage import stage
from shardmill.storage.receipts import Facts, Receipt, Sink
from shardmill.text.frozen import FrozenTokenizer


def write_part(sink: Sink, items: Ragged, dtype: str) -> Facts:
    sink.part("bin", items.values.astype(dtype, copy=False))
    sink.array("sizes", items.lengths.astype(np.int32))
    return {"items": len(items), "tokens": len(items.values), "longest": int(items.lengths.max(initial=0))}


def part_totals(parts: list[Receipt]) -> dict[str, int]:
    return {
        "items": sum(part.facts["items"] for part in parts),
        "tokens": sum(part.facts["tokens"] for part in parts),
        "longest": max((part.facts["longest"] for part in parts), default=0),
    }


@stage(version=1, publishes=True)
def index(sink: Sink, parts: list[Receipt], flavour: indexed.Flavour, dtype: str) -> Facts:
    with sink.part_path("idx") as path, path.open("wb") as stream:
        items = part_totals(parts)["items"]
        indexed.write_index(stream, (part["sizes"] for part in parts), items, flavour, dtype)
    return {}


@stage(version=1, publishes=True)
def dictionary(sink: Sink, tokenizer: FrozenTokenizer) -> Facts:
    sink.part("txt", fairseq_dictionary.for_vocabulary(tokenizer.tokens()))
    return {}
