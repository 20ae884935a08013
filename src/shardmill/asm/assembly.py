"""The assembly tokenizer: BPE over pieces, with immediates split into characters.

Each line first becomes numbers into a list of distinct words, so that later steps handle each word once.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

from shardmill.errors import InputError
from shardmill.ragged import Ragged, Texts
from shardmill.text.engines import SMALLEST_TUNED_BYTES
from shardmill.text.frozen import turn_off_dropout

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_RUN = re.compile(rb"\w+|\W+")

UNKNOWN = "@@UNK@@"
_TEXTS_PER_BATCH = 500


def number_words(texts: Texts, tuned: bool, cut: bool = False) -> tuple[Ragged, list[str]]:
    """Words are numbered as they appear. ASCII whitespace ends one, for tokenizers and fairseq alike.

    With `cut`, each plain word is first split as the assembly pre-tokenizer would, which leaves far fewer to number.
    """
    if tuned and len(texts.data) >= SMALLEST_TUNED_BYTES:
        from shardmill.asm.kernels import number_words_tuned

        return number_words_tuned(texts, cut)
    numbers: dict[bytes, int] = {}
    rows = []
    for start, stop in zip(texts.starts.tolist(), texts.stops.tolist(), strict=True):
        words = texts.data[start:stop].split()
        if cut:
            words = [piece for word in words for piece in _pieces(word)]
        rows.append([numbers.setdefault(word, len(numbers)) for word in words])
    return Ragged.from_rows(rows), [word.decode() for word in numbers]


def is_plain(word: str) -> bool:
    """Whether a word can be cut without Unicode's tables, and without breaking an @@UNK@@."""
    return word.isascii() and "@U" not in word


def expand(lines: Ragged, parts: Ragged, tuned: bool) -> Ragged:
    """Each line with every number in it replaced by that row of `parts`."""
    if tuned and lines.values.nbytes >= SMALLEST_TUNED_BYTES:
        from shardmill.asm.kernels import expand_tuned

        return expand_tuned(lines, parts)
    gathered = parts.take(lines.values)
    return Ragged(gathered.values, gathered.offsets[lines.offsets])


def _pieces(word: bytes) -> list[bytes]:
    if not is_plain(word.decode()):
        return [word]
    pieces = []
    for run in _RUN.findall(word):
        pieces += [bytes([byte]) for byte in run] if run.startswith(b"0x") or run.isdigit() else [run]
    return pieces


@cache
def _pre_tokenizer() -> Any:
    """Applies Whitespace, and then splits into characters each piece that starts with 0x or passes `str.isdigit`.

    The look-ahead lets only such a piece match its first character, and \\G carries on only after a match.
    """
    from tokenizers import Regex
    from tokenizers.pre_tokenizers import Sequence, Split, Whitespace

    # Unicode has digits in its first two planes only.
    digits = [code for code in range(0x20000) if chr(code).isdigit()]
    runs = ([code for _, code in run] for _, run in groupby(enumerate(digits), lambda pair: pair[1] - pair[0]))
    ranges = "".join(f"\\x{{{run[0]:x}}}-\\x{{{run[-1]:x}}}" for run in runs)
    return Sequence([Whitespace(), Split(Regex(rf"\A(?=0x|[{ranges}]+\z).|\G(?!\A)."), "isolated")])


def count_pieces(words: Iterable[str], counts: Iterable[int]) -> Counter[str]:
    """The words are those that `number_words` has cut."""
    pieces: Counter[str] = Counter()
    for word, count in zip(words, counts, strict=True):
        for piece, _ in [(word, None)] if is_plain(word) else _pre_tokenizer().pre_tokenize_str(word):
            pieces[piece] += count
    return pieces


def train(pieces: Mapping[str, int], vocab_size: int) -> str:
    """The tokenizer.json that training on the text would give: the trainer only ever sees these counts."""
    if sum(len(piece) * count for piece, count in pieces.items()) < SMALLEST_TUNED_BYTES:
        return train_on_lines((f"{piece} " * count for piece, count in pieces.items()), vocab_size)
    from shardmill.asm.kernels import learn

    tokens, merges = learn(pieces, [UNKNOWN], vocab_size)
    tokenizer = _tokenizer({token: number for number, token in enumerate(tokens)}, merges)
    tokenizer.add_special_tokens([UNKNOWN])
    return str(tokenizer.to_str(pretty=True))


def train_on_lines(lines: Iterable[str], vocab_size: int) -> str:
    """The plain twin of `count_pieces` and `train`."""
    from tokenizers.trainers import BpeTrainer

    tokenizer = _tokenizer({}, [])
    tokenizer.train_from_iterator(
        lines, BpeTrainer(vocab_size=vocab_size, special_tokens=[UNKNOWN], show_progress=False)
    )
    return str(tokenizer.to_str(pretty=True))


def _tokenizer(vocabulary: dict[str, int], merges: list[tuple[str, str]]) -> "Tokenizer":
    from tokenizers import Tokenizer, models

    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token=UNKNOWN))
    tokenizer.pre_tokenizer = _pre_tokenizer()
    return tokenizer


def restored(name: str, content: bytes) -> tuple[str, list[str]]:
    """A saved tokenizer, with the splitting of immediates that the original script could not save, and any warnings."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_str(content.decode(json.detect_encoding(content)))
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"--tokenizer {name} is not a tokenizer.json: {error}.") from None
    spec = json.loads(tokenizer.to_str())
    unknown = spec["model"].get("unk_token")
    if unknown is not None and unknown not in spec["model"]["vocab"]:
        raise InputError(f"--tokenizer {name}: its unknown token {unknown!r} is not in its vocabulary.")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if spec["pre_tokenizer"] in (None, {"type": "Whitespace"}):
        tokenizer.pre_tokenizer = _pre_tokenizer()
    warnings = turn_off_dropout(tokenizer)
    return str(tokenizer.to_str(pretty=True)), warnings


@lru_cache(maxsize=1)
def _load(saved: str) -> "Tokenizer":
    from tokenizers import Tokenizer

    tokenizer: Tokenizer = Tokenizer.from_str(saved)
    return tokenizer


@lru_cache(maxsize=1)
def works_piece_by_piece(saved: str) -> bool:
    """Whether a line's tokens are those of the pieces that `number_words` cuts, one after another."""
    spec = json.loads(saved)
    return (
        spec["pre_tokenizer"] == json.loads(_pre_tokenizer().__getstate__())
        and all(token["content"] == UNKNOWN and not token["single_word"] for token in spec["added_tokens"])
        and not any(token["lstrip"] or token["rstrip"] for token in spec["added_tokens"])
        and not (spec["normalizer"] or spec["post_processor"])
    )


def spell_pieces(saved: str, words: Sequence[str]) -> list[str]:
    """`spell`, for what `number_words` has cut. A plain word is one piece by then, and goes straight to the model."""
    tokenize = _load(saved).model.tokenize
    others = iter(spell(saved, [word for word in words if not is_plain(word)]))
    return [" ".join([token.value for token in tokenize(word)]) if is_plain(word) else next(others) for word in words]


def spell(saved: str, texts: Sequence[str]) -> list[str]:
    """Each text as its tokens, joined by spaces."""
    tokenizer = _load(saved)
    return [
        " ".join(encoding.tokens).replace("\n", " ")
        for first in range(0, len(texts), _TEXTS_PER_BATCH)
        for encoding in tokenizer.encode_batch(texts[first : first + _TEXTS_PER_BATCH])
    ]
