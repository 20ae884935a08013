"""gigatoken against the reference. The engine runs without the sample check, so no fallback hides a fault."""

import json
import random
import sys
import unicodedata
from functools import cache
from itertools import count
from types import SimpleNamespace

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

from helpers.makers import PYTHIA, makers_name
from helpers.random_text import random_strings, scattered
from helpers.rounds import rounds
from helpers.support import BERT, GPT2, XLMR
from shardmill.ragged import Texts
from shardmill.text.engines import gigatoken_engine as module
from shardmill.text.engines.gigatoken_engine import gigatoken_engine, holds_recent_character, load_gigatoken
from shardmill.text.engines.reference import encode_reference
from shardmill.text.frozen import freeze
from shardmill.text.tokenizer_files import PATTERNS

CODE = ["'s", "'LL", "'ſ", "123456", "    ", " " * 17, "\n    ", "\n\n", "/", "Ab", "[INST]", "<|eot_id|>", "<0x41>"]
ALPHABET = sorted(pre.ByteLevel.alphabet())


def assert_exact(rng, engine, strings):
    texts = scattered(rng, strings)
    rows = zip(strings, engine.encode(texts).tolist(), encode_reference(engine.tokenizer, texts).tolist(), strict=True)
    assert [(ascii(string), got, right) for string, got, right in rows if got != right][:3] == []


@cache
def published(name, parses_special=False):
    return gigatoken_engine(freeze(name if "/" in name else makers_name(name), parses_special=parses_special))


@rounds(5)
@pytest.mark.parametrize("name", [GPT2, PYTHIA, "FacebookAI/roberta-base", "llama3", "qwen", "mistral", "mistral-v3"])
def test_published_tokenizers_on_any_text(name, seed):
    rng = random.Random(seed)
    assert_exact(rng, published(name, seed % 2 == 0), random_strings(rng, 600, CODE))


@pytest.mark.parametrize("name", [PYTHIA, "llama3", "qwen", "mistral"])
def test_news_and_code_stay_on_gigatoken(name, shared_data):
    news = [(shared_data / f"ntrex/{language}.txt").read_text()[:20_000] for language in ("eng", "arb", "zho-CN")]
    with open(json.decoder.__file__) as code:
        assert_exact(random.Random(0), published(name), [*news, code.read(), "😀🫠"])
    assert published(name).deferred_bytes == 0


@pytest.mark.parametrize("name", [BERT, XLMR, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_other_models_are_left_to_our_kernels(name):
    assert published(name) is None


def splitter(rng):
    regex = rng.choice([pattern.regex for pattern in PATTERNS.values()])
    split = pre.Sequence([pre.Split(Regex(regex), "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    return rng.choice([split, split, pre.ByteLevel(add_prefix_space=rng.random() < 0.5)])


def random_merges(rng, parts, known):
    """Merges as training would find them: each joins two tokens that exist by then."""
    merges = []
    for part in rng.choices(parts, k=1500):
        start, cut, stop = sorted(rng.choices(range(min(len(part), 9) + 1), k=3))
        left, right = part[start:cut], part[cut:stop]
        if left in known and right in known and (left, right) not in merges:
            merges.append((left, right))
            known.setdefault(left + right, len(known))
    return merges


def random_byte_level(rng, strings):
    # Tokens that cross the regex's boundaries show where one is misplaced.
    whole = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    parts = [part for string in strings for part, _ in whole.pre_tokenize_str(string)]
    known = {token: index for index, token in enumerate(ALPHABET)}
    merges = random_merges(rng, parts, known)
    if rng.random() < 0.3:
        rng.shuffle(merges)
    tokenizer = Tokenizer(models.BPE(known, merges, ignore_merges=rng.random() < 0.5))
    tokenizer.pre_tokenizer = splitter(rng)
    tokenizer.normalizer = rng.choice([None, normalizers.NFC()])
    return tokenizer


def random_byte_fallback(rng, strings):
    parts = [string.replace(" ", "▁") for string in strings if string]
    tokens = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *rng.choices("".join(parts), k=60)]
    known = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    merges = random_merges(rng, parts, known)
    tokenizer = Tokenizer(models.BPE(known, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    if rng.random() < 0.4:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        scheme = rng.choice(["first", "always", "never"])
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=rng.random() < 0.5)
    return tokenizer


@rounds(6)
@pytest.mark.parametrize("build", [random_byte_level, random_byte_fallback])
def test_random_vocabularies_and_added_tokens(build, seed, freeze_built):
    rng = random.Random(seed)
    added = rng.sample(["<mask>", "ab", "b.", "12", "\n\n", "  ", "   ", " a", "'", "K"], rng.randrange(4))
    strings = random_strings(rng, 2000, [*added, *CODE, "\u212a"])
    tokenizer = build(rng, strings)
    for content in added:
        flags = {flag: rng.random() < 0.25 for flag in ("single_word", "lstrip", "rstrip", "normalized", "special")}
        tokenizer.add_tokens([AddedToken(content, **flags)])
    engine = gigatoken_engine(freeze_built(tokenizer, parses_special=seed % 2 == 0))
    merged = {token for merge in json.loads(tokenizer.to_str())["model"]["merges"] for token in merge}
    assert engine or added or "<0x41>" in merged
    if engine:
        assert_exact(rng, engine, strings)


@pytest.mark.outside
@pytest.mark.parametrize("pattern", ["gpt2", "qwen", "o200k"])
def test_every_character_that_the_libraries_treat_differently_is_listed(pattern, freeze_built):
    merges = [(marker, byte) for marker in "a1.'" for byte in ALPHABET]
    tokens = ALPHABET + [left + right for left, right in merges]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    split = pre.Split(Regex(PATTERNS[pattern].regex), "isolated")
    tokenizer.pre_tokenizer = pre.Sequence([split, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    context = "a{0} 1{0} .{0} a'{0}a"
    if PATTERNS[pattern].normalizes_to_nfc:
        tokenizer.normalizer, context = normalizers.NFC(), "a{0} a\u0345{0}\u0334 {1}"
    # The planes between these hold no characters but private ones.
    codes = [*range(0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE1000), sys.maxunicode]
    strings = [context.format(chr(code), unicodedata.normalize("NFD", chr(code))) for code in codes]
    library, expected = load_gigatoken(freeze_built(tokenizer)), tokenizer.encode_batch_fast(strings)
    wrong = [text for text, right in zip(strings, expected, strict=True) if library.encode(text).tolist() != right.ids]
    assert wrong
    assert holds_recent_character(Texts.from_strings(wrong)).all()


def test_the_library_is_loaded_anew_once_it_has_grown(monkeypatch):
    loads, rng, engine = [], random.Random(0), gigatoken_engine(freeze(GPT2))
    monkeypatch.setattr(module, "load_gigatoken", lambda tokenizer: loads.append(1) or load_gigatoken(tokenizer))
    growing = (SimpleNamespace(rss=step * module.MOST_GROWTH_BYTES * 0.6) for step in count())
    monkeypatch.setattr(module.psutil.Process, "memory_info", lambda _: next(growing))
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz ", k=5000)) for _ in range(600)]
    ids = engine.encode(Texts.from_strings(words))
    assert len(loads) == 2
    assert ids[599].tolist() == encode_reference(engine.tokenizer, Texts.from_strings(words[599:])).values.tolist()
