"""What the shortest commands of `corpus` and `tlm` give."""

import json
import os
import pickle
import shlex
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import shardmill
from helpers.support import BERT, GPT2, XLMR, items_of, listed_lines, sentences, write_lines
from shardmill.errors import InputError

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def corpus(tmp_path):
    def run(lines, **options):
        source = write_lines(tmp_path / "in.txt", lines)
        return shardmill.run("corpus", **{"input": source, "output": "out", "runner": "inline"} | options)

    return run


@pytest.fixture
def tlm(tmp_path):
    def run(lines, **options):
        source = write_lines(tmp_path / "in.tsv", lines)
        return shardmill.run("tlm", **{"input_pairs": source, "output": "out", "runner": "inline"} | options)

    return run


def numbered(count):
    return [f"{number} {text}" for number, text in enumerate(sentences(count, 0))]


@pytest.mark.parametrize(("tokenizer", "eod"), [(GPT2, 50256), (XLMR, 2), (BERT, 102), (SMOLLM2, 0), ("file", 50256)])
@pytest.mark.parametrize("options", [{}, {"append_eod": True}, {"format": "parquet", "pack": "whole", "seq_len": 64}])
def test_joined_documents_each_end_with_one_separator(corpus, tokenizer, eod, options):
    tokenizer = hf_hub_download(GPT2, "tokenizer.json") if tokenizer == "file" else tokenizer
    items = corpus(["one cat", "two dogs"], tokenizer=tokenizer, **options)["details"]
    items = items["train" if "pack" in options else "corpus"]["items"]
    stream = [token for number in range(items) for token in shardmill.inspect("out", item=number)["ids"]]
    ends = np.flatnonzero(np.equal(stream, eod))
    assert len(ends) == 2
    assert ends[0] + 1 < ends[1] == len(stream) - 1


def test_a_document_that_ends_in_a_parsed_separator_gets_no_second(corpus):
    corpus(["one<|endoftext|>", "two"], tokenizer=GPT2, special_tokens="parse")
    assert items_of("out/corpus") == [[505, 50256], [11545, 50256]]


def test_rare_text_of_a_special_token_stays_text_and_common_text_stops_the_run(corpus, tlm):
    quoting = "It prints <|endoftext|> and stops."
    assert corpus([*numbered(99), quoting], tokenizer=GPT2, strict=True)["details"]["records_with_special_text"] == 1
    assert items_of("out/corpus")[-1].count(50256) == 1
    assert shardmill.inspect("out", item=99)["text"] == f"{quoting}<|endoftext|>"
    choice = r"1 of 99 records spell a special token.* line 99.*--special_tokens text.*--special_tokens parse"
    with pytest.raises(InputError, match=choice):
        corpus([*numbered(98), quoting], tokenizer=GPT2)

    pairs = [*(f"a {n}\tb {n}" for n in range(98)), "Fill the <mask>\tein </s> Wort"]
    with pytest.raises(InputError, match=choice):
        tlm(pairs, output="pairs")
    tlm(pairs, output="pairs", special_tokens="text")
    assert {(item.count(0), item.count(2), item.count(250_001)) for item in items_of("pairs/train.0")} == {(1, 2, 0)}


def test_every_reason_for_a_drop_has_its_list(corpus):
    lines = ['{"text": "a"}', '{"text": ""}', "{", '{"title": "b"}', '{"text": "a"}', '{"text": ""}']
    counts = corpus(lines, tokenizer="bytes", on_error="skip", dedup=True, near_dedup=True, shard_size="30B")["counts"]
    lists = {reason: listed_lines(f"out/dropped_{reason}.tsv") for reason in [*counts["dropped"], "near_duplicate"]}
    assert lists == {"empty": [2, 6], "malformed": [3], "no_text": [4], "duplicate": [5], "near_duplicate": []}


@pytest.mark.parametrize(
    "header", ["source\ttarget", "en\tde", "English\tGerman", "eng_Latn\tdeu_Latn", "src_text\ttgt_text"]
)
def test_the_header_of_a_file_of_pairs_is_not_trained_on(tlm, header):
    assert tlm([header, "Good day.\tGuten Tag."], model_name=BERT, directions="forward")["counts"]["read"] == 1
    assert shardmill.inspect("out", item=0)["source"][0].endswith("in.tsv, line 2")


def test_a_title_above_the_header_goes_with_it(tlm):
    assert tlm(["Our pairs\t", "\t", "English\tChinese", "Good day.\t你好。"], model_name=BERT)["counts"]["read"] == 1


def test_a_first_line_that_may_be_a_pair_is_the_users_choice(tlm):
    lines = ["source\tQuelle", "river\tFluss"]
    with pytest.raises(InputError, match=r"in.tsv, line 1 .*--columns source Quelle.*--columns 1 2"):
        tlm(lines, model_name=BERT)
    assert tlm(lines, model_name=BERT, columns=["1", "2"])["counts"]["read"] == 2
    assert tlm(lines[::-1], model_name=BERT)["counts"]["read"] == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_pos": 512}, "sequences of up to 603 tokens"),
        ({"max_pos": 512, "layout": "xlco"}, "sequences of up to 603 tokens"),
        ({"legacy": True}, "uint32"),
        ({}, None),
    ],
)
def test_the_run_says_when_infoxlms_trainer_will_not_read_the_output(tlm, options, cause):
    findings = tlm([f"{'a ' * 300}\t{'b ' * 300}"], **options)["findings"]
    assert [cause in each for each in findings if each.startswith("InfoXLM's trainer")] == [True] * bool(cause)
    assert not any("Raise --max_pos" in each for each in findings)


def test_the_summary_says_what_was_not_checked(tlm):
    short, long = (tlm([f"a {n}\tb {n}" for n in range(count)], model_name=BERT)["details"] for count in (99, 100))
    assert "alignment" in short["not_checked"]
    assert "misaligned" in long["checked"]
    assert "misaligned" not in short["checked"]
    assert "the language of each side" in long["not_checked"]


@pytest.mark.parametrize(("documents", "share"), [(2000, 0.06), (30_000, 0.01)])
def test_nanogpt_gets_its_vocabulary_and_a_validation_set_longer_than_a_block(corpus, documents, share):
    summary = corpus([f"This is the document {n:07}." for n in range(documents)], tokenizer="bytes", format="nanogpt")
    train, val = (len(np.memmap(f"out/{name}.bin", np.uint16, "r")) for name in ("train", "val"))
    assert val > 1024
    assert val / (train + val) == pytest.approx(share, rel=0.3)
    with open("out/meta.pkl", "rb") as meta:
        assert pickle.load(meta) == {"vocab_size": 512}
    assert summary["train_command"] == f"python train.py --dataset={os.getcwd()}/out"


def test_nanogpt_is_never_left_without_a_validation_set(corpus):
    with pytest.raises(InputError, match=r"nanoGPT needs a validation set.*--valid_fraction"):
        corpus(["one", "two"], tokenizer="bytes", format="nanogpt", valid_fraction=1e-9)


@pytest.mark.outside
@pytest.mark.skipif("SHARDMILL_NANOGPT" not in os.environ, reason="set SHARDMILL_NANOGPT to a checkout of nanoGPT")
@pytest.mark.parametrize(("tokenizer", "documents"), [(GPT2, 40), ("FacebookAI/roberta-base", 900), ("bytes", 2000)])
def test_nanogpt_trains_with_the_printed_command(corpus, tmp_path, tokenizer, documents):
    lines = [json.dumps({"text": text}) for text in numbered(documents)]
    _, *words = shlex.split(corpus(lines, tokenizer=tokenizer, format="nanogpt")["train_command"])
    tiny = "device=cpu compile=False n_layer=1 n_head=1 n_embd=8 batch_size=1 max_iters=2 eval_iters=1"
    tiny += f" gradient_accumulation_steps=1 dtype=float32 out_dir={tmp_path}/model"
    command = [sys.executable, *words, *(f"--{setting}" for setting in tiny.split())]
    done = subprocess.run(command, cwd=os.environ["SHARDMILL_NANOGPT"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "val loss" in done.stdout
    assert "iter 2: loss" in done.stdout
