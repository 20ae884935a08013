"""How the preprocess_data.py of Megatron-LM or GPT-NeoX reads a record, and which token ends it."""

import re
from dataclasses import dataclass

import orjson

from shardmill.errors import InputError
from shardmill.options.corpus import CorpusOptions
from shardmill.storage.inputs.broken import SKIP, BrokenRecord
from shardmill.storage.inputs.json_fields import field_at, json_record, json_texts
from shardmill.storage.inputs.keys import Keys
from shardmill.storage.inputs.shards import Shard
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.naming import identify

NEOX_EOD = "<|endoftext|>"
# The size and the last token but one of the original GPT-2, uncased BERT and cased BERT.
_ORIGINALS = ((50_257, "Ġgazed"), (30_522, "##\uff1f"), (28_996, "##\uff0f"))


@dataclass(frozen=True)
class Script:
    is_neox: bool
    # A pattern for the tokens that the script adds to the vocabulary, and ours therefore lacks.
    added_tokens: str = ""

    def sentences(self, keys: Keys, line: bytes) -> list[bytes] | None:
        """The texts of a record that are tokenized one by one. None for a blank line."""
        try:
            texts = [orjson.loads(line)[keys.names[0]].encode()]
        except (ValueError, LookupError, TypeError, AttributeError):
            # This raises unless the field is a valid string, or a list of them.
            if json_texts(keys, line) is None:
                return None
            holder, name = field_at(json_record(line), keys.names[0]) or ({}, "")
            texts = [text.encode() for text in (holder[name] if isinstance(holder[name], list) else [holder[name]])]
        if self.added_tokens and (found := re.search(self.added_tokens.encode(), b" ".join(texts))):
            raise BrokenRecord(
                "added_token",
                f"the text spells {found[0].decode()}, which the script adds to the vocabulary and shardmill does not. "
                f"Save the tokenizer with that token in a folder, and load it from there. {SKIP}",
            )
        if self.is_neox:
            return [joined] if (joined := b"\n\n".join(texts)) else []
        return texts


def script_of(options: CorpusOptions, tokenizer: FrozenTokenizer, shards: list[Shard], warnings: list[str]) -> Script:
    if options.legacy == "megatron":
        is_vocab_file = "#" in options.tokenizer and tokenizer.parses_special
        if is_vocab_file and (tokenizer.vocab_size, tokenizer.tokens()[-2]) not in _ORIGINALS:
            warnings.append(
                "The ids are those of your vocabulary. Megatron-LM 0.15 to 0.19 ignores --vocab-file and loads the "
                "original GPT-2 or BERT, so it writes other ids. Train with HuggingFaceTokenizer and your tokenizer."
            )
        # BertWordPieceCase gains <extra_id_0> to <extra_id_99>.
        return Script(False, "<extra_id_[1-9]?[0-9]>" if options.tokenizer.endswith("#cased") else "")
    for name in (piece.source.name for shard in shards for piece in shard.pieces):
        if not name.endswith((".jsonl", ".jsonl.zst")):
            raise InputError(
                f"{name}: GPT-NeoX reads a file as JSONL only if its name ends in .jsonl or .jsonl.zst. "
                "Unpack or rename it, or use `shardmill corpus`."
            )
    # HFGPT2Tokenizer, the only type that transformers loads, gains a padding token.
    pads = not tokenizer.is_bytes and identify(options.tokenizer).pretrained
    return Script(True, re.escape("<|padding|>") if pads and tokenizer.token_id("<|padding|>") is None else "")


def script_eod(options: CorpusOptions, tokenizer: FrozenTokenizer, warnings: list[str]) -> int | None:
    if options.legacy != "neox" or not tokenizer.is_sentencepiece or options.eod_token:
        return tokenizer.sep_id if tokenizer.eos_id is None else tokenizer.eos_id
    if (found := tokenizer.token_id(NEOX_EOD)) is not None:
        return found
    warnings.append(f"{tokenizer.name} has no {NEOX_EOD}, so documents end with its unknown token, as in GPT-NeoX.")
    return tokenizer.unk_id
