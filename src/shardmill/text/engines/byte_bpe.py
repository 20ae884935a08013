"""The kernel for GPT-2-style tokenizers: no normalizer, ByteLevel with its regex, perhaps after Digits, then BPE."""

from shardmill.ragged import Array, Ragged, Texts
from shardmill.text.engines.merges import merge, merge_tables
from shardmill.text.engines.pieces import split, splitting_tables
from shardmill.text.engines.pipeline import TokenizerParts
from shardmill.text.tables import Tables


def covers(pipeline: TokenizerParts) -> bool:
    model, steps = pipeline.model, pipeline.pre_tokenizers
    types = [step["type"] for step in steps]
    if model["type"] != "BPE" or pipeline.normalizers or types not in (["ByteLevel"], ["Digits", "ByteLevel"]):
        return False
    vocab = model["vocab"]
    # BPE drops a byte that it has no token for, unless it has something to put in its place.
    substitutes = (model["unk_token"] or model["byte_fallback"]) and not vocab.keys() >= set(_byte_characters())
    return not (
        substitutes
        or any(model[option] for option in ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"))
        or (len(steps) > 1 and steps[-1]["add_prefix_space"])
        or len(set(vocab.values())) < len(vocab)
    )


def build_tables(pipeline: TokenizerParts) -> Tables:
    return merge_tables(pipeline.model, _byte_characters()) | splitting_tables(pipeline)


def encode(tables: Tables, words: Texts) -> tuple[Ragged, Array]:
    pieces, pieces_before, unsure = split(tables, words)
    ids = merge(tables, pieces)
    return Ragged(ids.values, ids.offsets[pieces_before]), unsure


def _byte_characters() -> str:
    """How ByteLevel spells each byte: as itself if that is visible, and else in turn from U+0100."""
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return "".join(chr(0x100 + hidden.index(byte) if byte in hidden else byte) for byte in range(256))
