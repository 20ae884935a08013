"""How the preprocess_data.py of Megatron-LM or GPT-NeoX reads a record, and which token ends it."""

import re
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import orjson

from shardmill.errors import InputError
from shardmill.options.corpus import CorpusOptions
from shardmill.ragged import Array, Texts, offsets_of
from shardmill.readers.text.base import SKIP, BrokenRecord, Faults, TextBatch, TextShard, field_at, parsed_lines
from shardmill.readers.text.jsonl import Jsonl
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.workspace import Workspace
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.naming import identify

NEOX_EOD = "<|endoftext|>"
# The size and the last token but one of the original GPT-2, uncased BERT and cased BERT.
_ORIGINALS = ((50_257, "Ġgazed"), (30_522, "##\uff1f"), (28_996, "##\uff0f"))


@dataclass(frozen=True)
class Sentences(TextBatch):
    """Documents whose sentences are tokenized one by one. Number `i` has those from `edges[i]` up to `edges[i + 1]`."""

    sentences: Texts = field(kw_only=True)
    edges: Array = field(kw_only=True)


@dataclass(frozen=True)
class ScriptReader(Jsonl):
    is_neox: bool
    # A pattern for the tokens that the script adds to the vocabulary, and ours therefore lacks.
    added_tokens: str

    quotes_lines = False

    def read(self, shard: Shard, faults: Faults) -> Sentences:
        records = dict(parsed_lines(shard, faults, self._sentences))
        sentences = Texts.from_bytes(list(chain(*records.values())))
        edges = offsets_of([len(each) for each in records.values()])
        bounds = offsets_of(sentences.lengths)[edges]
        whole = Texts(sentences.data, bounds[:-1], bounds[1:])
        return Sentences((whole,), np.array(list(records), np.int64), sentences=sentences, edges=edges)

    def _sentences(self, line: bytes) -> list[bytes] | None:
        try:
            texts = [orjson.loads(line)[self.keys.names[0]].encode()]
        except (ValueError, LookupError, TypeError, AttributeError):
            # This raises unless the field is a valid string, or a list of them.
            if self.texts(line) is None:
                return None
            holder, name = field_at(self.record(line), self.keys.names[0]) or ({}, "")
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


def as_the_script_reads(
    space: Workspace[CorpusOptions], tokenizer: FrozenTokenizer, shards: list[TextShard]
) -> list[TextShard]:
    added, is_neox = _added_tokens(space, tokenizer), space.options.legacy == "neox"
    for name in (piece.source.name for shard in shards for piece in shard.inputs[0].pieces):
        if is_neox and not name.endswith((".jsonl", ".jsonl.zst")):
            raise InputError(
                f"{name}: GPT-NeoX reads a file as JSONL only if its name ends in .jsonl or .jsonl.zst. "
                "Unpack or rename it, or use `shardmill corpus`."
            )
    return [
        shard._replace(reader=ScriptReader(shard.reader.keys, is_neox, added)) if type(shard.reader) is Jsonl else shard
        for shard in shards
    ]


def _added_tokens(space: Workspace[CorpusOptions], tokenizer: FrozenTokenizer) -> str:
    options = space.options
    if options.legacy == "megatron":
        is_vocab_file = "#" in options.tokenizer and tokenizer.parses_special
        if is_vocab_file and (tokenizer.vocab_size, tokenizer.tokens()[-2]) not in _ORIGINALS:
            space.warnings.append(
                "The ids are those of your vocabulary. Megatron-LM 0.15 to 0.19 ignores --vocab-file and loads the "
                "original GPT-2 or BERT, so it writes other ids. Train with HuggingFaceTokenizer and your tokenizer."
            )
        # BertWordPieceCase gains <extra_id_0> to <extra_id_99>.
        return "<extra_id_[1-9]?[0-9]>" if options.tokenizer.endswith("#cased") else ""
    # HFGPT2Tokenizer, the only type that transformers loads, gains a padding token.
    pads = not tokenizer.is_bytes and identify(options.tokenizer).pretrained
    return re.escape("<|padding|>") if pads and tokenizer.token_id("<|padding|>") is None else ""


def script_eod(options: CorpusOptions, tokenizer: FrozenTokenizer, warnings: list[str]) -> int | None:
    if options.legacy != "neox" or not tokenizer.is_sentencepiece or options.eod_token:
        return tokenizer.sep_id if tokenizer.eos_id is None else tokenizer.eos_id
    if (found := tokenizer.token_id(NEOX_EOD)) is not None:
        return found
    warnings.append(f"{tokenizer.name} has no {NEOX_EOD}, so documents end with its unknown token, as in GPT-NeoX.")
    return tokenizer.unk_id
