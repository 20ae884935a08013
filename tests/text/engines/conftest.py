import itertools
import random

import pytest

from shardmill.text.engines import encode_ids
from shardmill.text.frozen import freeze

FRAGMENTS = [
    *["the", "Van", "İstanbul", "ΟΔΟΣ", "straße", "don't", "x", "k", "0", "0000", "12", "...", "---", "##", "a#"],
    *[" "] * 25,
    *"\t\n\r\v\0\x01\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u2028\u3000\ufeff\ufffd▁",
    *"\u0301\u0323\u0308\u0344\u0345\u064e\u0654\u093c\u0e33\u302e\u3099\uff9e\u200b\u200c\u200d\ufe0f",
    *"\u0600\u06dd\u0d4e\U000110bd\U0001d165\U0001d16d\U0001f3fd\U000e0041\U00020000\U0010ffff",
    *"eéÅª¨´½ǆﬁ™…，Ａｶ中文한\u1112\u1161\u11abاकำ😀🇩🇪𒀀\ufdfa\ufa6c",
    *["\r\n", "<s>", "</s>", "<mask>", "<unk>", "＜unk＞", "<", "s>", "[MASK]", "[UNK]", "[mask]", "<|endoftext|>"],
]


@pytest.fixture(scope="session")
def awkward_texts():
    """Seeded strings of what normalizers, graphemes and added tokens make hard."""
    generator = random.Random(7)
    return ["".join(generator.choices(FRAGMENTS, k=generator.randrange(12))) for _ in range(8000)]


@pytest.fixture(scope="session")
def regex_texts():
    """Seeded strings of what ByteLevel's regex and Digits tell apart."""
    fragments = [
        *["'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'S", "'r", "'l", "'", "''", "’s", "e", "l", "it", "We"],
        *["1", "2024", "3.14", "٣", "½", "Ⅷ", "é", "中", "😀", ".", "--", "_", "\x04", "\x1c"],
        *[" ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", "\xa0", "\x85", "\u3000", "\u2028"],
    ]
    generator = random.Random(11)
    return ["".join(generator.choices(fragments, k=generator.randrange(14))) for _ in range(8000)]


@pytest.fixture
def freeze_built(tmp_path, monkeypatch):
    """Freezes a `Tokenizer` into a cache of the test's own."""
    monkeypatch.setenv("SHARDMILL_USER_CACHE", str(tmp_path / "cache"))
    numbers = itertools.count()

    def save_and_freeze(tokenizer, parses_special=True):
        path = str(tmp_path / f"{next(numbers)}.json")
        tokenizer.save(path)
        return freeze(path, parses_special=parses_special)

    return save_and_freeze


def encode(tokenizer, texts, engine):
    encoded = encode_ids(tokenizer, texts, engine)
    return encoded.ids, encoded.warnings
