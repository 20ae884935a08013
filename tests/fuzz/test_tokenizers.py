"""The word cache and the model kernels against tokenizers. The engine runs unchecked, so no fallback hides a fault."""

import json
import random
from functools import cache

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

from helpers.random_text import random_strings, scattered
from helpers.rounds import rounds
from helpers.support import BERT, GPT2, XLMR
from shardmill.ragged import Ragged
from shardmill.text.engines.reference import encode_little
from shardmill.text.engines.tuned import tuned_engine
from shardmill.text.engines.word_cache import WordCache, batches_of_words
from shardmill.text.frozen import freeze

PUBLISHED = [XLMR, BERT, "google-bert/bert-base-uncased", GPT2]


def small_cache(rng):
    return WordCache(1 << rng.randint(0, 12), rng.choice([4, 200, 5000, 1 << 20]))


def assert_exact(rng, engine, oracle, strings):
    expected = [encoding.ids for encoding in oracle.encode_batch_fast(strings, add_special_tokens=False)]
    texts, engine.cache = scattered(rng, strings), small_cache(rng)
    for ids in engine.encode(texts), engine.encode(texts), encode_little(engine.tokenizer, texts):
        rows = zip(strings, ids.tolist(), expected, strict=True)
        assert [(ascii(string), got, right) for string, got, right in rows if got != right][:3] == []


@rounds(20)
def test_a_cache_of_any_size_gives_what_the_model_gives(seed):
    def model(words):
        return Ragged.from_rows([word.encode() * (len(word) % 3) for word in words.strings()])

    rng = random.Random(seed)
    words, strings = small_cache(rng), random_strings(rng, 60)
    for _ in range(10):
        chosen = rng.choices(strings, k=rng.choice([1, 3, 50]))
        (batch,) = batches_of_words(scattered(rng, chosen))
        assert "".join(batch.words.strings()) == "".join(chosen)
        assert words.encode(batch.words, model).tolist() == model(batch.words).tolist()


@cache
def published(name, parses_special):
    frozen = freeze(name, parses_special=parses_special)
    return tuned_engine(frozen), frozen.load()


@rounds(5)
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_tokenizers_on_any_text(name, seed):
    rng = random.Random(seed)
    assert_exact(rng, *published(name, seed % 2 == 0), random_strings(rng, 300))


def substrings(rng, front, strings):
    """Pieces of what a model would be given, in a seeded order."""
    normalized = map(front.normalizer.normalize_str, strings) if front.normalizer else strings
    parts = [part for string in normalized for part, _ in front.pre_tokenizer.pre_tokenize_str(string) if part]
    starts = ((part, rng.randrange(len(part))) for part in rng.choices(parts, k=rng.choice([10, 2000])))
    return list(dict.fromkeys(part[start : start + rng.choice([1, 1, 2, 3, 4, 14])] for part, start in starts))


def random_unigram(rng, strings):
    spec = json.loads(Tokenizer(models.BPE()).to_str())
    spec["normalizer"] = rng.choice([None, freeze("google-t5/t5-small").spec()["normalizer"]])
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.pre_tokenizer = pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(rng.choice("▁▁a"))])
    pieces = substrings(rng, tokenizer, strings)
    pieces += rng.choices(pieces, k=rng.choice([0, 5]))
    pieces.insert(unknown := rng.randrange(len(pieces)), "<unk>")
    # Few scores make many ties.
    tokenizer.model = models.Unigram([(piece, -rng.randrange(9) / 2) for piece in pieces], unknown, False)
    return tokenizer


def random_wordpiece(rng, strings):
    tokenizer, prefix = Tokenizer(models.BPE()), rng.choice(["##", "##", "", "a"])
    tokenizer.normalizer = normalizers.BertNormalizer(*(rng.random() < 0.5 for _ in range(4)))
    tokenizer.pre_tokenizer = pre.BertPreTokenizer()
    pieces = [start + piece for piece in substrings(rng, tokenizer, strings) for start in ("", prefix)]
    kept = dict.fromkeys([*(piece for piece in pieces if rng.random() < 0.9), "[UNK]"])
    tokenizer.model = models.WordPiece(
        {piece: index for index, piece in enumerate(kept)},
        continuing_subword_prefix=prefix,
        max_input_chars_per_word=rng.choice([3, 100]),
    )
    return tokenizer


def random_byte_bpe(rng, strings):
    tokenizer = Tokenizer(models.BPE())
    # Pieces that cross the regex's boundaries show where one is misplaced.
    tokenizer.pre_tokenizer = pre.ByteLevel(use_regex=False)
    pieces = substrings(rng, tokenizer, strings)
    known = {*pieces, *rng.sample(sorted(pre.ByteLevel.alphabet()), rng.choice([200, 256]))}
    cuts = [(piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece))]
    merges = [pair for pair in cuts if known.issuperset(pair)]
    merges += rng.sample(merges, len(merges) // 20)
    rng.shuffle(merges)
    tokenizer.model = models.BPE({piece: index for index, piece in enumerate(sorted(known))}, merges)
    with_digits = pre.Sequence([pre.Digits(rng.random() < 0.5), pre.ByteLevel(add_prefix_space=False)])
    tokenizer.pre_tokenizer = rng.choice([with_digits, pre.ByteLevel(add_prefix_space=rng.random() < 0.5)])
    return tokenizer


@rounds(2)
@pytest.mark.parametrize("build", [random_unigram, random_wordpiece, random_byte_bpe])
def test_random_vocabularies_and_added_tokens(build, seed, freeze_built):
    rng = random.Random(seed)
    added = rng.sample(["<mask>", "ab", "É", "12", "b.", "\n\n", "\t", "'"], rng.randrange(3))
    strings = random_strings(rng, 2000, [*added, "'s", "'ll", "1"])
    tokenizer = build(rng, strings)
    for content in added:
        flags = {flag: rng.random() < 0.4 for flag in ("single_word", "lstrip", "normalized", "special")}
        tokenizer.add_tokens([AddedToken(content, **flags)])
    frozen = freeze_built(tokenizer)
    engine = tuned_engine(frozen)
    # An added token that normalizes to a space leaves the whole tokenizer to the reference.
    assert engine or added
    if engine:
        assert f"random_{engine.kind}" == build.__name__
        assert_exact(rng, engine, Tokenizer.from_file(frozen.name), strings)
        as_text = freeze(frozen.name)
        assert_exact(rng, tuned_engine(as_text), as_text.load(), strings)
