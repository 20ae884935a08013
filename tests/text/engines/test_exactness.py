"""Published tokenizers against their own loaders. The engine runs unchecked, so no fallback can hide a fault."""

import lzma
import random

import pytest
from tokenizers import Tokenizer

from shardmill.ragged import Texts
from shardmill.text.engines import tuned
from shardmill.text.engines.reference import encode_little, encode_reference
from shardmill.text.frozen import freeze

KINDS = {
    "FacebookAI/xlm-roberta-base": "unigram",
    "google-t5/t5-small": "unigram",
    "google-bert/bert-base-multilingual-cased": "wordpiece",
    "google-bert/bert-base-uncased": "wordpiece",
    "openai-community/gpt2": "byte_bpe",
    "FacebookAI/roberta-base": "byte_bpe",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "byte_bpe",
    # This one splits digits, which transformers leaves out when it loads the model by name.
    "HuggingFaceTB/SmolLM2-135M-Instruct/tokenizer.json": "byte_bpe",
}


class FromFile:
    """`Tokenizer.from_file`, called as a transformers tokenizer is."""

    def __init__(self, path):
        self.tokenizer = Tokenizer.from_file(path)

    def __call__(self, strings, add_special_tokens, **_):
        encodings = self.tokenizer.encode_batch_fast(strings, add_special_tokens=add_special_tokens)
        return {"input_ids": [encoding.ids for encoding in encodings]}

    def encode(self, string, add_special_tokens=True):
        return self([string], add_special_tokens)["input_ids"][0]


class Subject:
    def __init__(self, name):
        from huggingface_hub import hf_hub_download
        from transformers import AutoTokenizer

        self.kind = KINDS[name]
        if name.endswith(".json"):
            path = hf_hub_download(*name.rsplit("/", 1))
            self.frozen, self.oracle = freeze(path, parses_special=True), FromFile(path)
        else:
            self.frozen, self.oracle = freeze(name, parses_special=True), AutoTokenizer.from_pretrained(name)

    def assert_right(self, strings, ids):
        expected = self.oracle(strings, add_special_tokens=False, return_attention_mask=False)["input_ids"]
        assert ids.values.dtype == "int32"
        rows = zip(strings, ids.tolist(), expected, strict=True)
        assert [ascii(string[:80]) for string, got, right in rows if got != right][:5] == []

    def check(self, strings, most_deferred):
        """Ids are right, and a kernel leaves at most this share of the bytes to tokenizers."""
        engine, texts, deferred = tuned.tuned_engine(self.frozen), Texts.from_strings(strings), []

        def spy(tokenizer, words):
            deferred.append(words.lengths.sum())
            return encode_little(tokenizer, words)

        assert engine.kind == self.kind
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tuned, "encode_little", spy)
            patch.setattr(tuned, "encode_reference", spy)
            cold, warm = engine.encode(texts), engine.encode(texts)
        self.assert_right(strings, cold)
        assert warm.tolist() == cold.tolist()
        assert sum(deferred) <= most_deferred * len(texts.data)


@pytest.fixture(scope="module", params=KINDS)
def subject(request):
    return Subject(request.param)


@pytest.fixture(scope="module")
def real_lines(shared_data):
    return lzma.decompress((shared_data / "ntrex/many.trg.xz").read_bytes()).decode().split("\n")[::40]


def test_real_text(subject, real_lines):
    subject.check(real_lines, most_deferred=0.005)


def test_awkward_text(subject, awkward_texts):
    subject.check(awkward_texts, most_deferred=0.7)


def test_contractions_digits_and_whitespace(subject, regex_texts):
    # CRLF is one grapheme, which the Unigram kernel leaves to tokenizers.
    subject.check(regex_texts[:2000], most_deferred=0.4 if subject.kind == "unigram" else 0)


def test_blank_lines_do_not_send_words_to_the_reference(monkeypatch):
    tokenizer = freeze("FacebookAI/xlm-roberta-base")
    texts = Texts.from_strings(["return\n\n\ndef f():\r\n\r\n\tpass\t\n"])
    monkeypatch.delattr(tuned, "encode_little")
    assert tuned.tuned_engine(tokenizer).encode(texts).tolist() == encode_reference(tokenizer, texts).tolist()


def test_the_references_on_awkward_text(subject, awkward_texts):
    strings = [*awkward_texts[:2000], "van0000000", "van.............."]
    for encode in encode_reference, encode_little:
        subject.assert_right(strings, encode(subject.frozen, Texts.from_strings(strings)))


def test_tied_scores(subject):
    """Runs of one character segment in many ways of equal score, so the last bit of a sum decides."""
    runs = [start + char * count for start in ("", "k", "van") for char in ".0-a!" for count in range(40)]
    subject.check(runs, most_deferred=0)


def test_a_sweep_of_code_points(subject):
    """Every character of the first two planes, and a sample of the rest."""
    # test_byte_bpe.py has a sharper sweep for that kernel.
    step = 16 if subject.kind == "byte_bpe" else 1
    codes = [*range(0, 0xD800, step), *range(0xE000, 0x20000, step), *range(0x20000, 0x110000, 509)]
    words = [f"a{chr(code)}b" for code in codes]
    subject.check([" ".join(words[at : at + 64]) for at in range(0, len(words), 64)], most_deferred=0.7)


def test_long_words_and_texts(subject):
    lengths = [*range(28, 36), *range(97, 103)]
    strings = ["x" * length + " é" * length for length in lengths]
    subject.check([*strings, "中文字" * 3000, "ab" * 35000, "", "so many words " * 7000, " " * 99], most_deferred=0)


def test_words_on_either_side_of_the_switch_to_a_heap(subject):
    generator = random.Random(3)
    words = ["".join(generator.choices(letters, k=size)) for letters in ("ACGT", "ab", "=-") for size in range(80, 130)]
    subject.check(words, most_deferred=0)


def test_the_ids_round_a_sequence(subject):
    bare = subject.oracle.encode("text", add_special_tokens=False)
    assert [*subject.frozen.prefix_ids, *bare, *subject.frozen.suffix_ids] == subject.oracle.encode("text")
