"""Tokenizers in the files that their makers ship. A file's content says which kind it is."""

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from shardmill.errors import InputError
from shardmill.text.sentencepiece_model import SentencePieceModel

_BERT_ROLES = {"cls": "[CLS]", "sep": "[SEP]", "unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]"}
_GPT2_ROLES = {"bos": "<|endoftext|>", "eos": "<|endoftext|>"}
_ROBERTA_ROLES = {"bos": "<s>", "eos": "</s>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"}

# tiktoken's rank files hold neither the splitting pattern nor the special tokens, so the user names those.
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
_QWEN = _LLAMA3.replace("{1,3}", "")
_O200K = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
_LLAMA3_NAMES = [
    *["begin_of_text", "end_of_text", "reserved_special_token_0", "reserved_special_token_1", "finetune_right_pad_id"],
    *["step_id", "start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag", "image"],
    *(f"reserved_special_token_{number}" for number in range(2, 246)),
]
_QWEN_NAMES = ["endoftext", "im_start", "im_end", *(f"extra_{number}" for number in range(205))]


@dataclass(frozen=True)
class LoadedTokenizer:
    tokenizer: Tokenizer | SentencePieceModel
    # The token for each role that this kind of file settles, such as "eos".
    roles: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    split_special_tokens: bool = False


def load_file(content: bytes, detail: str, merges: bytes | None) -> LoadedTokenizer:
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


def _kind_of(content: bytes, detail: str, merges: bytes | None) -> tuple[str, Callable[[], LoadedTokenizer]]:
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


def _tokenizer_json(content: bytes, detail: str) -> LoadedTokenizer:
    _check_detail(detail, [""], "A tokenizer.json takes no # suffix.")
    return LoadedTokenizer(Tokenizer.from_str(content.decode(json.detect_encoding(content))))


def _tiktoken(content: bytes, detail: str) -> LoadedTokenizer:
    choices = ", ".join(f"#{name}" for name in PATTERNS)
    _check_detail(
        detail,
        list(PATTERNS),
        f"tiktoken ranks do not say how to split a text. Append one of these to the path: {choices}.",
    )
    pattern = PATTERNS[detail]
    tokenizer = from_ranks(content, pattern)
    warnings = size_warnings(tokenizer.get_vocab_size(with_added_tokens=False), detail)
    return LoadedTokenizer(tokenizer, {"eos": pattern.eos, "bos": pattern.bos}, warnings, pattern.split_special_tokens)


def _sentencepiece(content: bytes, detail: str) -> LoadedTokenizer:
    _check_detail(detail, [""], "A SentencePiece model takes no # suffix.")
    model = SentencePieceModel(content)
    # sentencepiece loads a file that ends before the settings, and uses its defaults.
    if not model.proto().HasField("normalizer_spec"):
        raise InputError("it is truncated: the settings after its pieces are missing. Download it again.")
    ids = {role: getattr(model.processor, f"{role}_id")() for role in ("bos", "eos", "unk", "pad")}
    return LoadedTokenizer(
        model, {role: model.processor.id_to_piece(index) for role, index in ids.items() if index >= 0}
    )


def _wordpiece(text: str, detail: str) -> LoadedTokenizer:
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
    return LoadedTokenizer(tokenizer, _BERT_ROLES)


def _byte_level_bpe(text: str, detail: str, merges: bytes | None) -> LoadedTokenizer:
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
    return LoadedTokenizer(tokenizer, roles, _missing_merge_warnings(vocabulary, pairs))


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


@dataclass(frozen=True)
class Pattern:
    regex: str
    # How many ranks the maker's own file has.
    ranks: int
    # The name inside each special token's <| |>, by how far its id lies past the file's last rank.
    specials: dict[int, str]
    eos: str = "<|endoftext|>"
    bos: str = ""
    normalizes_to_nfc: bool = False
    # Whether the maker's code reads a special token that a text spells as ordinary text.
    split_special_tokens: bool = False


PATTERNS = {
    "llama3": Pattern(
        _LLAMA3,
        128_000,
        dict(enumerate(_LLAMA3_NAMES)),
        eos="<|end_of_text|>",
        bos="<|begin_of_text|>",
        split_special_tokens=True,
    ),
    "qwen": Pattern(_QWEN, 151_643, dict(enumerate(_QWEN_NAMES)), normalizes_to_nfc=True),
    "gpt2": Pattern(_GPT2, 50_256, {0: "endoftext"}),
    "cl100k": Pattern(
        _LLAMA3, 100_256, {1: "endoftext", 2: "fim_prefix", 3: "fim_middle", 4: "fim_suffix", 20: "endofprompt"}
    ),
    "o200k": Pattern(_O200K, 199_998, {1: "endoftext", 20: "endofprompt"}),
}


def size_warnings(ranks: int, name: str) -> list[str]:
    """Another size is allowed, because people train ranks of their own with a known pattern."""
    if ranks == PATTERNS[name].ranks:
        return []
    fitting = [other for other, pattern in PATTERNS.items() if pattern.ranks == ranks]
    advice = (
        f"Its size matches #{fitting[0]}."
        if fitting
        else "Check that the file is complete and that the name after # is right."
    )
    return [
        f"The tokenizer's file has {ranks:,} ranks, but #{name} has {PATTERNS[name].ranks:,}, "
        f"so special tokens such as end-of-document get different ids than in the original tokenizer. {advice}"
    ]


def from_ranks(content: bytes, pattern: Pattern) -> Tokenizer:
    from transformers.convert_slow_tokenizer import TikTokenConverter

    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, filter(None, content.splitlines()))}
    if sorted(ranks.values()) != list(range(len(ranks))):
        raise ValueError("its ranks do not count up from 0")
    converter = TikTokenConverter(pattern=pattern.regex)
    # Its own reader needs the tiktoken package, which caches a file by its path and so misses an edit.
    converter.load_tiktoken_bpe = lambda _: ranks  # type: ignore[method-assign, assignment]
    tokenizer: Tokenizer = converter.converted()
    # tokenizers numbers added tokens in a row, so the gaps between them need names too.
    names = [pattern.specials.get(place, f"unused_{place}") for place in range(max(pattern.specials) + 1)]
    tokenizer.add_special_tokens([AddedToken(f"<|{name}|>", normalized=False, special=True) for name in names])
    if pattern.normalizes_to_nfc:
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer
