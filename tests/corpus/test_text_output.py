"""Without a tokenizer, `corpus` writes the documents themselves."""

from collections import Counter
from pathlib import Path

import pytest

import shardmill
from helpers.text_runs import clean, write_records
from shardmill import InputError

RECORDS = [{"text": f"document {number:03}\n\u2028é", "id": number} for number in range(200)]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_text_is_split_and_shuffled_as_tokens_are():
    options = {"shuffle": True, "valid_fraction": 0.1}
    summary, records = clean(write_records("in.jsonl", RECORDS), shard_size="1kB", **options)
    tokens = clean("in.jsonl", tokenizer="bytes", format="jsonl", output="tokens", **options)[1]
    assert [each["text"] for each in records] == [bytes(each["tokens"]).decode() for each in tokens]
    assert all(each == RECORDS[each["id"]] for each in records)
    assert summary["details"]["valid"]["bytes"] == Path("out/valid.jsonl").stat().st_size
    assert shardmill.inspect("out", item=3)["record"] == records[3]
    shardmill.verify("out")


def test_sources_are_mixed_by_bytes(call):
    write_records("short.jsonl", [{"text": f"{number:04}"} for number in range(500)])
    write_records("long.jsonl", [{"text": f"{number:052}"} for number in range(500)])
    _, records = clean(
        [], sources={"a": "short.jsonl", "b": "long.jsonl"}, weights={"a": 1, "b": 1}, total_tokens="12.8k"
    )
    assert Counter(len(each["text"]) for each in records) == {4: 400, 52: 100}
    assert "bytes" in call("inspect", "out")
    assert records[0]["text"] in call("inspect", "out", "--item", 0)


def test_parquet_has_one_type_per_field_over_all_shards(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    first, last = (
        {"text": "a", "n": 1, "odd": "x", "meta": {"a": 1}},
        {"text": "b", "n": 0.5, "odd": [1], "meta": {"b": "c"}},
    )
    clean(write_records("in.jsonl", [first, *RECORDS, last]), format="parquet", shard_size="1kB")
    rows = datasets.load_dataset("out", split="train", cache_dir=str(tmp_path / "hub"))
    assert rows[0] == {"text": "a", "n": 1.0, "odd": "x", "meta": {"a": 1, "b": None}, "id": None}
    assert rows[201] == {"text": "b", "n": 0.5, "odd": "[1]", "meta": {"a": None, "b": "c"}, "id": None}
    assert shardmill.inspect("out", item=201)["record"] == rows[201]
    shardmill.verify("out")


@pytest.mark.parametrize("options", [{"format": "megatron"}, {"pack": "whole", "seq_len": 8}, {"append_eod": True}])
def test_options_of_tokens_need_a_tokenizer(options):
    with pytest.raises(InputError, match="needs --tokenizer"):
        clean(write_records("in.jsonl", RECORDS), **options)
