"""The stages that every flow which writes .bin/.idx files shares."""

import numpy as np

from shardmill.formats import fairseq_dictionary, indexed
from shardmill.ragged import Ragged, offsets_of
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.stage import stage
from shardmill.storage.blobs import Blob
from shardmill.storage.cache.receipts import Facts, Receipt, Sink
from shardmill.storage.files import read_ahead
from shardmill.storage.inputs.line_map import Span
from shardmill.text.frozen import FrozenTokenizer


def write_part(sink: Sink, items: Ragged, dtype: str) -> Facts:
    sink.part("bin", items.values.astype(dtype, copy=False))
    sink.array("sizes", items.lengths.astype(np.int32))
    return item_facts(items) | {"dtype": dtype}


def item_facts(items: Ragged) -> Facts:
    return {"items": len(items), "tokens": len(items.values), "longest": int(items.lengths.max(initial=0))}


def part_totals(parts: list[Receipt]) -> dict[str, int]:
    return {
        "items": sum(part.facts["items"] for part in parts),
        "tokens": sum(part.facts["tokens"] for part in parts),
        "longest": max((part.facts["longest"] for part in parts), default=0),
    }


def trace_parts(spans: list[list[Span]], shards: list[Receipt]) -> list[tuple[int, Blob]]:
    """For a `Trace`, where each shard has stored the `rows` that became items."""
    first_rows = offsets_of([sum(span.rows for span in own) for own in spans]).tolist()
    return [(first, shard.blobs["rows"]) for first, shard in zip(first_rows, shards, strict=False)]


def indexed_files(run: Run, parts: dict[str, list[Receipt]], flavour: indexed.Flavour) -> dict[str, list[Blob]]:
    """The .bin and .idx for each stem and its parts."""
    indexes = run.each(index(own, flavour) for own in parts.values())
    files = {f"{stem}.bin": [part.blobs["bin"] for part in own] for stem, own in parts.items()}
    return files | {f"{stem}.idx": [receipt.blobs["idx"]] for stem, receipt in zip(parts, indexes, strict=True)}


@stage(version=2, batch=8, publishes=True)
def index(sink: Sink, parts: list[Receipt], flavour: indexed.Flavour) -> Facts:
    with sink.part_path("idx") as path, path.open("wb") as stream:
        sizes = read_ahead(lambda part: part["sizes"], parts)
        indexed.write_index(stream, sizes, part_totals(parts)["items"], flavour, parts[0].facts["dtype"])
    return {}


@stage(version=1, publishes=True)
def dictionary(sink: Sink, tokenizer: FrozenTokenizer) -> Facts:
    sink.part("txt", fairseq_dictionary.for_vocabulary(tokenizer.tokens()))
    return {}
