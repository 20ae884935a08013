"""Writing finished items as a part of a trainer's files."""

from dataclasses import dataclass
from typing import Literal, NotRequired, cast

import numpy as np

from shardmill.arrange.packing import Packed, PackFacts, Packing
from shardmill.arrange.records import IDS, MASK
from shardmill.datasets.parts import PartFacts, item_facts, write_part
from shardmill.formats.token_lines import write_token_lines
from shardmill.formats.token_parquet import write_token_parquet
from shardmill.formats.token_sets import IGNORED
from shardmill.ragged import Ragged, offsets_of
from shardmill.storage.cache import Sink

LABEL_DTYPE = "<i4"


@dataclass(frozen=True)
class ItemFormat:
    container: Literal["bin", "jsonl", "parquet"]
    # Of the tokens in a .bin file.
    dtype: str = ""
    packing: Packing | None = None


class WrittenFacts(PartFacts, PackFacts):
    # For conversations, how many tokens count towards the loss.
    labels: NotRequired[int]


def write_items(sink: Sink, items: Ragged, dtype: str, labels: Ragged | None = None) -> PartFacts:
    """An empty dtype means JSONL."""
    if dtype:
        if labels is not None:
            sink.part("labels", labels.values)
        return write_part(sink, items, dtype)
    with sink.part_path("jsonl") as path, path.open("wb") as stream:
        write_token_lines(stream, items, labels)
    return {**item_facts(items), "dtype": ""}


def write_packed(sink: Sink, items: Packed, form: ItemFormat) -> WrittenFacts:
    """Besides the part, this stores the `rows` of the input in each item, and a packed part's `pieces`."""
    labels = labels_of(items) if MASK in items.columns else None
    sink.array("rows", items.origins.values)
    if form.packing:
        sink.array("rows_offsets", items.origins.offsets)
    if form.packing and form.container != "parquet":
        sink.part("pieces", items.piece_lengths.values.astype(np.dtype("<u4")))
    if form.container == "parquet":
        part = _write_parquet(sink, items, labels, with_positions=bool(form.packing))
    else:
        part = write_items(sink, items.columns[IDS], form.dtype, labels)
    facts = cast(WrittenFacts, {**part, **items.facts})
    if labels is not None:
        facts["labels"] = int(np.count_nonzero(labels.values != IGNORED))
    return facts


def labels_of(items: Packed) -> Ragged:
    """Unshifted labels. A piece's first token is masked, since it would be predicted from another conversation."""
    ids = items.columns[IDS]
    labels = ids.values.astype(LABEL_DTYPE)
    labels[items.columns[MASK].values == 0] = IGNORED
    labels[offsets_of(items.piece_lengths.values)[:-1]] = IGNORED
    return Ragged(labels, ids.offsets)


def _write_parquet(sink: Sink, items: Packed, labels: Ragged | None, with_positions: bool) -> PartFacts:
    columns = {"input_ids": items.columns[IDS]}
    if labels is not None:
        columns["labels"] = labels
    if with_positions:
        columns["position_ids"] = items.position_ids()
        # TRL's SFTTrainer discards the positions, and makes its own from these.
        columns["seq_lengths"] = items.piece_lengths
    with sink.part_path("parquet") as path:
        write_token_parquet(path, columns)
    return {**item_facts(items.columns[IDS]), "dtype": ""}
