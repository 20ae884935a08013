"""tiktoken's rank files. They hold neither the splitting pattern nor the special tokens, so the user names those."""

import base64
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenizers import Tokenizer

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


def from_ranks(content: bytes, pattern: Pattern) -> "Tokenizer":
    from tokenizers import AddedToken, normalizers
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
