import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

import shardmill
from flows.corpus import corpus
from helpers.makers import PYTHIA, makers_file
from helpers.support import BERT, GPT2, TOOLS, XLMR, command, items_of, sentences, snapshot, write_lines
from shardmill.cli.megatron_flags import jobs_of
from shardmill.errors import InputError
from shardmill.formats.indexed import IndexedFile
from shardmill.options.declare import OptionError

NEEDED = "--input a.jsonl --output-prefix data/web"
GPT = f"{NEEDED} --tokenizer-type GPT2BPETokenizer --vocab-file v.json --merge-file m.txt"
BYTES = "--tokenizer-type CharLevelTokenizer"
AWKWARD = ["", " ", "a\n\n  b\t", "<|endoftext|> </s>", "", "😀\u2028é"]


def run(line):
    return [corpus(**job) for job in jobs_of([*line.split(), "--runner", "inline", "--shard_size", "2kB"])]


def write_documents(path, texts):
    return write_lines(path, [json.dumps({"text": text, "title": text[:5]}) for text in texts])


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("spelt", "meant"),
    [
        ("--json-key a b", "--json-keys a b"),
        ("--append_eod --merge_file=a_b", "--append-eod --merge-file a_b"),
        ("--json a b", "--json-keys a b"),
        ("--app --merge=x", "--append-eod --merge-file x"),
        ("--log-interval 5 --lang german --keep-newlines --chunk-size 25 --dataset-impl mmap", ""),
        ("--partitions 4 --keep-sequential-samples", ""),
        ("--jsonl a --num-docs 7", "--jsonl-keys a"),
    ],
)
def test_command_lines_that_mean_the_same(spelt, meant):
    assert jobs_of(f"{GPT} {spelt}".split()) == jobs_of(f"{GPT} {meant}".split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{GPT} --split-sent", "--split-sentences would change the output"),
        (f"{GPT} --ftfy", "--ftfy would change"),
        (f"{GPT} --partitions 2", "--partitions would change"),
        (f"{GPT} --dataset-impl lazy", "--dataset-impl lazy would change"),
        (f"{GPT} --special-tokens a b", "--special-tokens would change"),
        (f"{GPT} --tokenizer x", "Ambiguous option"),
        (f"{GPT} --shuffle", "Unrecognized arguments: --shuffle"),
        (f"{GPT} --input a,", "empty path"),
        (f"{NEEDED} --tokenizer-type NullTokenizer", "--tokenizer-type NullTokenizer would change"),
        (f"{NEEDED} --tokenizer-type HFTokeniser", "Did you mean HFTokenizer"),
        (f"{NEEDED} --tokenizer-type GPT2BPETokenizer --vocab-file v", "needs --merge-file"),
        (BYTES, "required: --input, --output-prefix"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(line, message):
    with pytest.raises(OptionError, match=message):
        jobs_of(line.split())


@pytest.mark.parametrize("tokenizer", [BYTES, f"--tokenizer-type HuggingFaceTokenizer --tokenizer-model {GPT2}"])
def test_the_advice_to_skip_a_broken_record_can_be_followed(tmp_path, tokenizer):
    write_lines(tmp_path / "a.jsonl", ['{"text": "one"}', '{"text": ', '{"text": "two"}'])
    line = f"{NEEDED} {tokenizer}"
    with pytest.raises(InputError, match=r"line 2: .*--on_error skip"):
        run(line)
    (summary,) = run(f"{line} --on_error skip")
    assert summary["counts"]["dropped"] == {"malformed": 1}
    assert len(items_of("data/web_text_document")) == 2


def test_prefixes_and_keys_share_a_folder(tmp_path):
    write_documents(tmp_path / "a.jsonl", ["first one"])
    write_documents(tmp_path / "b.jsonl", ["second one"])
    run(f"--input a.jsonl --output-prefix data/a {BYTES} --jsonl-keys text title")
    before = snapshot("data")
    run(f"--input b.jsonl,a.jsonl --output-prefix data/a_text {BYTES} --append-eod")
    assert snapshot("data").items() >= before.items()
    assert items_of("data/a_title_document") == [list(b"first")]
    assert items_of("data/a_text_text_document") == [list(b"second one\0"), list(b"first one\0")]

    for path in ("data/a_text_", "data/a_text_document", "data/a_text_document.bin"):
        assert shardmill.verify(path).output == str(tmp_path / "data/a_text_")
        item = shardmill.inspect(path, item=0)
        assert (item["text"], Path(item["source"][0]).name) == ("first one", "a.jsonl, line 1")
    with pytest.raises(InputError, match=r"have prefixes.*a_text_, .*a_text_text_, .*a_title_"):
        shardmill.verify("data")
    assert command("clean", "data/a_title_document").returncode == 0
    assert [len(list(Path(f"data/a_{key}_.shardmill").glob("cache/tokenize/*"))) > 0 for key in ("text", "title")] == [
        True,
        False,
    ]


def test_only_the_changed_prefix_loses_the_trainers_indexes(tmp_path):
    write_documents(tmp_path / "a.jsonl", ["old"])
    indexes = {}
    for prefix in "ab":
        run(f"--input a.jsonl --output-prefix {prefix} {BYTES}")
        indexes[prefix] = [
            write_lines(tmp_path / f"{prefix}_text_document_train_indexmap_9ns_8sl_1s_doc_idx.npy", []),
            write_lines(tmp_path / f"index-cache/{prefix * 32}.dsc", [f"Data prefix {prefix}_text_document"]),
        ]
    write_documents(tmp_path / "a.jsonl", ["newer"])
    run(f"--input a.jsonl --output-prefix a {BYTES}")
    assert [path.exists() for path in indexes["a"] + indexes["b"]] == [False, False, True, True]


def test_an_empty_document_keeps_its_place(tmp_path):
    write_documents(tmp_path / "a.jsonl", ["", "ab", "", "", "c"])
    summary = corpus(
        input="a.jsonl", output="out", tokenizer="bytes", keep_empty=True, shard_size="30B", runner="inline"
    )
    assert summary["counts"] == {"read": 5, "kept": 2, "dropped": {"empty": 3}}
    assert (items_of("out/corpus"), IndexedFile("out/corpus").document_count) == ([list(b"ab\0"), list(b"c\0")], 5)
    assert shardmill.inspect("out", item=1)["source"][0].endswith("line 5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_empty": True, "dedup": True}, "cannot go with --dedup"),
        ({"keep_empty": True, "format": "jsonl"}, "needs --format megatron"),
        ({"prefix": "a_", "format": "fairseq"}, "expects fixed file names"),
        ({"name": "valid"}, "names the validation set"),
    ],
)
def test_options_that_cannot_go_together(options, message):
    with pytest.raises(InputError, match=message):
        corpus(input="a.jsonl", output="out", tokenizer="bytes", runner="inline", **options)


# megatron-core's builder and tokenizers, driven as each tool drives them. GPT-NeoX passes over an empty text.
THEIRS = """
import json, sys
from megatron.core.datasets.indexed_dataset import DType, IndexedDatasetBuilder
from megatron.core.tokenizers import MegatronTokenizer
from tokenizers import Tokenizer

for stem, (library, path, specials, append_eod, inputs) in json.loads(sys.argv[1]).items():
    if library == "neox":
        tokenizer = Tokenizer.from_file(path)
        size, eod = tokenizer.get_vocab_size(), tokenizer.token_to_id("<|endoftext|>")
        encode = lambda text: tokenizer.encode(text).ids
    else:
        settings = {"use_fast": True, "include_special_tokens": specials} if library == "huggingface" else {}
        tokenizer = MegatronTokenizer.from_pretrained(path, {"library": library}, **settings)
        size, eod, encode = tokenizer.vocab_size, tokenizer.eod, tokenizer.tokenize
    builder = IndexedDatasetBuilder(f"{stem}.bin", DType.optimal_dtype(size))
    for text in (json.loads(line)["text"] for name in inputs.split(",") for line in open(name)):
        if text or library != "neox":
            ids = encode(text)
            ids += [eod] * bool(ids and append_eod)
            builder.add_document(ids, [len(ids)] if ids else [])
    builder.finalize(f"{stem}.idx")
"""


@pytest.mark.outside
def test_the_files_are_those_of_megatron_cores_builder(tmp_path):
    write_documents(tmp_path / "a.jsonl", [*AWKWARD, *sentences(100, 0), ""])
    write_documents(tmp_path / "b.jsonl", [*sentences(50, 1), *AWKWARD])
    vocab, merges, pieces = (
        hf_hub_download(GPT2, "vocab.json"),
        hf_hub_download(GPT2, "merges.txt"),
        makers_file("mistral"),
    )
    neox, hub = hf_hub_download(PYTHIA, "tokenizer.json"), f"HuggingFaceTokenizer --tokenizer-model {XLMR}"
    cases = {
        "gpt": (
            f"GPT2BPETokenizer --vocab-file {vocab} --merge-file {merges}",
            "huggingface",
            GPT2,
            True,
            True,
            "a.jsonl",
        ),
        "wide": (hub, "huggingface", XLMR, True, True, "a.jsonl"),
        "bare": (f"{hub} --tokenizer-hf-no-include-special-tokens", "huggingface", XLMR, False, False, "a.jsonl"),
        "bert": (
            f"BertWordPieceCase --vocab-file {hf_hub_download(BERT, 'vocab.txt')}",
            "huggingface",
            BERT,
            False,
            True,
            "a.jsonl",
        ),
        "pieces": (
            f"GPTSentencePieceTokenizer --tokenizer-model {pieces}",
            "sentencepiece",
            str(pieces),
            False,
            True,
            "a.jsonl",
        ),
        "neox": (f"HFTokenizer --vocab-file {neox}", "neox", neox, True, True, "b.jsonl,a.jsonl"),
    }
    for name, (tokenizer, *_, append_eod, inputs) in cases.items():
        run(f"--input {inputs} --output-prefix ours/{name} --tokenizer-type {tokenizer}{' --append-eod' * append_eod}")
    done = subprocess.run(
        [sys.executable, "-c", THEIRS, json.dumps({name: case[1:] for name, case in cases.items()})],
        env=os.environ | {"PYTHONPATH": str(TOOLS / "megatron")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    pairs = [(f"{name}.{kind}", f"ours/{name}_text_document.{kind}") for name in cases for kind in ("bin", "idx")]
    assert [ours for theirs, ours in pairs if Path(ours).read_bytes() != Path(theirs).read_bytes()] == []
    assert [IndexedFile(f"ours/{name}_text_document").dtype for name in ("gpt", "wide")] == ["uint16", "int32"]


@pytest.mark.outside
def test_the_command_runs_each_key_on_the_pool(tmp_path):
    write_documents(tmp_path / "a.jsonl", ["first one"])
    done = command("megatron", *f"{NEEDED} {BYTES} --jsonl-keys text title --workers 2 --json".split())
    assert done.returncode == 0, done.stderr
    assert [json.loads(line)["output"] for line in done.stdout.splitlines()] == ["data/web_text_", "data/web_title_"]
    assert items_of("data/web_title_document") == [list(b"first")]
