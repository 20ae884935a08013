"""Files of records are refused where lines of text are expected, and Parquet is cut by the size of its text."""

import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from flows.asm import asm
from flows.corpus import corpus
from flows.tlm import tlm
from helpers.inputs import saved
from helpers.support import BERT, gzipped, items_of, write_lines
from shardmill.errors import InputError


def parquet(texts, kind=None, **settings):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"text": pyarrow.array(texts, kind)}), stream, **settings)
    return stream.getvalue()


RECORDS = b'{"en": "a"}\n{"en": "b"}\n'
STRUCTURED = [
    ("JSONL", RECORDS),
    ("JSONL", gzipped(RECORDS.decode().encode("utf-16"))),
    ("JSONL", json.dumps({"en": "é" * 100_000}).encode()),
    ("JSON", json.dumps([{"en": "a"}] * 10_000, indent=1).encode()),
    ("Parquet", parquet(["a", "b"])),
    ("XML", b'<?xml version="1.0"?>\n<tmx>\n</tmx>\n'),
]


def run_tlm(folder, **inputs):
    return tlm(output=folder / "out", model_name=BERT, runner="inline", **inputs)


@pytest.mark.parametrize(("kind", "data"), STRUCTURED, ids=range(len(STRUCTURED)))
def test_records_are_not_taken_for_sentences(tmp_path, kind, data):
    bad, good = saved(tmp_path / "train.asm", data), write_lines(tmp_path / "train.eqn", ["a", "b"])
    sides = {"input_src": good, "input_trg": good}
    for inputs in (sides | {"input_trg": bad}, {"input_tsv": bad}, sides | {"exclude": bad}):
        with pytest.raises(InputError, match=f"train.asm is {kind}, not plain text"):
            run_tlm(tmp_path, **inputs)
    with pytest.raises(InputError, match=f"train.asm is {kind}, not plain text"):
        asm(input=tmp_path, output=tmp_path / "out", runner="inline")


def test_csv_is_known_by_its_name(tmp_path):
    with pytest.raises(InputError, match=r"pairs\.csv is CSV"):
        run_tlm(tmp_path, input_tsv=write_lines(tmp_path / "pairs.csv", ["a,b"]))
    assert run_tlm(tmp_path, input_tsv=write_lines(tmp_path / "tabs.csv", ["a\tb"]))["counts"]["kept"] == 1


@pytest.mark.parametrize(
    "first", ["{name} left.", '{"a": 1} is JSON.', '{"a": 1}', "[1, 2]", "<b>Hi</b>", '["Hi," I said]']
)
def test_text_may_begin_like_markup(tmp_path, first):
    side = write_lines(tmp_path / "side", [first, "{so} does this"])
    assert run_tlm(tmp_path, input_src=side, input_trg=side)["counts"]["kept"] == 2


def test_a_quoted_cell_may_be_long(tmp_path):
    table = write_lines(tmp_path / "pairs.tsv", ['"a ""b"""\t"c"', f'"{"word " * 30_000}"\t"d"'])
    assert run_tlm(tmp_path, input_tsv=table)["counts"]["kept"] == 2


def run_corpus(folder, data, **options):
    source = saved(folder / "in.parquet", data)
    return corpus(input=source, output=folder / "out", tokenizer="bytes", append_eod=False, runner="inline", **options)


ENCODINGS = {
    "dictionary": {},
    "indices": {"kind": pyarrow.dictionary(pyarrow.int32(), pyarrow.string())},
    "views": {"kind": pyarrow.string_view()},
    "plain": {"use_dictionary": False},
    "prefixes": {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("group", "place"), [(1000, "778 of row group 1"), (500, "278 of row group 2"), (50, "28 of row group 16")]
)
def test_parquet_shards_follow_the_size_of_the_text(tmp_path, encoding, group, place):
    texts = ["x" * 995 + str(row % 7) for row in range(1000)]
    texts[777] = None
    data = parquet(texts, row_group_size=group, **ENCODINGS[encoding])
    with pytest.raises(InputError, match=f"in.parquet, row {place}: the text is null"):
        run_corpus(tmp_path, data, shard_size="110000")
    summary = run_corpus(tmp_path, data, shard_size="110000", on_error="skip")
    assert sum(summary["stages"]["tokenize"].values()) == 10
    assert [bytes(ids).decode() for ids in items_of(tmp_path / "out/corpus")] == [text for text in texts if text]
    assert any("in.parquet, row 778" in warning for warning in summary["warnings"])


@pytest.mark.parametrize("shard_size", ["1", "1MB"])
def test_a_parquet_page_that_arrow_skips_is_an_error(tmp_path, shard_size):
    data = bytearray(parquet([f"{row:100}" for row in range(3000)], use_dictionary=False, data_page_size=1))
    data[5] = 2  # The first page now calls itself an index.
    assert len(pyarrow.parquet.ParquetFile(io.BytesIO(data)).read()) < 3000
    with pytest.raises(InputError, match=r"damaged \(it has [\d,]+ rows, but its metadata says 3,000"):
        run_corpus(tmp_path, data, shard_size=shard_size)


def test_parquet_gets_no_advice_on_encodings(tmp_path):
    with pytest.raises(InputError, match=r"byte 0xff is not UTF-8\. Fix it, or pass --on_error skip\.$"):
        run_corpus(tmp_path, parquet([b"\xff"]))


def test_parquet_without_rows_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="Nothing is left to write"):
        run_corpus(tmp_path, parquet([], pyarrow.string()))
