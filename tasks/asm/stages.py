"""The stages of the asm flow."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardmill.formats import fairseq_dictionary
from shardmill.formats.fairseq_dictionary import EOS, SPECIALS, UNK
from shardmill.formats.indexed import dtype_for
from shardmill.options.common import Engine
from shardmill.ragged import Ragged
from shardmill.report.bins import Bins
from shardmill.runtime.stages.stage import stage
from shardmill.storage.cache.receipts import Facts, Receipt, Sink
from shardmill.storage.inputs.lines import read_lines, stripped
from shardmill.storage.inputs.shards import Shard
from shardmill.tasks.findings import density
from shardmill.tasks.indexed import write_part
from shardmill.tasks.repeats import write_keys
from shardmill.text import assembly, symbols
from shardmill.text.splice import join
from shardmill.text.word_table import number_words


@dataclass(frozen=True)
class DictionaryRule:
    threshold: int
    size: int
    padding_factor: int
    # The entries of a dictionary that is used as it is.
    given: fairseq_dictionary.Entries | None


@stage(version=1)
def count(sink: Sink, shard: Shard) -> Facts:
    lines, words = number_words(read_lines(shard).texts, tuned=True, cut=True)
    sink.part("json", json.dumps(assembly.count_pieces(words, np.bincount(lines.values).tolist())).encode())
    return {}


@stage(version=1, publishes=True)
def train(sink: Sink, counted: list[Receipt], vocab_size: int) -> Facts:
    pieces: Counter[str] = Counter()
    for shard in counted:
        pieces.update(json.loads(shard.text("json")))
    sink.part("json", assembly.train(pieces, vocab_size).encode())
    return {}


@stage(version=1, publishes=True)
def train_on_lines(sink: Sink, shards: list[Shard], vocab_size: int) -> Facts:
    def lines() -> Iterator[str]:
        for shard in shards:
            yield from read_lines(shard).texts.strings()
            shard.release()

    sink.part("json", assembly.train_on_lines(lines(), vocab_size).encode())
    return {}


@stage(version=1, publishes=True)
def reuse(sink: Sink, saved: str) -> Facts:
    sink.part("json", saved.encode())
    return {}


@stage(version=2, publishes=True)
def tokenize(sink: Sink, shard: Shard, tokenizer: Receipt | None, engine: Engine) -> Facts:
    """Without a tokenizer, the text is taken as tokenized."""
    texts, saved = read_lines(shard).texts, tokenizer.text("json") if tokenizer else ""
    tuned = engine == "auto"
    if not saved:
        lines, words = number_words(texts, tuned)
    elif tuned and assembly.works_piece_by_piece(saved):
        lines, pieces = number_words(texts, tuned, cut=True)
        words = assembly.spell_pieces(saved, pieces)
    else:
        lines = Ragged(np.arange(len(texts)), np.arange(len(texts) + 1))
        words = assembly.spell(saved, [line.removesuffix("\r") for line in texts.strings()])
    if saved:
        sink.part("text", symbols.as_text(lines, words, tuned))
    numbered, names = symbols.as_symbols(lines, words, tuned)
    sink.ragged("symbols", numbered)
    sink.part("counts", json.dumps(dict(zip(names, np.bincount(numbered.values).tolist(), strict=True))).encode())
    bare = stripped(texts)
    filled = np.flatnonzero(bare.lengths)
    write_keys(sink, "line", bare.take(filled).hashes(), filled)
    return {"lines": len(lines), "density": density(bare, numbered)}


@stage(version=1, publishes=True)
def dictionary(sink: Sink, training: list[Receipt], rule: DictionaryRule) -> Facts:
    counts: Counter[str] = Counter()
    for shard in training:
        counts.update(json.loads(shard.text("counts")))
    entries = rule.given
    if entries is None:
        entries = fairseq_dictionary.from_counts(counts, rule.threshold, rule.size, rule.padding_factor)
    sink.part("txt", fairseq_dictionary.encode(entries))
    return {"size": len(SPECIALS) + len(entries)}


@stage(version=2, batch=4, publishes=True)
def binarize(sink: Sink, shard: Receipt, known: Receipt) -> Facts:
    ids = fairseq_dictionary.ids_of(fairseq_dictionary.parse("the dictionary", known.text("txt")))
    counts, lines = json.loads(shard.text("counts")), shard.ragged("symbols")
    dtype = dtype_for(known.facts["size"], unsigned=True)
    table = np.array([ids.get(symbol, UNK) for symbol in counts], dtype)
    facts = write_part(sink, join([Ragged(table[lines.values], lines.offsets), EOS], dtype), dtype)
    unknown = sum(times for symbol, times in counts.items() if symbol not in ids)
    return facts | {"unknown": unknown, "lengths": vars(Bins.of(lines.lengths + 1))}
