"""Documents in tables, nested fields and Arrow, through the corpus flow. With `bytes`, the output spells them."""

import sys

import pyarrow
import pyarrow.ipc
import pytest

from flows.corpus import corpus
from flows.tlm import tlm
from helpers.inputs import arrow, jsonl, parquet, saved, table
from helpers.support import BERT, gzipped, items_of, write_lines
from shardmill.errors import InputError

TEXTS = ["Café, au lait.", 'Two\n"lines"', "Third 😀", "Fourth"]
NESTED = [{"a": {"b": text, "n": 1}} for text in TEXTS]
LISTS = [{"text": text.split("\n")} for text in TEXTS]
DOTTED = [{"a.b": text, "a": {"c": "no"}} for text in TEXTS]
PLAIN = [{"text": text, "nothing": {}} for text in TEXTS]
WRITERS = {"jsonl": jsonl, "parquet": parquet, "arrow": arrow}
SHAPES = {"nested": (NESTED, "a.b"), "lists": (LISTS, "text"), "dotted": (DOTTED, "a.b")}
DOCUMENTS = {
    **{
        f"{shape}.{kind}": (write(rows), key)
        for kind, write in WRITERS.items()
        for shape, (rows, key) in SHAPES.items()
    },
    "file.feather.gz": (gzipped(arrow(PLAIN, pyarrow.ipc.new_file)), "text"),
    "a.csv": (table([("id", "text"), *enumerate(TEXTS)]), "text"),
    "one.csv": (table([["text"], *zip(TEXTS)]), "text"),
    "a.tsv": (table(enumerate(TEXTS), delimiter="\t"), "2"),
}


def run_corpus(folder, source, **options):
    summary = corpus(
        input=source, output=folder / "out", tokenizer="bytes", append_eod=False, runner="inline", **options
    )
    return summary, [bytes(ids).decode() for ids in items_of(folder / "out/corpus")]


@pytest.mark.parametrize("name", DOCUMENTS)
def test_documents_are_found_by_their_key(tmp_path, name):
    data, key = DOCUMENTS[name]
    summary, texts = run_corpus(tmp_path, saved(tmp_path / name, data), text_key=key, shard_size="20")
    assert (texts, summary["counts"]["read"]) == (TEXTS, 4)


@pytest.mark.parametrize("cells", [["x = 1;", "y = 2;", "end;"], ["a; b", "c", "d | e", 'f, "g"', "h\ti"]])
@pytest.mark.parametrize("key", ["text", "1"])
def test_a_header_of_one_column_means_one_column(tmp_path, cells, key):
    _, texts = run_corpus(tmp_path, saved(tmp_path / "a.csv", table(zip(["text", *cells]))), text_key=key)
    assert texts == cells


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_the_only_column_may_hold_commas_without_quotes(tmp_path, name):
    cells = ["one, two;", "three, four;"]
    assert run_corpus(tmp_path, write_lines(tmp_path / name, ["text", *cells]))[1] == cells


def test_a_saved_data_set_is_read_as_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.readers.text.arrow._GROUP_BYTES", 16)
    saved(tmp_path / "set/data-00000-of-00002.arrow", arrow(PLAIN[:1]))
    saved(tmp_path / "set/data-00001-of-00002.arrow", arrow([*PLAIN[1:], {"text": None}]))
    for name in "state.json", "dataset_info.json":
        saved(tmp_path / "set" / name, b'{\n  "_split": null\n}')
    with pytest.raises(InputError, match=r"00001-of-00002\.arrow, row 4: the text is null"):
        run_corpus(tmp_path, tmp_path / "set")
    summary, texts = run_corpus(tmp_path, tmp_path / "set", on_error="skip")
    assert texts == TEXTS
    assert any("00001-of-00002.arrow, row 4." in warning for warning in summary["warnings"])


def test_what_datasets_saves_is_read_without_what_it_caches(tmp_path):
    import datasets

    datasets.Dataset.from_dict({"text": TEXTS}).save_to_disk(tmp_path / "set", num_shards=2)
    datasets.load_from_disk(tmp_path / "set").map(lambda row: {"text": row["text"].upper()})
    summary, texts = run_corpus(tmp_path, tmp_path / "set")
    assert texts == TEXTS
    assert any("Skipped as" in warning and "/cache-" in warning for warning in summary["warnings"])


@pytest.mark.parametrize(("kind", "write"), [("Arrow", arrow), ("Parquet", parquet)])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, kind, write):
    source, message = saved(tmp_path / "a", write(NESTED)), f"a is {kind}. Install shardmill with its `parquet` extra"
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InputError, match=message):
        run_corpus(tmp_path, source)
    with pytest.raises(InputError, match=message):
        tlm(input_pairs=source, output=tmp_path / "out", model_name=BERT, runner="inline")
