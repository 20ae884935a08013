"""Files as users bring them, through the corpus flow. With `bytes`, the output spells the documents."""

import bz2
import json
import lzma
import random

import pyarrow
import pyarrow.parquet
import pytest

import shardmill
from flows.corpus import corpus
from helpers.support import gzipped, items_of, snapshot, write_lines
from shardmill.errors import InputError
from shardmill.storage.inputs import sources
from shardmill.storage.inputs.unpacking import zstd

TEXTS = ["Café au lait.", ' Second, "quoted" \\ line ', "Third 😀"]
RECORDS = [json.dumps({"text": text}, ensure_ascii=False) for text in TEXTS]
CLEAN = {"in.txt": "".join(f"{text}\n" for text in TEXTS), "in.jsonl": "".join(f"{line}\n" for line in RECORDS)}
COMPRESSORS = {"gz": gzipped, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


def summarize(folder, source, **options):
    return corpus(input=source, output=folder / "out", tokenizer="bytes", append_eod=False, runner="inline", **options)


def documents(folder):
    return [bytes(ids).decode() for ids in items_of(folder / "out/corpus")]


def read(folder, source, **options):
    summarize(folder, source, **options)
    return documents(folder)


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def parquet(path, texts, kind=None, **settings):
    columns = {"meta": [{"a": 1, "b": "x"}] * len(texts), "text": pyarrow.array(texts, kind)}
    pyarrow.parquet.write_table(pyarrow.table(columns), path, **settings)
    return path


SAVED = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final newline": lambda text: text[:-1],
    "blank lines at the end": lambda text: f"{text}\n \r\n\n",
    "blank lines between": lambda text: "\n" + text.replace("\n", "\n \t\r\n\n"),
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "joined files with marks": lambda text: b"".join(line.encode("utf-8-sig") for line in text.splitlines(True)),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    **{name: lambda text, compress=compress: compress(text.encode()) for name, compress in COMPRESSORS.items()},
}


@pytest.mark.parametrize("shard_size", ["1", "1MB"])
@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("form", SAVED)
def test_an_ordinary_file_gives_the_clean_result(tmp_path, form, name, shard_size):
    assert read(tmp_path, saved(tmp_path / name, SAVED[form](CLEAN[name])), shard_size=shard_size) == TEXTS


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("character", ["\r", "\u2028", "\x85", "\f", "\0", "\t"])
def test_only_lf_ends_a_line(tmp_path, name, character):
    source = saved(tmp_path / name, CLEAN[name].replace(" au ", character))
    assert read(tmp_path, source, special_tokens="parse") == [f"Café{character}lait.", *TEXTS[1:]]


@pytest.mark.parametrize("name", CLEAN)
def test_another_encoding_is_an_error_until_it_is_named(tmp_path, name):
    source = saved(tmp_path / name, b"\n" + CLEAN[name].encode("cp1252", "replace"))
    with pytest.raises(InputError, match=rf"{name}, line 2: byte 0xe9 is not UTF-8.*--encoding"):
        read(tmp_path, source)
    assert summarize(tmp_path, source, on_error="skip")["counts"]["dropped"]["not_utf8"] == 1
    assert read(tmp_path, source, encoding="cp1252") == [*TEXTS[:2], "Third ?"]


@pytest.mark.parametrize("form", ["list", "glob", "folder"])
def test_files_of_every_kind_are_read_in_sorted_order(tmp_path, form):
    folder = tmp_path / "my [raw] données"
    parts = [
        write_lines(folder / "c [1].txt", TEXTS[2:]),
        saved(folder / "a.json.gz", gzipped(RECORDS[0].encode())),
        parquet(folder / "b.parquet", TEXTS[1:2]),
    ]
    [warning] = summarize(tmp_path, {"list": parts, "glob": f"{folder}/*.*", "folder": folder}[form])["warnings"]
    assert documents(tmp_path) == TEXTS
    assert "c [1].txt, are read as plain text" in warning


def test_records_as_programs_write_them(tmp_path):
    lines = [
        r'{"id": 1, "meta": {"text": "no"}, "text": "\ud83d\ude00\n\u00e9"}',
        '{"score": NaN, "big": 1e999, "text": "a"}',
        r'{"title": "\ud83d", "text": "b"}',
        f'  {{"text" : "c", "id": {"9" * 5000}}}\t',
    ]
    assert read(tmp_path, write_lines(tmp_path / "in.jsonl", lines)) == ["😀\né", "a", "b", "c"]


def test_text_key_names_the_field_or_column(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"text": ["no"], "body": ["b"]}), tmp_path / "b.parquet")
    inputs = [write_lines(tmp_path / "a.jsonl", ['{"text": "no", "body": "a"}']), tmp_path / "b.parquet"]
    assert read(tmp_path, inputs, text_key="body") == ["a", "b"]


def test_the_content_decides_the_kind_unless_it_is_named(tmp_path):
    source = saved(tmp_path / "part-0", CLEAN["in.jsonl"])
    assert read(tmp_path, source) == TEXTS
    assert read(tmp_path, source, input_format="text") == RECORDS
    assert read(tmp_path, saved(source, "{braces} [1]\n")) == ["{braces} [1]"]
    with pytest.raises(InputError, match="line 1: not valid JSON"):
        read(tmp_path, source, input_format="jsonl")


BROKEN_RECORDS = {
    '{"text": "cut': ("malformed", "not valid JSON at column 10"),
    '{"text": "a"}{"text": "b"}': ("malformed", "not valid JSON at column 14"),
    '"text"': ("malformed", "not a JSON object"),
    "[" * 5000: ("malformed", "the JSON is nested too deeply"),
    '{"id": 1, "body": "a"}': ("no_text", "`text` is missing. The fields are: id, body"),
    '{"text": null}': ("no_text", "`text` is null"),
    '{"text": 5}': ("no_text", "`text` is not a string"),
    '{"text": ["a", 5]}': ("no_text", "`text` is not a string"),
    r'{"text": "a\ud83d"}': ("lone_surrogate", "the text has a lone surrogate"),
}


@pytest.mark.parametrize("shard_size", ["1", "1MB"])
@pytest.mark.parametrize("record", BROKEN_RECORDS, ids=lambda record: record[:30])
def test_a_broken_record_is_named_or_skipped_and_counted(tmp_path, record, shard_size):
    reason, message = BROKEN_RECORDS[record]
    inputs = [
        write_lines(tmp_path / "a.jsonl", RECORDS[:1]),
        write_lines(tmp_path / "b.jsonl", [RECORDS[1], "", record, RECORDS[2]]),
    ]
    with pytest.raises(InputError, match=f"b.jsonl, line 3: {message}"):
        read(tmp_path, inputs, shard_size=shard_size)
    summary = summarize(tmp_path, inputs, shard_size=shard_size, on_error="skip")
    assert summary["counts"] == {"read": 4, "kept": 3, "dropped": {reason: 1}}
    assert "b.jsonl, line 3" in summary["warnings"][0]
    assert documents(tmp_path) == TEXTS


def test_an_empty_document_is_dropped_and_counted(tmp_path):
    for source in (
        write_lines(tmp_path / "in.jsonl", ['{"text": ""}', '{"text": "a"}']),
        write_lines(tmp_path / "in.txt", [" \u3000", "a"]),
        parquet(tmp_path / "in.parquet", ["", "a"]),
    ):
        assert summarize(tmp_path, source)["counts"] == {"read": 2, "kept": 1, "dropped": {"empty": 1}}
        assert documents(tmp_path) == ["a"]


ARRAY = [{"text": text} for text in TEXTS]
BROKEN_FILES = {
    **{f"cut.jsonl.{name}": (c(RECORDS[0].encode())[:-6], "truncated or damaged") for name, c in COMPRESSORS.items()},
    "empty.jsonl": ("", "is empty"),
    "blank.txt": ("\n \n", "is empty"),
    "hollow.jsonl": ('{"text": ""}\n', "Nothing is left to write: read 1, kept 0, dropped 1 empty"),
    "cut.json": (json.dumps(ARRAY)[:-3], f"element {len(ARRAY)}: not valid JSON"),
    "strings.json": (json.dumps(TEXTS), "element 1: not a JSON object"),
    "indented.json": (json.dumps(ARRAY[0], indent=2), "one complete object per line"),
    "table.csv": ("id,body\n1,a\n", "no column `text`. Its first row is: id, body"),
    "page.parquet": ("<html>Not found</html>\n", "valid Parquet"),
}


@pytest.mark.parametrize("name", BROKEN_FILES)
def test_a_bad_file_is_named_and_leaves_the_earlier_output_whole(tmp_path, name):
    read(tmp_path, write_lines(tmp_path / "good.jsonl", RECORDS))
    before = snapshot(tmp_path / "out")
    content, message = BROKEN_FILES[name]
    with pytest.raises(InputError, match=message):
        read(tmp_path, saved(tmp_path / name, content))
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize(("name", "indent"), [("array.jsonl", None), ("array", 2)])
def test_a_json_array_is_known_by_its_content(tmp_path, name, indent):
    summarize(tmp_path, saved(tmp_path / name, json.dumps(ARRAY, indent=indent)))
    assert documents(tmp_path) == TEXTS


def test_a_glob_must_match(tmp_path):
    with pytest.raises(InputError, match="the glob matches no files"):
        read(tmp_path, f"{tmp_path}/*.jsonl")


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="line 2: longer than the limit of 1 MB"):
        read(tmp_path, write_lines(tmp_path / "in.txt", ["a", "x" * (20 << 20), "c"]), shard_size="1MB")


@pytest.mark.parametrize("shard_size", ["1", "1KB", "1MB"])
@pytest.mark.parametrize("kind", ["string", "large_string", "string_view", "binary", "large_binary", "dictionary"])
def test_parquet_of_several_row_groups(tmp_path, kind, shard_size):
    texts = [f"{text}\n{number}" for number, text in enumerate(TEXTS * 20)]
    kind = pyarrow.dictionary(pyarrow.int32(), pyarrow.string()) if kind == "dictionary" else getattr(pyarrow, kind)()
    source = parquet(tmp_path / "in.parquet", texts, kind, row_group_size=16, compression="zstd")
    assert read(tmp_path, source, shard_size=shard_size) == texts


def test_a_change_to_one_row_group_redoes_that_one(tmp_path):
    summarize(tmp_path, parquet(tmp_path / "in.parquet", list("abcdef"), row_group_size=2), shard_size="1")
    summary = summarize(tmp_path, parquet(tmp_path / "in.parquet", list("abcXef"), row_group_size=2), shard_size="1")
    assert summary["stages"]["tokenize"] == {"computed": 1, "cached": 2}
    assert documents(tmp_path) == list("abcXef")


@pytest.mark.parametrize("shard_size", ["1", "1MB"])
@pytest.mark.parametrize(
    ("value", "reason", "message"), [(None, "no_text", "the text is null"), (b"\xff", "not_utf8", "byte 0xff")]
)
def test_a_broken_parquet_row_is_named_or_skipped(tmp_path, value, reason, message, shard_size):
    source = parquet(tmp_path / "in.parquet", [b"a", b"b", b"c", value, b"d"], row_group_size=2)
    with pytest.raises(InputError, match=f"in.parquet, row 2 of row group 2: {message}"):
        read(tmp_path, source, shard_size=shard_size)
    summary = summarize(tmp_path, source, shard_size=shard_size, on_error="skip")
    assert (summary["counts"]["dropped"], documents(tmp_path)) == ({reason: 1}, list("abcd"))
    assert "in.parquet, row 4" in summary["warnings"][0]


def test_a_wrong_parquet_column_is_an_error(tmp_path):
    source = parquet(tmp_path / "in.parquet", [1, 2])
    with pytest.raises(InputError, match=r"no column `body`\. Its columns are: meta.a, meta.b, text"):
        read(tmp_path, source, text_key="body")
    with pytest.raises(InputError, match="column `text` holds int64, not text"):
        read(tmp_path, source)


def test_damaged_parquet_is_an_error_and_never_other_text(tmp_path):
    source = parquet(tmp_path / "in.parquet", TEXTS, write_page_checksum=True, compression="none")
    whole = source.read_bytes()
    cuts = [whole[:size] for size in [4, *random.Random(0).sample(range(len(whole))[5:], 10)]]
    for data in [*cuts, whole.replace(b"lait", b"loit")]:
        with pytest.raises(InputError, match=r"in\.parquet: the Parquet file is truncated or damaged"):
            read(tmp_path, saved(source, data))


def test_xml_is_read_as_plain_text_only_on_request(tmp_path):
    memory = write_lines(tmp_path / "memory.tmx", ["<tmx>", "<seg>The mill turns.</seg>", "</tmx>"])
    options = {"input": memory, "output": tmp_path / "out", "tokenizer": "bytes", "runner": "inline"}
    with pytest.raises(InputError, match=r"memory.tmx is XML.*--input_format text"):
        shardmill.run("corpus", **options)
    assert not shardmill.run("corpus", **options, input_format="text")["findings"]
