"""The stages of the tlm flow."""

from shardmill.options.common import Engine
from shardmill.runtime.stage import stage
from shardmill.storage.lines import read_lines, stripped
from shardmill.storage.receipts import Facts, Receipt, Sink
from shardmill.storage.shards import Shard
from shardmill.storage.tsv import tsv_column
from shardmill.text import pairing
from shardmill.text.engines import encode
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.pairing import Layout
from tasks.indexed import write_part

Sides = tuple[Receipt, Receipt]


@stage(version=1)
def tokenize(sink: Sink, shard: Shard, column: int | None, tokenizer: FrozenTokenizer, engine: Engine) -> Facts:
    lines = read_lines(shard)
    texts = stripped(lines.texts if column is None else tsv_column(lines, column))
    tokens, warnings = encode(tokenizer, texts, engine)
    sink.ragged("tokens", tokens)
    return {"warnings": warnings}


@stage(version=1, batch=16)
def pair(sink: Sink, sides: Sides, layout: Layout) -> Facts:
    pairs = pairing.pair(sides[0].ragged("tokens"), sides[1].ragged("tokens"), layout)
    sink.array("rows", pairs.rows)
    sink.array("starts", pairs.starts)
    sink.array("lengths", pairs.lengths)
    return {
        "read": pairs.read,
        "kept": len(pairs.rows),
        "dropped": {"empty": pairs.read - len(pairs.rows)},
        "inner_eos": len(pairs.with_inner_eos),
        "first_inner_eos": pairs.with_inner_eos[:1].tolist(),
    }


@stage(version=1, batch=64)
def truncate(sink: Sink, pairs: Receipt, max_pos: int, max_length: int) -> Facts:
    whole = pairs["lengths"]
    lengths = pairing.truncate(whole, max_pos, max_length)
    sink.array("lengths", lengths)
    return {"truncated": int((lengths < whole).any(axis=1).sum())}


@stage(version=2, batch=8, publishes=True)
def binarize(sink: Sink, sides: Sides, pairs: Receipt, cuts: Receipt, layout: Layout, reverse: bool) -> Facts:
    tokens = [side.ragged("tokens") for side in sides]
    return write_part(sink, pairing.items(tokens, pairs["starts"], cuts["lengths"], layout, reverse), layout.dtype)
