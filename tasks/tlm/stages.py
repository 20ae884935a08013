"""The stages of the tlm flow."""

import unicodedata
from dataclasses import dataclass

import numpy as np

from shardmill.options.common import Engine
from shardmill.ragged import Array, Texts
from shardmill.report.bins import Bins
from shardmill.runtime.stages.stage import stage
from shardmill.storage.cache.receipts import Facts, Receipt, Sink
from shardmill.storage.inputs.lines import read_lines, stripped
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.tsv import tsv_column
from shardmill.tasks.findings import density, tallied
from shardmill.tasks.indexed import write_part
from shardmill.tasks.repeats import is_among, repeated_rows, without_repeats, write_keys
from shardmill.text import pairing
from shardmill.text.engines import encode
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.pairing import ItemLayout

Sides = tuple[Receipt, Receipt]

# Sound translations pass 3 often enough, where the tokenizer suits one language better.
EXTREME_RATIO = 5
# What is counted for each pair, in the columns of `marks`.
_MARKS = ("identical", "inner_eos", "unknown")
_MOST = np.iinfo(np.uint16).max
# Odd, so that a pair's hash depends on both sides and on their order.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class PairRules:
    layout: ItemLayout
    unknown: int | None
    max_ratio: float


@stage(version=2)
def tokenize(sink: Sink, shard: Shard, column: int | None, tokenizer: FrozenTokenizer, engine: Engine) -> Facts:
    lines = read_lines(shard)
    texts = stripped(lines.texts if column is None else tsv_column(lines, column))
    tokens, warnings = encode(tokenizer, texts, engine)
    sink.ragged("tokens", tokens)
    sink.array("hashes", texts.hashes())
    sink.array("bytes", np.minimum(texts.lengths, _MOST).astype(np.uint16))
    return {"warnings": warnings, "density": density(texts, tokens)}


@stage(version=2, batch=8)
def exclude(sink: Sink, shard: Shard) -> Facts:
    """The sentences of an evaluation set: each line, and each of its tab-separated fields."""
    lines = read_lines(shard).texts.strings()
    sentences = {field.strip() for line in lines for field in (line, *line.split("\t"))} - {""}
    # A set that was saved on another system may compose its accents differently.
    sentences |= {unicodedata.normalize(form, sentence) for sentence in sentences for form in ("NFC", "NFD")}
    sink.array("hashes", np.sort(Texts.from_strings(sentences).hashes()))
    return {}


@stage(version=3, batch=16)
def pair(sink: Sink, sides: Sides, rules: PairRules, excluded: list[Receipt]) -> Facts:
    layout = rules.layout
    tokens = [layout.side(side.ragged("tokens")) for side in sides]
    starts, lengths = pairing.side_spans(tokens, layout)
    source, target = (side["hashes"] for side in sides)

    filters: dict[str, Array] = {} if layout.is_legacy else {"empty": np.minimum(*lengths.T) == 0}
    if excluded:
        known = np.sort(np.concatenate([part["hashes"] for part in excluded]))
        filters["excluded"] = is_among(source, known) | is_among(target, known)
    if rules.max_ratio:
        filters["ratio"] = pairing.exceeds_ratio(lengths, rules.max_ratio)
    keep, dropped = np.ones(len(source), bool), {}
    for reason, fails in filters.items():
        sink.array(f"dropped_{reason}", rows := np.flatnonzero(keep & fails))
        dropped[reason], keep[rows] = len(rows), False

    rows = np.flatnonzero(keep)
    starts, lengths, source, target = (array.take(rows, axis=0) for array in (starts, lengths, source, target))
    eos, unknown = (pairing.pair_occurrences(tokens, starts, lengths, token) for token in (layout.eos, rules.unknown))
    sink.array("rows", rows.astype(np.uint32))
    sink.array("starts", starts)
    sink.array("lengths", lengths)
    sink.array("marks", np.minimum(np.column_stack([source == target, eos > 0, unknown]), _MOST).astype(np.uint16))
    write_keys(sink, "pair", source * _MIXER + target, rows)
    return {"read": len(keep), "kept": len(rows), "dropped": dropped}


@stage(version=1, batch=16)
def dedup(sink: Sink, pairs: Receipt, repeats: list[Receipt], number: int) -> Facts:
    rows = repeated_rows(repeats, number)
    keep = ~is_among(pairs["rows"], rows)
    for name in ("rows", "starts", "lengths", "marks"):
        sink.array(name, pairs[name][keep])
    return without_repeats(sink, pairs, rows)


@stage(version=2, batch=64)
def truncate(sink: Sink, pairs: Receipt, max_pos: int, max_length: int) -> Facts:
    """Also counts for the checks, since only now are the pairs final."""
    whole, rows = pairs["lengths"], pairs["rows"]
    lengths = pairing.truncate(whole, max_pos, max_length)
    sink.array("lengths", lengths)
    marks = dict(zip(_MARKS, pairs["marks"].T, strict=True))
    marks |= {"truncated": np.logical_or(*(lengths < whole).T), "ratio": pairing.exceeds_ratio(whole, EXTREME_RATIO)}
    source, target = (vars(Bins.of(np.minimum(side, 2 * max_pos - 1))) for side in whole.T)
    totals = {"tokens": int(whole.sum()), "source": source, "target": target}
    return {name: tallied(rows, times) for name, times in marks.items()} | totals


@stage(version=2, batch=8, publishes=True)
def binarize(sink: Sink, sides: Sides, pairs: Receipt, cuts: Receipt, layout: ItemLayout, reverse: bool) -> Facts:
    tokens = [side.ragged("tokens") for side in sides]
    return write_part(sink, pairing.items(tokens, pairs["starts"], cuts["lengths"], layout, reverse), layout.dtype)
