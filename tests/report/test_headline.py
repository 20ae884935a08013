"""The report's first line, the terminal's summary and --strict give one verdict."""

import json
import random
import re

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import shardmill
from helpers.support import BERT, GPT2, ROOT, items_of, sentences, write_lines
from shardmill.report.summary import as_text


def corpus(folder, lines, name="in.txt", **options):
    job = {"input": write_lines(folder / name, lines), "tokenizer": "bytes", "append_eod": True} | options
    return shardmill.run("corpus", output=folder / "out", runner="inline", **job)


def numbered(count):
    return [f"document {number}" for number in range(count)]


BROKEN = [json.dumps({"text": "fine"}), *["{"] * 9]
CASES = {
    "clean": (numbered(100), {}, "good", "No findings"),
    "a few blank lines": (["", *numbered(99)], {}, "good", "No findings"),
    "mostly blank": ([""] * 80 + numbered(20), {}, "bad", "1 finding, 80 of 100 records dropped"),
    "as expected": (
        [""] * 80 + numbered(20),
        {"max_dropped": 0.9},
        "warn",
        "80 of 100 records dropped; passes --strict",
    ),
    "mostly broken": (
        BROKEN,
        {"name": "in.jsonl", "on_error": "skip"},
        "bad",
        "1 finding, 1 other warning, 9 of 10 records dropped",
    ),
    "filtered": (numbered(80) + numbered(20), {"dedup": True}, "warn", "20 of 100 records dropped; passes --strict"),
    "mostly copies": (numbered(10) * 10, {"dedup": True}, "warn", "90 of 100 records dropped; passes --strict"),
    "a warning": (numbered(100), {"append_eod": False, "eod_token": "a"}, "warn", "1 warning; passes --strict"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_verdicts_agree(tmp_path, case):
    lines, options, tone, text = CASES[case]
    summary = corpus(tmp_path, lines, **options)
    assert re.search(r'<h2 class="(\w+)">(.*)</h2>', (tmp_path / "out/report.html").read_text()).groups() == (
        tone,
        text,
    )
    assert re.search(r"checks +(.*)", as_text(summary))[1] == text
    if tone == "bad":
        with pytest.raises(shardmill.InputError, match=r"(?i)dropped records|dropped as unusable"):
            corpus(tmp_path, lines, **options, strict=True)
    else:
        assert corpus(tmp_path, lines, **options, strict=True)["findings"] == []


@pytest.mark.parametrize(
    ("tokenizer", "options", "text"),
    [
        (GPT2, {}, "a<|endoftext|>"),
        (GPT2, {"append_eod": False}, "a<|endoftext|>b"),
        (BERT, {"append_eod": False}, "[CLS]"),
    ],
)
def test_text_that_a_copied_script_turns_into_a_special_token_is_a_finding(tmp_path, tokenizer, options, text):
    lines = [json.dumps({"text": each}) for each in [*numbered(200), text]]
    assert corpus(tmp_path, lines, tokenizer=tokenizer, **options)["findings"] == []
    [finding] = corpus(tmp_path, lines, tokenizer=tokenizer, legacy="megatron", **options)["findings"]
    assert re.search(r"turned into that token: 1 of 201 .*in\.txt, line 201", finding)


def test_a_filter_that_drops_most_records_is_a_finding(tmp_path):
    sides = {
        "input_src": write_lines(tmp_path / "a", numbered(10)),
        "input_trg": write_lines(tmp_path / "b", "abcdefghij"),
    }
    excluded = write_lines(tmp_path / "test", numbered(6))
    summary = shardmill.run("tlm", **sides, exclude=excluded, model_name=BERT, output=tmp_path / "out", runner="inline")
    assert summary["findings"][0].startswith("Dropped records: 6 of 10 (60%), counted as 6 excluded.")


def test_a_shuffled_side_is_a_finding_and_max_ratio_is_not_the_advice(tmp_path, shared_data):
    german = (shared_data / "ntrex/deu.txt").read_text().split("\n")[:-1]
    random.Random(0).shuffle(german)
    sides = {"input_src": shared_data / "ntrex/eng.txt", "input_trg": write_lines(tmp_path / "de", german)}
    findings = shardmill.run("tlm", **sides, model_name=BERT, output=tmp_path / "out", runner="inline")["findings"]
    assert re.search(r"do not look like translations .*eng\.txt, lines 1 to 1900", findings[0])
    assert not any("--max_ratio" in finding for finding in findings)


@pytest.fixture
def with_dropout(tmp_path):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.train_from_iterator(sentences(50, 0), trainers.BpeTrainer(special_tokens=["<unk>"], show_progress=False))
    expected = [encoding.ids for encoding in tokenizer.encode_batch(sentences(50, 1))]
    tokenizer.model.dropout = 0.5
    tokenizer.save(str(tmp_path / "dropout.json"))
    return tmp_path / "dropout.json", expected


def test_dropout_is_turned_off_with_a_warning(tmp_path, with_dropout):
    path, expected = with_dropout
    summary = corpus(tmp_path, sentences(50, 1), tokenizer=path, append_eod=False)
    assert items_of(tmp_path / "out/corpus") == expected
    assert any("dropout 0.5" in warning for warning in summary["warnings"])


def test_asm_turns_dropout_off_too_and_notices_a_side_of_unknown_tokens(tmp_path, with_dropout):
    path, _ = with_dropout
    for split, count in ("train", 50), ("valid", 50):
        write_lines(tmp_path / f"in/{split}.asm", sentences(count, 1 if split == "train" else 2))
        write_lines(tmp_path / f"in/{split}.eqn", [split] * count)
    summary = shardmill.run("asm", input=tmp_path / "in", tokenizer=path, output=tmp_path / "out", runner="inline")
    assert json.loads((tmp_path / "out/asm_tokens.json").read_text())["model"]["dropout"] is None
    assert any("dropout 0.5" in warning for warning in summary["warnings"])
    assert "50% of the tokens in valid.eqn are not in the dictionary, and were written as <unk>." in summary["findings"]


def test_the_assembly_example_has_no_finding(tmp_path, python):
    python(ROOT / "examples/asm/make_functions.py", "functions")
    assert (
        shardmill.run("asm", input=tmp_path / "functions", output=tmp_path / "out", runner="inline")["warnings"] == []
    )
