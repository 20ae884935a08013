"""The kernel for BERT, cased or not: BertNormalizer, then BertPreTokenizer, then WordPiece."""

import unicodedata

import numpy as np

from shardmill.jit import kernel
from shardmill.ragged import Array, Ragged, Texts
from shardmill.text.engines.normalization import normalization_tables, normalize
from shardmill.text.engines.pipeline import PUNCTUATION, SPACE, UNSURE, Alphabet, TokenizerParts
from shardmill.text.engines.trie import ROOT, build_trie, child, has_children, value_of
from shardmill.text.table_cache import Tables

# The first two planes, emoji included. Probing the rest would take seconds, for characters seldom seen.
_PROBED = 0x20000


def covers(pipeline: TokenizerParts) -> bool:
    return (
        pipeline.model["type"] == "WordPiece"
        and pipeline.model["unk_token"] in pipeline.model["vocab"]
        and [step["type"] for step in pipeline.normalizers] in ([], ["BertNormalizer"])
        and [step["type"] for step in pipeline.pre_tokenizers] == ["BertPreTokenizer"]
    )


def build_tables(pipeline: TokenizerParts) -> Tables:
    model = pipeline.model
    vocab, prefix = model["vocab"], model["continuing_subword_prefix"]
    continuations = {piece[len(prefix) :]: vocab[piece] for piece in vocab if piece.startswith(prefix)}
    return normalization_tables(_probe_alphabet(pipeline), pipeline.added_patterns) | {
        "openings": build_trie(vocab),
        "continuations": build_trie(continuations),
        "settings": np.array([vocab[model["unk_token"]], min(model["max_input_chars_per_word"], 1 << 62)]),
    }


def encode(tables: Tables, words: Texts) -> tuple[Ragged, Array]:
    unk_id, longest = tables["settings"].tolist()
    chars, unsure = normalize(tables, words)
    tries = tables["openings"], tables["continuations"]
    return Ragged(*_match(chars.values, chars.offsets, tables["flags"], *tries, unk_id, longest)), unsure


def _probe_alphabet(pipeline: TokenizerParts) -> Alphabet:
    """Ask tokenizers about each character, since its Unicode tables are not of Python's version."""
    alphabet = Alphabet()
    alphabet.flags[_PROBED:] = UNSURE
    decomposes = pipeline.normalize("\xe9").isascii()
    for code in (*range(0xD800), *range(0xE000, _PROBED)):
        char = chr(code)
        normalized = pipeline.normalize(char)
        if normalized != char:
            alphabet.replacements[char] = normalized
        if any(ord(out) >= _PROBED or (decomposes and _may_be_reordered(out)) for out in normalized):
            alphabet.flags[code] |= UNSURE
        part_count = len(pipeline.pre_tokenize(f"a{char}a"))
        alphabet.flags[code] |= {1: 0, 2: SPACE, 3: PUNCTUATION}[part_count]
    return alphabet


def _may_be_reordered(char: str) -> bool:
    """NFD sorts adjacent marks. That is the only way in which this normalizer looks at neighbours."""
    return unicodedata.combining(char) > 0 or unicodedata.category(char) == "Cn"


@kernel
def _match(
    chars: Array,
    offsets: Array,
    flags: Array,
    openings: Array,
    continuations: Array,
    unk_id: int,
    longest: int,
) -> tuple[Array, Array]:
    """Split at whitespace and round punctuation, then take the longest piece again and again.

    Invariant: the ids written for a part spell it up to `start`. The last value on a walk down the trie is
    the piece that tokenizers finds by shortening from the right. As there, a part that is too long or
    that reaches a dead end becomes a single unknown.
    """
    ids, id_offsets = np.empty(len(chars), np.int32), np.zeros(len(offsets), np.int64)
    count = 0
    for word in range(len(offsets) - 1):
        start, word_stop = offsets[word], offsets[word + 1]
        while start < word_stop:
            if flags[chars[start]] & SPACE:
                start += 1
                continue
            stop = start + 1
            if not flags[chars[start]] & PUNCTUATION:
                while stop < word_stop and not flags[chars[stop]] & (SPACE | PUNCTUATION):
                    stop += 1

            first, spellable = count, stop - start <= longest
            while spellable and start < stop:
                slot, piece, piece_stop = ROOT, -1, start
                for position in range(start, stop):
                    if count == first:
                        slot, node = child(openings, slot, chars[position])
                    else:
                        slot, node = child(continuations, slot, chars[position])
                    if value_of(node) >= 0:
                        piece, piece_stop = value_of(node), position + 1
                    if not has_children(node):
                        break
                ids[count] = piece
                count, start, spellable = count + 1, piece_stop, piece >= 0
            if not spellable:
                ids[first], count = unk_id, first + 1
            start = stop
        id_offsets[word + 1] = count
    return ids[:count], id_offsets
