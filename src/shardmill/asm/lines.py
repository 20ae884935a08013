"""The lines of a shard: read, spelt as tokens, and stored as symbols."""

import json
from collections.abc import Iterable, Iterator

import numpy as np

from shardmill.arrange.repeats import write_keys
from shardmill.asm import assembly
from shardmill.asm.facts import SymbolFacts
from shardmill.asm.word_table import number_words
from shardmill.errors import InputError
from shardmill.formats.fairseq_dictionary import SPECIALS, UNK
from shardmill.ragged import Ragged, Texts
from shardmill.steps.pairs.checks import as_uint16
from shardmill.storage.cache import Sink
from shardmill.storage.inputs.lines import Lines, read_lines, stripped
from shardmill.storage.inputs.shards import Shard
from shardmill.tokenization import density


def every_line(shards: Iterable[Shard]) -> Iterator[str]:
    """Holds one shard in memory at a time."""
    for shard in shards:
        yield from read_lines(shard).texts.strings()
        shard.release()


def spelt_words(texts: Texts, saved_tokenizer: str, tuned: bool) -> tuple[Ragged, list[str]]:
    """Each line as numbered words, and each word as its tokens. Without a tokenizer, a word is one token."""
    if not saved_tokenizer:
        return number_words(texts, tuned)
    if tuned and assembly.works_piece_by_piece(saved_tokenizer):
        lines, pieces = number_words(texts, tuned, cut=True)
        return lines, assembly.spell_pieces(saved_tokenizer, pieces)
    whole_lines = Ragged(np.arange(len(texts)), np.arange(len(texts) + 1))
    return whole_lines, assembly.spell(saved_tokenizer, [line.removesuffix("\r") for line in texts.strings()])


def refuse_special_symbols(lines: Lines, numbered: Ragged, names: list[str]) -> None:
    """A dictionary has no way to say `</s>` as a word. `<unk>` means the same either way."""
    for symbol in SPECIALS[:UNK]:
        if symbol in names:
            place = np.argmax(numbered.values == names.index(symbol))
            raise InputError(
                f"{lines.where(int(numbered.offsets.searchsorted(place, side='right')) - 1)}: the word {symbol} is one "
                "of fairseq's special symbols, so the trainer would not take it for a word. Spell it in another way. "
                "If it is meant, give text that is already tokenized, with --tokenizer none."
            )


def store_symbols(sink: Sink, texts: Texts, numbered: Ragged, names: list[str]) -> SymbolFacts:
    sink.ragged("symbols", numbered)
    counts = dict(zip(names, np.bincount(numbered.values).tolist(), strict=True))
    sink.part("counts", json.dumps(counts).encode())
    bare = stripped(texts)
    filled = np.flatnonzero(bare.lengths)
    hashes = bare.fingerprints()
    write_keys(sink, "line", hashes.take(filled, axis=0), filled)
    sink.array("hashes", hashes)
    sink.array("is_record", np.ones(len(bare), bool))
    sink.array("bytes", as_uint16(bare.lengths))
    return {"lines": len(numbered), "density": density(bare, numbered)}
