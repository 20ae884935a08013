"""Sources and evaluation sets that keep their text in different fields."""

import json

import pyarrow
import pyarrow.parquet
import pytest

import shardmill
from helpers.support import write_lines
from shardmill.errors import InputError


def write_records(path, *records):
    return str(write_lines(path, [json.dumps(record) for record in records]))


@pytest.fixture
def run(tmp_path):
    """Gives the texts that were written."""

    def texts(**options):
        job = {"tokenizer": "bytes", "format": "jsonl", "shuffle": False, "runner": "inline"}
        shardmill.run("corpus", output=tmp_path / "out", **job, **options)
        lines = (tmp_path / "out/corpus.jsonl").read_text().splitlines()
        return [bytes(json.loads(line)["tokens"]).decode() for line in lines]

    return texts


def test_each_source_is_read_by_its_own_field(run, tmp_path):
    web = write_records(tmp_path / "web.jsonl", {"text": "plain", "doc": {"body": "nested"}})
    pyarrow.parquet.write_table(pyarrow.table({"text": ["wrong"], "content": ["code"]}), tmp_path / "code.parquet")
    table = write_lines(tmp_path / "table.csv", ["text,story", "wrong,cell"])
    sources = {"a": web, "b": web, "c": tmp_path / "code.parquet", "d": table}
    keys = {"b": "doc.body", "c": "content", "d": "story"}
    assert run(sources=sources, source_keys=keys) == ["plain", "nested", "code", "cell"]
    assert run(sources=sources, source_keys=keys, filter=str.upper) == ["PLAIN", "NESTED", "CODE", "CELL"]
    assert run(sources=sources, source_keys=["a=doc.body"]) == ["nested", "plain", "wrong", "wrong"]


def test_each_evaluation_set_is_read_by_its_own_fields(run, tmp_path):
    texts = [f"this is text {name}" for name in "abcd"]
    source = write_lines(tmp_path / "in.txt", texts)
    sums = write_records(tmp_path / "split=test.jsonl", {"question": texts[0], "answer": texts[1]})
    code = write_records(tmp_path / "code.jsonl", {"prompt": texts[2], "question": texts[3]})
    assert run(input=source, exclude=sums, exclude_key=["question", "answer"]) == texts[2:]
    both = {"input": source, "exclude": [sums, code]}
    assert run(**both, exclude_key={sums: ["question", "answer"], code: "prompt"}) == texts[3:]
    assert run(**both, exclude_key=["question", f"{sums}=answer"]) == [texts[0], texts[2]]
    with pytest.raises(InputError, match=r"code.jsonl, line 1: `answer` is missing.* with --exclude_key, or"):
        run(**both, exclude_key="answer")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source_keys": {"b": "body"}}, "`b`, which is not a source. The sources are: a"),
        ({"source_keys": ["body"]}, "takes NAME=KEY"),
        ({"source_keys": {"a": ["title", "body"]}}, "one field per source"),
        ({"source_keys": {"a": "body"}, "sources": [], "input": "a.jsonl"}, "needs --sources"),
        ({"text_key": {"a": "body"}}, "source_keys"),
        ({"exclude": "a.jsonl", "exclude_key": {"b.jsonl": "body"}}, "exactly as in --exclude"),
    ],
)
def test_a_field_that_fits_no_input_is_refused(run, options, message):
    with pytest.raises(InputError, match=message):
        run(**{"sources": {"a": "a.jsonl"}} | options)
