"""The lines of a shard as fairseq's symbols, the dictionaries counted from those, and the ids that they give."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from shardmill.arrange.repeats import write_keys
from shardmill.asm import assembly
from shardmill.asm.assembly import expand, number_words
from shardmill.errors import InputError
from shardmill.formats import fairseq_dictionary
from shardmill.formats.fairseq_dictionary import SPECIALS, UNK, Entries
from shardmill.formats.tokens.base import ItemFacts
from shardmill.ragged import Ragged, Texts, offsets_of
from shardmill.report.plots import StoredBins
from shardmill.steps.findings import Tally
from shardmill.steps.pairs.checks import as_uint16
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.lines import Lines, read_lines, stripped
from shardmill.storage.inputs.shards import Shard
from shardmill.tokenization import DensityFacts, density


class SymbolFacts(DensityFacts):
    lines: int


class ComparedFacts(TypedDict):
    identical: Tally
    ratio: Tally


class DictionaryFacts(TypedDict):
    # With the special symbols and the padding.
    size: int


class AsmPartFacts(ItemFacts):
    dtype: str
    unknown: int
    empty: Tally
    lengths: StoredBins


# A shard's lines as numbered `symbols`, the `counts` of those symbols, and the tokenized `text`.
# For the checks, it also has each line's `hashes`, its length in `bytes`, and `is_record`.
Symbols = Receipt[SymbolFacts]
# A fairseq dictionary, as `txt`.
Dictionary = Receipt[DictionaryFacts]
AsmPart = Receipt[AsmPartFacts]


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
    return {"lines": len(numbered), "density": density(bare, numbered.lengths)}


def as_symbols(lines: Ragged, spelt: Sequence[str], tuned: bool) -> tuple[Ragged, list[str]]:
    """fairseq's symbols end at any Unicode whitespace. They are numbered as they appear."""
    numbers: dict[str, int] = {}
    rows = [[numbers.setdefault(symbol, len(numbers)) for symbol in word.split()] for word in spelt]
    parts = Ragged.from_rows(rows, np.uint16 if len(numbers) <= 1 << 16 else np.int32)
    return expand(lines, parts, tuned), list(numbers)


def as_text(lines: Ragged, spelt: Sequence[str], tuned: bool) -> bytes:
    """Each line's words, as spelt, joined by spaces."""
    words = Texts.from_strings(f"{word} " if word else "" for word in spelt)
    text = expand(lines, Ragged(np.frombuffer(words.data, np.uint8), offsets_of(words.lengths)), tuned)
    # A line's last space becomes its end. An empty line has none, so it gets a byte of its own.
    stops, empty = text.offsets[1:], text.lengths == 0
    text.values[stops[~empty] - 1] = ord("\n")
    return (np.insert(text.values, stops[empty], ord("\n")) if empty.any() else text.values).tobytes()


@dataclass(frozen=True)
class DictionaryRule:
    threshold: int
    size: int
    padding_factor: int
    # The entries of a dictionary that is used as it is.
    given: Entries | None


def summed_counts(shards: Iterable[Receipt], name: str) -> Counter[str]:
    """Each shard has stored its own counts under `name`, as a JSON object."""
    counts: Counter[str] = Counter()
    for shard in shards:
        counts.update(json.loads(shard.text(name)))
    return counts


def look_up(shard: Symbols, dictionary: Dictionary, dtype: str) -> tuple[Ragged, int]:
    """The ids of each line, and how many of its symbols the dictionary lacks."""
    ids = fairseq_dictionary.ids_of(fairseq_dictionary.parse("the dictionary", dictionary.text("txt")))
    counts, lines = json.loads(shard.text("counts")), shard.ragged("symbols")
    id_of_number = np.array([ids.get(symbol, UNK) for symbol in counts], dtype)
    unknown = sum(times for symbol, times in counts.items() if symbol not in ids)
    return Ragged(id_of_number[lines.values], lines.offsets), unknown
