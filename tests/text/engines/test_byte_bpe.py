"""The byte-level BPE kernel on small tokenizers built to expose it. Published ones are in test_exactness.py."""

import itertools
import random

import pytest
from tokenizers import Tokenizer, models, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence

from shardmill.ragged import Texts
from shardmill.text.engines import byte_bpe
from shardmill.text.engines.tuned import tuned_engine
from shardmill.text.frozen import freeze

PLAIN = ByteLevel(add_prefix_space=False)
SPLITTERS = {
    "plain": PLAIN,
    "prefix-space": ByteLevel(add_prefix_space=True),
    "digits": Sequence([Digits(individual_digits=True), PLAIN]),
    "numbers": Sequence([Digits(individual_digits=False), PLAIN]),
}


def byte_level(model, splitter=PLAIN):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = splitter
    return tokenizer


def assert_exact(frozen, strings, kind="byte_bpe"):
    engine = tuned_engine(frozen)
    assert engine.kind == kind
    encodings = Tokenizer.from_file(frozen.name).encode_batch_fast(strings, add_special_tokens=False)
    assert engine.encode(Texts.from_strings(strings)).tolist() == [encoding.ids for encoding in encodings]


@pytest.mark.parametrize("splitter", SPLITTERS)
def test_pieces_end_where_the_regex_ends_them(splitter, regex_texts, awkward_texts, freeze_built):
    """Merges learnt without the regex cross its boundaries, so a misplaced one changes the ids."""
    tokenizer = byte_level(models.BPE(), ByteLevel(add_prefix_space=False, use_regex=False))
    trainer = trainers.BpeTrainer(vocab_size=3000, special_tokens=["<s>", "<é1>"], show_progress=False)
    tokenizer.train_from_iterator(regex_texts, trainer)
    tokenizer.pre_tokenizer = SPLITTERS[splitter]
    assert_exact(freeze_built(tokenizer), [*regex_texts, *awkward_texts[:2000], "a<é1>b"])


def test_every_character_is_in_its_class():
    """Between a letter, a digit and a mark, each class is cut differently. Ids would seldom show that."""
    codes = [*range(0xD800), *range(0xE000, 0x20000), *range(0x20000, 0x40000, 16)]
    words = ["".join(f"a{chr(code)}1{chr(code)}!" for code in codes[at : at + 64]) for at in range(0, len(codes), 64)]
    tables = tuned_engine(freeze("openai-community/gpt2"))._tables
    found, _, unsure = byte_bpe.split(tables, Texts.from_strings(words))
    assert found.lengths.tolist() == [len(piece) for word in words for piece, _ in PLAIN.pre_tokenize_str(word)]
    assert not unsure.any()


def test_merges_in_any_order_with_tokens_that_they_never_reach(freeze_built):
    generator = random.Random(5)
    tokens = ["".join(letters) for size in range(1, 5) for letters in itertools.product("abc", repeat=size)]
    pairs = generator.sample([(token[:cut], token[cut:]) for token in tokens for cut in range(1, len(token))], 200)
    model = models.BPE({token: 3 * index for index, token in enumerate(tokens)}, pairs)
    # The vocabulary has no "x", so BPE drops it and merges across the gap.
    words = ["".join(generator.choices("aabbcx", k=size)) for size in range(300) for _ in range(3)]
    assert_exact(freeze_built(byte_level(model)), [*tokens, *words])


@pytest.mark.parametrize("option", [{"unk_token": "ab"}, {"ignore_merges": True}, {"end_of_word_suffix": "b"}])
def test_other_kinds_of_bpe_are_left_to_tokenizers(option, freeze_built):
    frozen = freeze_built(byte_level(models.BPE({"a": 0, "b": 1, "ab": 2}, [], **option)))
    assert_exact(frozen, ["ab", "a", "axb"], kind="cache")


def test_a_genome_is_merged_with_a_heap(monkeypatch):
    frozen, genome = freeze("openai-community/gpt2"), "".join(random.Random(2).choices("ACGT", k=1 << 20))
    engine, texts = tuned_engine(frozen), Texts.from_strings([genome])
    assert engine.encode(texts).tolist() == [frozen.load().encode_batch_fast([genome])[0].ids]

    # Run as Python, the outer loop shows which way a long piece goes.
    sizes = []
    monkeypatch.setattr(byte_bpe, "_merge", byte_bpe._merge.py_func)
    monkeypatch.setattr(byte_bpe, "_whole_key", lambda *_: (0, -1, -1))
    monkeypatch.setattr(byte_bpe, "prefetch", lambda *_: None)
    monkeypatch.setattr(byte_bpe, "_merge_long", lambda ids, *_: sizes.append(len(ids)) or 1)
    engine.encode(Texts.from_strings([genome[:500]]))
    assert sizes == [500]
