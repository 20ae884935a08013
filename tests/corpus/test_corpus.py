import json
import os
import random
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import AutoTokenizer

from flows.corpus import corpus
from flows.tlm import tlm
from helpers.support import (
    GPT2,
    ROOT,
    TOOLS,
    XLMR,
    computed,
    data_files,
    fairseq,
    items_of,
    sentences,
    summary_of,
    write_lines,
)
from shardmill.errors import InputError
from shardmill.formats.indexed import IndexedFile
from shardmill.text.frozen import freeze

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROBERTA = "FacebookAI/roberta-base"
TEXTS = ["Café au lait.", "Two\nlines,\ttabbed  and spaced ", " 水车 2024 it's 😀"]
reference = cache(AutoTokenizer.from_pretrained)


def disagreements(summary):
    return [warning for warning in summary["warnings"] if "disagree" in warning]


def write_documents(path, texts):
    return write_lines(path, [json.dumps({"text": text}) for text in texts])


def run(folder, texts, tokenizer="bytes", **options):
    source = write_documents(folder / "in.jsonl", texts)
    return corpus(input=source, output=folder / "out", tokenizer=tokenizer, runner="inline", **options)


def utf8(texts, end=""):
    return [list(f"{text}{end}".encode()) for text in texts]


@pytest.fixture(scope="module")
def documents(shared_data):
    """News in four scripts, with the spacing and special tokens that a crawl brings."""
    rng = random.Random(0)
    paths = [shared_data / f"ntrex/{language}.txt" for language in ("eng", "deu", "arb", "zho-CN")]
    lines = [line for path in paths for line in path.read_text().splitlines()]
    breaks = [" ", " ", "\n", "\n\n", "  ", "\r\n\t", " <|endoftext|>", "</s> ", "<|im_end|>\n"]
    return ["".join(line + rng.choice(breaks) for line in rng.sample(lines, rng.randint(1, 8))) for _ in range(300)]


@pytest.mark.parametrize(
    ("name", "engine", "dtype"),
    [(GPT2, "gigatoken", "uint16"), (SMOLLM2, "byte_bpe kernel", "uint16"), (XLMR, "unigram kernel", "int32")],
)
def test_ids_are_those_of_transformers(tmp_path, documents, name, engine, dtype):
    summary = run(tmp_path, documents, name, special_tokens="parse", append_eod=False)
    assert items_of(tmp_path / "out/corpus") == reference(name)(documents)["input_ids"]
    assert IndexedFile(tmp_path / "out/corpus").dtype == dtype
    assert (summary["details"]["engine"], disagreements(summary)) == (engine, [])


def test_a_bare_file_gives_the_ids_of_tokenizers_without_its_truncation(tmp_path, documents):
    tokenizer = Tokenizer.from_file(freeze(ROBERTA).url)
    expected = [encoding.ids for encoding in tokenizer.encode_batch(documents)]
    tokenizer.enable_truncation(8)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    summary = run(tmp_path, documents, tmp_path / "tokenizer.json", special_tokens="parse", append_eod=False)
    assert items_of(tmp_path / "out/corpus") == expected
    assert (summary["details"]["engine"], disagreements(summary)) == ("gigatoken", [])


def test_bytes_are_the_utf8(tmp_path, documents):
    run(tmp_path, documents)
    assert items_of(tmp_path / "out/corpus") == utf8(documents, end="\0")


def test_tlm_takes_the_tuned_path_with_roberta(tmp_path, shared_data):
    paths = [shared_data / f"ntrex/{language}.txt" for language in ("eng", "deu")]
    options = {"model_name": ROBERTA, "directions": "forward", "max_pos": 512, "shuffle": False, "runner": "inline"}
    summary = tlm(input_src=paths[0], input_trg=paths[1], output=tmp_path, **options)
    sides = [[line.strip() for line in path.read_text().splitlines()] for path in paths]
    sources, targets = (reference(ROBERTA)(side)["input_ids"] for side in sides)
    assert items_of(tmp_path / "train.0") == [a + b[1:] for a, b in zip(sources, targets, strict=True)]
    assert (summary["details"]["engine"], disagreements(summary)) == ("gigatoken", [])


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize("append_eod", [True, False])
@pytest.mark.parametrize(("eod_token", "eod"), [("", 2), ("<pad>", 1)])
def test_special_tokens_and_eod_are_independent(tmp_path, special, append_eod, eod_token, eod):
    summary = run(tmp_path, TEXTS, ROBERTA, add_special_tokens=special, append_eod=append_eod, eod_token=eod_token)
    plain = reference(ROBERTA)(TEXTS, add_special_tokens=special)["input_ids"]
    assert items_of(tmp_path / "out/corpus") == [ids + [eod] * (append_eod and ids[-1] != eod) for ids in plain]
    assert any("--eod_token" in text for text in summary["warnings"]) == (bool(eod_token) and not append_eod)


def test_an_end_of_document_token_must_exist(tmp_path):
    Tokenizer(WordLevel({"?": 0, "a": 1}, "?")).save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(InputError, match=r"no end-of-document token.*--eod_token"):
        run(tmp_path, TEXTS, tmp_path / "tokenizer.json")
    with pytest.raises(InputError, match="'<eod>' is not in the vocabulary"):
        run(tmp_path, TEXTS, GPT2, append_eod=True, eod_token="<eod>")


def test_each_format_replaces_the_one_before(tmp_path):
    expected, out = reference(ROBERTA)(TEXTS)["input_ids"], tmp_path / "out"
    run(tmp_path, TEXTS, ROBERTA)
    assert set(data_files(out)) == {"corpus.bin", "corpus.idx"}
    assert (IndexedFile(out / "corpus").flavour, items_of(out / "corpus")) == ("megatron", expected)

    assert "tokenize" not in computed(run(tmp_path, TEXTS, ROBERTA, format="fairseq"))
    assert set(data_files(out)) == {"train.bin", "train.idx", "dict.txt"}
    assert (IndexedFile(out / "train").flavour, items_of(out / "train")) == ("fairseq", expected)

    run(tmp_path, TEXTS, ROBERTA, format="jsonl")
    assert data_files(out) == {"corpus.jsonl": "".join(json.dumps({"tokens": ids}) + "\n" for ids in expected).encode()}
    assert list(token_lines(str(out / "corpus.jsonl"))) == expected


def test_fairseq_gets_no_dictionary_that_would_shift_the_ids(tmp_path):
    [warning] = run(tmp_path, TEXTS, GPT2, format="fairseq")["warnings"]
    assert "No dict.txt" in warning
    assert set(data_files(tmp_path / "out")) == {"train.bin", "train.idx"}


def test_nanogpt_needs_no_dictionary_so_none_is_missed(tmp_path):
    assert (
        run(tmp_path, [f"{n} {text}" for n, text in enumerate(sentences(900, 0))], GPT2, format="nanogpt")["warnings"]
        == []
    )


def test_conversations_given_as_documents_point_to_chat_key(tmp_path):
    record = {"id": 1, "turns": [{"role": "user", "content": "Hello"}]}
    path = write_lines(tmp_path / "chats.jsonl", [json.dumps(record)])
    for text_key in ("text", "turns"):
        with pytest.raises(InputError, match=r"line 1: .* `turns` holds a conversation, so pass --chat_key turns"):
            corpus(input=str(path), text_key=text_key, tokenizer="bytes", output=str(tmp_path / "out"), runner="inline")


@pytest.mark.parametrize("format", ["megatron", "jsonl"])
def test_the_bytes_do_not_depend_on_shard_size_or_engine(tmp_path, format):
    outputs = []
    for number, options in enumerate([{}, {"shard_size": "9KB"}, {"shard_size": "100KB"}, {"engine": "reference"}]):
        run(tmp_path / str(number), sentences(1500, 1), GPT2, format=format, valid_fraction=0.1, **options)
        outputs.append(data_files(tmp_path / f"{number}/out"))
    assert outputs[0]
    assert outputs == outputs[:1] * 4


def test_the_command_on_the_example_writes_what_an_inline_run_does(tmp_path):
    job = ["--config", "examples/corpus/job.yaml", "--shard_size", "1KB", "--no-add_special_tokens"]
    summary = summary_of("corpus", *job, "--output", tmp_path / "command", "--workers", 2, cwd=ROOT)
    assert summary["stages"]["tokenize"]["computed"] > 1
    source = ROOT / "examples/corpus/documents.jsonl"
    corpus(input=source, output=tmp_path / "inline", tokenizer=GPT2, append_eod=True, runner="inline")
    assert data_files(tmp_path / "command") == data_files(tmp_path / "inline")
    assert len(items_of(tmp_path / "command/corpus")) == len(source.read_text().splitlines())


def test_no_document_changes_side_as_the_corpus_grows(tmp_path):
    def split(texts):
        run(tmp_path, texts, valid_fraction=0.2, append_eod=False, shard_size="8KB")
        train, valid = ([bytes(ids).decode() for ids in items_of(tmp_path / "out" / n)] for n in ("corpus", "valid"))
        assert train == [text for text in texts if text not in valid]
        assert valid == [text for text in texts if text in valid]
        return set(valid)

    texts = [f"document {number}" for number in range(2000)]
    before = split(texts[:500])
    after = split(random.Random(0).sample(texts, len(texts)))
    assert before == after & set(texts[:500])
    assert 340 < len(after) < 460


def test_a_side_without_documents_is_reported(tmp_path):
    [warning] = run(tmp_path, TEXTS, valid_fraction=1e-9, append_eod=True)["warnings"]
    assert "No document was assigned to the valid set" in warning
    assert set(data_files(tmp_path / "out")) == {"corpus.bin", "corpus.idx"}
    with pytest.raises(InputError, match="no document to train on"):
        run(tmp_path, TEXTS, valid_fraction=0.999999)


class TestStripedHyenaDefects:
    def test_a_record_without_text_does_not_end_the_corpus_in_silence(self, tmp_path):
        source = write_lines(tmp_path / "in.jsonl", ['{"text": "a"}', '{"title": "b"}', '{"text": "c"}'])
        options = {"input": source, "output": tmp_path / "out", "tokenizer": "bytes", "runner": "inline"}
        with pytest.raises(InputError, match="line 2: `text` is missing"):
            corpus(**options)
        corpus(**options, on_error="skip")
        assert items_of(tmp_path / "out/corpus") == utf8("ac", end="\0")

    def test_an_existing_output_is_not_taken_as_done(self, tmp_path):
        output = write_lines(tmp_path / "out/corpus.jsonl", [])
        with pytest.raises(InputError, match=r"corpus\.jsonl"):
            run(tmp_path, TEXTS, format="jsonl")
        for texts in (TEXTS, TEXTS, TEXTS[:1]):
            output.write_bytes(b"")
            run(tmp_path, texts, format="jsonl", overwrite=True)
            assert list(token_lines(str(output))) == utf8(texts)

    @pytest.mark.parametrize(("name", "size", "eod"), [(GPT2, 50257, 50256), (SMOLLM2, 49152, 0), ("bytes", 512, 0)])
    def test_the_vocabulary_size_and_eod_are_the_tokenizers(self, tmp_path, name, size, eod):
        assert run(tmp_path, TEXTS, name)["details"]["tokenizer"]["vocabulary"] == size
        assert [ids[-1] for ids in items_of(tmp_path / "out/corpus")] == [eod] * len(TEXTS)


MEGATRON_READER = """
import json, sys
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
data = IndexedDataset(sys.argv[1])
builder = IndexedDatasetBuilder(sys.argv[2] + ".bin", data.index.dtype)
for ids in data[:]:
    builder.add_document(ids, [len(ids)])
builder.finalize(sys.argv[2] + ".idx")
print(json.dumps([[ids.tolist() for ids in data[:]], data.document_indices.tolist()]))
"""


@pytest.mark.outside
@pytest.mark.parametrize("name", [GPT2, XLMR])
def test_megatron_reads_the_output_and_would_write_the_same(tmp_path, name):
    texts = sentences(100, 3)
    run(tmp_path, texts, name, shard_size="2KB")
    done = subprocess.run(
        [sys.executable, "-c", MEGATRON_READER, tmp_path / "out/corpus", tmp_path / "theirs"],
        env=os.environ | {"PYTHONPATH": str(TOOLS / "megatron")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    items, boundaries = json.loads(done.stdout.splitlines()[-1])
    assert items == [ids + [50256] * (name == GPT2) for ids in reference(name)(texts)["input_ids"]]
    assert boundaries == list(range(101))
    for suffix in ("bin", "idx"):
        assert (tmp_path / f"out/corpus.{suffix}").read_bytes() == (tmp_path / f"theirs.{suffix}").read_bytes()


FAIRSEQ_READER = """
import json, sys
from fairseq.data import Dictionary, data_utils
words = Dictionary.load(sys.argv[1] + "/dict.txt")
data = data_utils.load_indexed_dataset(sys.argv[1] + "/train", words)
print(json.dumps([[words[index] for index in data[item].tolist()] for item in range(len(data))]))
"""


@pytest.mark.outside
def test_fairseq_reads_the_output_and_its_dictionary(tmp_path):
    run(tmp_path, TEXTS, ROBERTA, format="fairseq")
    tokens = json.loads(fairseq("python", "-c", FAIRSEQ_READER, tmp_path / "out").splitlines()[-1])
    assert tokens == [reference(ROBERTA).tokenize(text, add_special_tokens=True) for text in TEXTS]


def token_lines(path):
    return [json.loads(line)["tokens"] for line in Path(path).read_text().splitlines()]
