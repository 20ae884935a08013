import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import shardmill
from flows.corpus import corpus
from helpers.makers import PYTHIA, makers_file
from helpers.support import BERT, GPT2, XLMR, command, items_of, sentences, snapshot, write_lines
from shardmill.cli.megatron import jobs_of
from shardmill.errors import InputError
from shardmill.formats.indexed import IndexedFile

NEEDED = "--input a.jsonl --output-prefix data/web"
GPT = f"{NEEDED} --tokenizer-type GPT2BPETokenizer --vocab-file v.json --merge-file m.txt"
BYTES = "--tokenizer-type CharLevelTokenizer"
AWKWARD = ["", " ", "a\n\n  b\t", "<|endoftext|> </s>", "", "😀\u2028é"]
AWKWARD += [[], [""], ["", ""], ["One.", "", " ", "Two. ", ""], "a [SEP] <s>b<unk> <|endoftext|> c\0", "水 It'S"]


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
        ("--jsonl text --num-docs 7", "--jsonl-keys text"),
        ("--dataset-impl mmap", "--jsonl-keys text"),
        ("--no-pad-vocab-size --chat-template x --use-gigatoken --trust-remote-code --tokenizer-hf-no-use-fast", ""),
    ],
)
def test_command_lines_that_mean_the_same(spelt, meant):
    assert jobs_of(f"{GPT} {spelt}".split()) == jobs_of(f"{GPT} {meant}".split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{GPT} --split-sent", "--split-sentences would change the output"),
        (f"{GPT} --jsonl-keys title", "GPT-NeoX reads the field `text`"),
        (f"{NEEDED} --tokenizer-type BertWordPieceCase --vocab-file v --legacy-tokenizer", "--legacy-tokenizer with"),
        (f"{NEEDED} --tokenizer-type HuggingFaceTokenizer --tokenizer-model m --trust", "Remote code never runs"),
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
    with pytest.raises(InputError, match=message):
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


def test_prefixes_and_keys_share_a_folder(tmp_path, call):
    write_documents(tmp_path / "a.jsonl", ["first one"])
    write_documents(tmp_path / "b.jsonl", ["second one"])
    run(f"--input a.jsonl --output-prefix data/a {BYTES} --json-keys text title")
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
    assert call("clean", "data/a_title_document").startswith("Freed")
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


def documents_of(prefix):
    """The items of each document, by the boundaries at the end of the index."""
    count = IndexedFile(prefix).document_count + 1
    edges, items = np.frombuffer(Path(f"{prefix}.idx").read_bytes()[-8 * count :], "<i8"), items_of(prefix)
    return [items[start:stop] for start, stop in pairwise(edges)]


def flags_of(kind):
    """A tokenizer type, with the flags that name its files."""
    if kind == "GPT2BPETokenizer":
        vocab, merges = (hf_hub_download(GPT2, name) for name in ("vocab.json", "merges.txt"))
        return f"{kind} --vocab-file {vocab} --merge-file {merges}"
    if kind.startswith("Bert"):
        model = BERT.replace("cased", "uncased") if "Lower" in kind else BERT
        return f"{kind} --vocab-file {hf_hub_download(model, 'vocab.txt')}"
    if kind == "HFTokenizer":
        return f"{kind} --vocab-file {hf_hub_download(PYTHIA, 'tokenizer.json')}"
    if kind == "SPMTokenizer":
        return f"{kind} --vocab-file {makers_file('mistral')}"
    if kind in ("SentencePieceTokenizer", "GPTSentencePieceTokenizer", "Llama2Tokenizer"):
        return f"{kind} --tokenizer-model {makers_file('mistral')}"
    return kind


def run_case(case, inputs="a.jsonl"):
    kind, *more = case.split()
    line = f"--input {inputs} --tokenizer-type {flags_of(kind)} {' '.join(more)}"
    run(f"{line} --output-prefix data/web")
    return line


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("GPT2BPETokenizer", [[[64], [65, 50256]], [], [], [[64, 50256]]]),
        ("GPT2BPETokenizer --dataset-impl mmap", [[[64, 628, 198, 198, 65, 50256]], [[64, 50256]]]),
        ("CharLevelTokenizer", [[list(b"a\n\n\n\nb\0")], [list(b"a\0")]]),
        ("SPMTokenizer", [[[264, 13, 13, 13, 13, 28726, 0]], [[264, 0]]]),
        ("Llama2Tokenizer", [[[264], [287, 2]], [], [], [[264, 2]]]),
        ("Llama2Tokenizer --legacy-tokenizer", [[[1, 264], [1], [1, 287, 2]], [[1, 2]], [], [[1, 264, 2]]]),
        (
            "BertWordPieceCase",
            [[[101, 170, 102], [101, 102], [101, 171, 102, 102]], [[101, 102, 102]], [], [[101, 170, 102, 102]]],
        ),
        (
            f"HuggingFaceTokenizer --tokenizer-model {BERT} --tokenizer-hf-no-include-special-tokens",
            [[[170], [171, 102]], [], [], [[170, 102]]],
        ),
    ],
)
def test_lists_and_empty_texts_are_written_as_each_script_writes_them(tmp_path, case, expected):
    write_documents(tmp_path / "a.jsonl", [["a", "", "b"], "", [], "a"])
    run_case(f"{case} --append-eod")
    assert documents_of("data/web_text_document") == expected
    shardmill.verify("data/web_text_document")
    last = sum(map(len, expected)) - 1
    assert shardmill.inspect("data/web_text_document", item=last)["source"][0].endswith("line 4")


@pytest.mark.parametrize(("flag", "ids"), [("", [50256]), ("--legacy-tokenizer", [27, 91, 437, 1659, 5239, 91, 29])])
def test_only_the_legacy_tokenizer_takes_a_special_token_for_text(tmp_path, flag, ids):
    write_documents(tmp_path / "a.jsonl", ["<|endoftext|>"])
    run_case(f"GPT2BPETokenizer {flag}")
    assert items_of("data/web_text_document") == [ids]


@pytest.mark.parametrize(
    ("case", "name", "message"),
    [
        ("BertWordPieceCase", "a.jsonl", "a.jsonl, line 2: the text spells <extra_id_7>"),
        ("HFGPT2Tokenizer", "a.jsonl", r"a.jsonl, line 3: the text spells <\|padding\|>"),
        ("CharLevelTokenizer", "a.txt", "a.txt: GPT-NeoX reads a file as JSONL only if"),
    ],
)
def test_input_that_a_script_would_read_in_another_way_is_refused(tmp_path, case, name, message):
    write_documents(tmp_path / name, ["<extra_id_100>", "<extra_id_7>", "<|padding|>"])
    with pytest.raises(InputError, match=message):
        run_case(case, name)


def test_a_vocabulary_that_megatron_would_ignore_is_used_and_reported(tmp_path):
    write_documents(tmp_path / "a.jsonl", ["b a"])
    write_lines(tmp_path / "vocab.txt", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "b"])
    (summary,) = run(f"{NEEDED} --tokenizer-type BertWordPieceLowerCase --vocab-file vocab.txt")
    assert items_of("data/web_text_document") == [[2, 5, 4, 3]]
    assert "ignores --vocab-file" in str(summary["warnings"])
    for kind in ("GPT2BPETokenizer", "BertWordPieceLowerCase", "BertWordPieceCase"):
        (summary,) = run(f"{NEEDED} --tokenizer-type {flags_of(kind)}")
        assert "ignores --vocab-file" not in str(summary["warnings"])


def assert_same_files(script, line):
    """`script` is a path within a checkout, which may hold the packages that it needs."""
    root, path = script
    done = subprocess.run(
        [sys.executable, Path(root, path), *line.split(), "--workers", "2", "--output-prefix", "theirs"],
        env=os.environ | {"PYTHONPATH": root},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    for kind in ("bin", "idx"):
        assert Path(f"data/web_text_document.{kind}").read_bytes() == Path(f"theirs_text_document.{kind}").read_bytes()


@pytest.mark.outside
@pytest.mark.skipif("SHARDMILL_MEGATRON" not in os.environ, reason="set SHARDMILL_MEGATRON to a Megatron-LM checkout")
@pytest.mark.parametrize(
    "case",
    [
        "GPT2BPETokenizer --append-eod",
        f"HuggingFaceTokenizer --tokenizer-model {XLMR} --append-eod",
        f"HuggingFaceTokenizer --tokenizer-model {BERT} --append-eod --tokenizer-hf-no-include-special-tokens",
        "SentencePieceTokenizer",
        "GPTSentencePieceTokenizer --append-eod --partitions 2 --keep-sequential-samples",
        "Llama2Tokenizer --append-eod",
        "BertWordPieceLowerCase --tokenizer-hf-no-use-fast",
        "BertWordPieceCase --append-eod",
    ],
)
def test_the_files_are_those_of_megatrons_script(tmp_path, case):
    write_documents(tmp_path / "a.jsonl", [*AWKWARD, *sentences(100, 0), ""])
    assert_same_files((os.environ["SHARDMILL_MEGATRON"], "tools/preprocess_data.py"), run_case(case))


@pytest.mark.outside
@pytest.mark.skipif("SHARDMILL_NEOX" not in os.environ, reason="set SHARDMILL_NEOX to a GPT-NeoX checkout")
@pytest.mark.parametrize(
    "case",
    [
        "GPT2BPETokenizer --append-eod",
        "HFTokenizer --append-eod",
        "HFGPT2Tokenizer --append-eod",
        "SPMTokenizer --append-eod",
        "CharLevelTokenizer",
    ],
)
def test_the_files_are_those_of_gpt_neoxs_script(tmp_path, case):
    write_documents(tmp_path / "a.jsonl", [*AWKWARD, *sentences(100, 0), ""])
    write_documents(tmp_path / "b.jsonl", [*sentences(50, 1), *AWKWARD])
    line = run_case(case, "b.jsonl,a.jsonl,b.jsonl")
    assert_same_files((os.environ["SHARDMILL_NEOX"], "tools/datasets/preprocess_data.py"), line)


@pytest.mark.outside
def test_the_command_runs_each_key_on_the_pool(tmp_path):
    write_documents(tmp_path / "a.jsonl", ["first one"])
    done = command("megatron", *f"{NEEDED} {BYTES} --json-keys text title --workers 2 --json".split())
    assert done.returncode == 0, done.stderr
    assert [json.loads(line)["output"] for line in done.stdout.splitlines()] == ["data/web_text_", "data/web_title_"]
    assert items_of("data/web_title_document") == [list(b"first")]
