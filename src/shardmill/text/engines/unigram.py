"""The kernel for XLM-R and similar tokenizers: Precompiled, then WhitespaceSplit and Metaspace, then Unigram."""

import numpy as np

from shardmill.jit import kernel
from shardmill.ragged import Array, Ragged, Texts
from shardmill.text.engines.normalization import normalization_tables, normalize
from shardmill.text.engines.pipeline import SPACE, TokenizerParts, precompiled_alphabet
from shardmill.text.engines.trie import ROOT, build_trie, child, has_children, prefetch_walk, value_of
from shardmill.text.table_cache import Tables

# How far below the rarest piece tokenizers scores an unknown character.
_UNKNOWN_PENALTY = 10.0
# The trie outgrows the processor's cache, so the top of each walk is requested a few characters early.
_AHEAD, _PREFETCH_DEPTH = 4, 5


def covers(pipeline: TokenizerParts) -> bool:
    model, steps = pipeline.model, pipeline.pre_tokenizers
    return (
        model["type"] == "Unigram"
        and model["unk_id"] is not None
        and not model["byte_fallback"]
        and max(score for _, score in model["vocab"]) <= 0
        and [step["type"] for step in pipeline.normalizers] in ([], ["Precompiled"])
        and [step["type"] for step in steps] == ["WhitespaceSplit", "Metaspace"]
        and steps[1]["prepend_scheme"] == "always"
        and steps[1]["split"]
    )


def build_tables(pipeline: TokenizerParts) -> Tables:
    vocab, unk_id = pipeline.model["vocab"], pipeline.model["unk_id"]
    # tokenizers fuses a literal unknown piece with its unknown neighbours, so treat it as an added token.
    special = filter(None, [*pipeline.added_patterns, vocab[unk_id][0]])
    scores = np.array([score for _, score in vocab], np.float64)
    scores[unk_id] = scores.min() - _UNKNOWN_PENALTY
    return normalization_tables(precompiled_alphabet(pipeline.precompiled_rules), special) | {
        "pieces": build_trie({piece: index for index, (piece, _) in enumerate(vocab)}),
        "scores": scores,
        "settings": np.array([unk_id, ord(pipeline.pre_tokenizers[1]["replacement"])]),
    }


def encode(tables: Tables, words: Texts) -> tuple[Ragged, Array]:
    unk_id, marker = tables["settings"].tolist()
    normalized, unsure = normalize(tables, words)
    chars, offsets, first_parts = _split(normalized.values, normalized.offsets, tables["flags"], marker)
    ids, id_offsets = _viterbi(chars, offsets, tables["pieces"], tables["scores"], unk_id)
    return Ragged(ids, id_offsets[first_parts]), unsure


@kernel
def _split(chars: Array, offsets: Array, flags: Array, marker: int) -> tuple[Array, Array, Array]:
    """The parts that the pre-tokenizer makes, and the index of each word's first part.

    Invariant, as after WhitespaceSplit and Metaspace: a part starts with the marker, and holds no other
    marker and no whitespace.
    """
    out, part_offsets = np.empty(2 * len(chars), np.int32), np.empty(len(chars) + 1, np.int64)
    first_parts = np.zeros(len(offsets), np.int64)
    size = parts = 0
    for word in range(len(offsets) - 1):
        inside = False
        for position in range(offsets[word], offsets[word + 1]):
            char = chars[position]
            if flags[char] & SPACE:
                inside = False
                continue
            if char == marker or not inside:
                part_offsets[parts], out[size] = size, marker
                parts, size, inside = parts + 1, size + 1, True
            if char != marker:
                out[size] = char
                size += 1
        first_parts[word + 1] = parts
    part_offsets[parts] = size
    return out[:size], part_offsets[: parts + 1], first_parts


@kernel
def _viterbi(chars: Array, offsets: Array, pieces: Array, scores: Array, unk_id: int) -> tuple[Array, Array]:
    """The best-scoring segmentation of each part.

    Invariant: on reaching a position, `best` there is the top score of any segmentation up to it. As in
    tokenizers, sums are float64 from the left, the earliest start wins a tie, a character without a piece
    of its own may be unknown, and a run of unknowns is one id. So even ties fall the same way.
    """
    longest = 0
    for part in range(len(offsets) - 1):
        longest = max(longest, offsets[part + 1] - offsets[part])
    best = np.empty(longest + 1, np.float64)
    last_start, last_id = np.empty(longest + 1, np.int32), np.empty(longest + 1, np.int32)
    ids, id_offsets = np.empty(len(chars), np.int32), np.zeros(len(offsets), np.int64)
    count = 0
    for part in range(len(offsets) - 1):
        origin, length = offsets[part], offsets[part + 1] - offsets[part]
        best[0] = 0.0
        for end in range(1, length + 1):
            best[end], last_start[end], last_id[end] = -np.inf, end - 1, unk_id
        for start in range(length):
            if origin + start + _AHEAD + _PREFETCH_DEPTH <= len(chars):
                prefetch_walk(pieces, chars, origin + start + _AHEAD, _PREFETCH_DEPTH)
            slot, so_far = ROOT, best[start]
            for end in range(start + 1, length + 1):
                slot, node = child(pieces, slot, chars[origin + end - 1])
                piece = value_of(node)
                if piece < 0 and end == start + 1:
                    piece = unk_id
                if piece >= 0 and so_far + scores[piece] > best[end]:
                    best[end], last_start[end], last_id[end] = so_far + scores[piece], start, piece
                if not has_children(node):
                    break

        first, end = count, length
        while end > 0:
            if not (last_id[end] == unk_id and count > first and ids[count - 1] == unk_id):
                ids[count] = last_id[end]
                count += 1
            end = last_start[end]
        for step in range((count - first) // 2):
            ids[first + step], ids[count - 1 - step] = ids[count - 1 - step], ids[first + step]
        id_offsets[part + 1] = count
    return ids[:count], id_offsets
