"""Tokenizers in the files that their makers ship. A file's content says which kind it is."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from shardmill.errors import InputError
from shardmill.text.sentencepiece_model import SentencePieceModel
from shardmill.text.tiktoken_ranks import PATTERNS, from_ranks, size_warnings

_BERT_ROLES = {"cls": "[CLS]", "sep": "[SEP]", "unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]"}
_GPT2_ROLES = {"bos": "<|endoftext|>", "eos": "<|endoftext|>"}
_ROBERTA_ROLES = {"bos": "<s>", "eos": "</s>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"}


@dataclass(frozen=True)
class Loaded:
    tokenizer: Tokenizer | SentencePieceModel
    # The token for each role that this kind of file settles, such as "eos".
    roles: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    split_special_tokens: bool = False


def load_file(content: bytes, detail: str = "", merges: bytes | None = None) -> Loaded:
    """`detail` is what follows `#` in the tokenizer's name. `merges` is the file that goes with a vocab.json."""
    if not content:
        raise InputError("the file is empty. Download it again, or give another file.")
    kind, load = _kind_of(content, detail, merges)
    try:
        return load()
    except InputError:
        raise
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"not {kind} ({first_line(error)}). Download it again, or give another file.") from None


def first_line(error: Exception) -> str:
    line = str(error).strip().partition("\n")[0].rstrip(" .:")
    return line if len(line) <= 200 else f"{line[:200].rpartition(' ')[0]} …"


def _kind_of(content: bytes, detail: str, merges: bytes | None) -> tuple[str, Callable[[], Loaded]]:
    if re.match(rb"[A-Za-z0-9+/=]+ \d+\r?\n", content):
        return "a tiktoken rank file", lambda: _tiktoken(content, detail)
    # A model begins with its first piece: field 1, holding a message that itself begins with field 1.
    if re.match(rb"\n.\n", content, re.DOTALL):
        return "a SentencePiece model", lambda: _sentencepiece(content, detail)
    text = content.decode(json.detect_encoding(content), errors="replace")
    if re.search(r"^\[UNK\]\r?$", text, re.MULTILINE):
        return "a vocab.txt of BERT", lambda: _wordpiece(text, detail)
    if re.match(r'\s*\{\s*"(\\.|[^"\\])*"\s*:\s*\d', text):
        return "a vocab.json with its merges", lambda: _byte_level_bpe(text, detail, merges)
    return "a tokenizer.json, or another kind of tokenizer file", lambda: _tokenizer_json(content, detail)


def _tokenizer_json(content: bytes, detail: str) -> Loaded:
    _check_detail(detail, [""], "A tokenizer.json takes no # suffix.")
    return Loaded(Tokenizer.from_str(content.decode(json.detect_encoding(content))))


def _tiktoken(content: bytes, detail: str) -> Loaded:
    choices = ", ".join(f"#{name}" for name in PATTERNS)
    _check_detail(
        detail,
        list(PATTERNS),
        f"tiktoken ranks do not say how to split a text. Append one of these to the path: {choices}.",
    )
    pattern = PATTERNS[detail]
    tokenizer = from_ranks(content, pattern)
    warnings = size_warnings(tokenizer.get_vocab_size(with_added_tokens=False), detail)
    return Loaded(tokenizer, {"eos": pattern.eos, "bos": pattern.bos}, warnings, pattern.split_special_tokens)


def _sentencepiece(content: bytes, detail: str) -> Loaded:
    _check_detail(detail, [""], "A SentencePiece model takes no # suffix.")
    model = SentencePieceModel(content)
    if not model.has_settings():
        raise InputError("it is truncated: the settings after its pieces are missing. Download it again.")
    ids = {role: getattr(model.processor, f"{role}_id")() for role in ("bos", "eos", "unk", "pad")}
    return Loaded(model, {role: model.processor.id_to_piece(index) for role, index in ids.items() if index >= 0})


def _wordpiece(text: str, detail: str) -> Loaded:
    _check_detail(detail, ["", "cased", "uncased"], "A vocab.txt takes #cased or #uncased.")
    tokens = re.split(r"\r?\n", text.rstrip("\r\n"))
    vocabulary = {token: index for index, token in enumerate(tokens)}
    has_capitals = any(re.fullmatch("[A-Z][a-z]*", token) for token in tokens)
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=detail == "uncased" if detail else not has_capitals)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens([token for token in _BERT_ROLES.values() if token in vocabulary])
    if {"[CLS]", "[SEP]"} <= vocabulary.keys():
        tokenizer.post_processor = processors.BertProcessing(
            ("[SEP]", vocabulary["[SEP]"]), ("[CLS]", vocabulary["[CLS]"])
        )
    return Loaded(tokenizer, _BERT_ROLES)


def _byte_level_bpe(text: str, detail: str, merges: bytes | None) -> Loaded:
    try:
        vocabulary = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"not a tokenizer.json or a vocab.json: {error}. Check that the download is complete."
        ) from None
    if merges is None and detail:
        raise InputError("the merges file after # does not exist, in the working folder or beside the vocabulary.")
    if merges is None:
        raise InputError("a vocab.json needs its merges.txt. Put that beside it, or give VOCAB#MERGES.")
    if missing := len(set(pre_tokenizers.ByteLevel.alphabet()) - vocabulary.keys()):
        raise InputError(f"{missing} bytes have no token, so it is not byte-level BPE. Give a tokenizer.json.")
    if any(token.endswith("</w>") for token in vocabulary):
        raise InputError("it marks the ends of words, as CLIP's does. Give its folder or its tokenizer.json.")
    lines = [
        line for line in re.split(r"\r?\n", merges.decode("utf-8-sig")) if line and not line.startswith("#version")
    ]
    pairs = [(left, right) for left, _, right in (line.partition(" ") for line in lines)]
    tokenizer = Tokenizer(models.BPE(vocabulary, pairs))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    roles = _ROBERTA_ROLES if set(_ROBERTA_ROLES.values()) <= vocabulary.keys() else _GPT2_ROLES
    tokenizer.add_special_tokens([token for token in dict.fromkeys(roles.values()) if token in vocabulary])
    return Loaded(tokenizer, roles, _missing_merge_warnings(vocabulary, pairs))


def _missing_merge_warnings(vocabulary: dict[str, int], pairs: list[tuple[str, str]]) -> list[str]:
    """Special tokens come from no merge either, so only tokens that two others spell are counted."""
    unmade = vocabulary.keys() - {left + right for left, right in pairs}
    lost = sum(
        any(token[:cut] in vocabulary and token[cut:] in vocabulary for cut in range(1, len(token))) for token in unmade
    )
    if not lost:
        return []
    return [
        f"{lost:,} of the tokenizer's {len(vocabulary):,} tokens are not produced by any merge, so they never occur. "
        "Check that the merges file is complete and belongs to this vocabulary."
    ]


def _check_detail(detail: str, allowed: list[str], advice: str) -> None:
    if detail not in allowed:
        raise InputError(f"#{detail} is unknown. {advice}" if detail else advice)
