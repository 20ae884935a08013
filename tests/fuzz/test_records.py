"""Random files of records, cut at any size, against csv, json, pyarrow and ElementTree on the whole file."""

import csv
import io
import json
import random
from itertools import chain
from xml.etree import ElementTree

import pyarrow
import pyarrow.ipc
import pyarrow.parquet
import pytest

from helpers.rounds import rounds
from helpers.support import gzipped
from shardmill.errors import InputError
from shardmill.options.corpus import CorpusOptions
from shardmill.readers.text import arrow, parquet
from shardmill.readers.text.base import Keys
from shardmill.readers.text.opening import text_shards
from shardmill.storage import files
from shardmill.storage.workspace import Workspace

PRINTABLE = [*"aaab é水😀,;|\"'\\<&{\xa0\u2028", "word " * 9]
CHARACTERS = [*PRINTABLE, *"\t\n\0\f\x85"]
ENCODINGS = ["utf-8", "utf-8", "utf-8-sig", "utf-16"]
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


@pytest.fixture
def rng(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(arrow, "_GROUP_BYTES", rng.choice([2, 200, 1 << 20]))
    monkeypatch.setattr(parquet, "_BATCH_ROWS", rng.choice([1, 3, 256]))
    monkeypatch.setattr(files, "STREAM_BLOCK", rng.choice([61, 1 << 20]))
    return rng


@pytest.fixture
def read(tmp_path, rng):
    """The texts of each record by its number in the file, and None for a broken one."""

    def run(data, kind, *names):
        (tmp_path / "in").write_bytes(gzipped(data) if rng.random() < 0.1 else data)
        size, found = rng.choice([1, rng.randint(2, 300), 10**6]), {}
        settings = {"input": tmp_path / "in", "output": tmp_path / "out", "tokenizer": "bytes", "on_error": "skip"}
        space = Workspace(CorpusOptions(**settings, shard_size=str(size)))
        # As a document, a text keeps its line breaks and the space around it.
        for shard in text_shards(space, space.options.input, Keys(names, "--columns", "document"), kind):
            batch = shard.read()
            rows = dict(
                zip(batch.rows, map(list, zip(*(side.strings() for side in batch.sides), strict=True)), strict=True)
            )
            rows |= dict.fromkeys(chain(*batch.dropped.values()))
            found |= {int(shard.where(row).rpartition(" ")[2]): texts for row, texts in rows.items()}
        return found

    return run


def random_text(rng, characters=CHARACTERS):
    return "".join(rng.choices(characters, k=rng.choice([0, 1, 2, 9])))


def random_header(rng):
    header = rng.sample(["en", "de", "id", "a b", "note"], rng.randint(2, 5))
    return header, rng.sample(range(len(header)), 2)


@rounds(40)
def test_a_quoted_table_gives_the_cells_of_the_csv_module(read, rng):
    (header, wanted), delimiter = random_header(rng), rng.choice(",,;|\t")
    rows = [[random_text(rng) for _ in header] for _ in range(rng.choice([1, 20]))]
    # Doubled marks tell a spreadsheet's TSV from one in which they are text.
    rows.append(['say "hi"'] * len(header))
    has_header, stream = rng.random() < 0.7, io.StringIO()
    dialect = {"delimiter": delimiter, "quoting": rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])}
    csv.writer(stream, lineterminator=rng.choice(["\n", "\r\n"]), **dialect).writerows([header] * has_header + rows)
    reader, expected, line = csv.reader(io.StringIO(stream.getvalue()), **dialect), {}, 1
    for cells in reader:
        if line > has_header:
            expected[line] = [cells[index] for index in wanted]
        line = reader.line_num + 1
    names = [header[index] if has_header else str(index + 1) for index in wanted]
    kind = "tsv" if delimiter == "\t" else "csv"
    assert read(stream.getvalue().encode(rng.choice(ENCODINGS)), kind, *names) == expected


@rounds(30)
def test_a_plain_table_gives_the_cells_of_split(read, rng):
    header, wanted = random_header(rng)
    widths = rng.choices([len(header), 1, len(header) + 1], [12, 1, 1], k=15)
    rows = [['5" nail'] * len(header), *([f"x{random_text(rng, PRINTABLE)}" for _ in range(n)] for n in widths)]
    text = rng.choice(["\n", "\r\n"]).join(map("\t".join, [header, *rows]))
    assert read(text.encode(rng.choice(ENCODINGS)), "tsv", *(header[index] for index in wanted)) == {
        line: [row[index] for index in wanted] if len(row) == len(header) else None for line, row in enumerate(rows, 2)
    }


def text_at(record, *path):
    for name in path:
        record = record.get(name) if isinstance(record, dict) else None
    if isinstance(record, list) and all(isinstance(sentence, str) for sentence in record):
        return "\n".join(record)
    return record if isinstance(record, str) else None


def texts_of(record):
    texts = [text_at(record, "a", "b", "c"), text_at(record, "d.e")]
    return None if None in texts else texts


def now_and_then(rng, usual, *others):
    return rng.choice(others) if rng.random() < 0.07 else usual


@rounds(40)
def test_jsonl_gives_the_fields_of_the_json_module(read, rng):
    def value():
        return now_and_then(rng, rng.choice([random_text(rng), [random_text(rng), "x"]]), None, 1, [1], {}, [])

    lines, expected = [], {}
    for number in range(1, 26):
        other = rng.choice([0, float("nan"), 10**30])
        record = {"a": now_and_then(rng, {"b": {"c": value()}}, "text", {"b": []}), "d.e": value(), "other": other}
        line = json.dumps(now_and_then(rng, record, "text"), ensure_ascii=rng.random() < 0.5)
        lines.append(line := now_and_then(rng, line, "", line[: rng.randrange(len(line))], line + line))
        try:
            expected[number] = texts_of(json.loads(line))
        except ValueError:
            expected |= {number: None} if line else {}
    data = rng.choice(["\n", "\r\n"]).join(lines).encode(rng.choice(ENCODINGS))
    assert read(data, "jsonl", "a.b.c", "d.e") == expected


def random_table(rng):
    def text():
        return now_and_then(rng, random_text(rng), None)

    string = rng.choice([pyarrow.string(), pyarrow.large_string()])
    inner = rng.choice([pyarrow.struct({"n": pyarrow.int8(), "c": string}), pyarrow.map_(string, string)])
    sentences = rng.choice([pyarrow.list_, pyarrow.large_list])(string)
    records = [
        {
            "a": now_and_then(rng, {"b": now_and_then(rng, {"c": text()}, None, {})}, None),
            "d.e": now_and_then(rng, [text() for _ in range(rng.randrange(3))], None),
        }
        for _ in range(rng.choice([1, 25]))
    ]
    return records, pyarrow.Table.from_pylist(
        records, pyarrow.schema({"d.e": sentences, "a": pyarrow.struct({"b": inner})})
    )


def as_arrow(rng, table):
    stream, options = io.BytesIO(), pyarrow.ipc.IpcWriteOptions(compression=rng.choice([None, "lz4", "zstd"]))
    with rng.choice([pyarrow.ipc.new_stream, pyarrow.ipc.new_file])(stream, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=rng.choice([1, 4, 100]))
    return stream.getvalue()


def as_parquet(rng, table):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(table, stream, rng.choice([1, 4, 100]), use_dictionary=rng.random() < 0.5)
    return stream.getvalue()


@rounds(20)
@pytest.mark.parametrize("write", [as_arrow, as_parquet])
def test_arrow_and_parquet_give_what_pyarrow_wrote(read, rng, write):
    records, table = random_table(rng)
    found = read(write(rng, table), "parquet", "a.b.c", "d.e")
    assert found == dict(enumerate(map(texts_of, records), 1))


@rounds(20)
def test_arrow_that_is_cut_short_is_refused(read, rng):
    stream, table = io.BytesIO(), pyarrow.table({"text": [random_text(rng) for _ in range(9)]})
    with rng.choice([pyarrow.ipc.new_stream, pyarrow.ipc.new_file])(stream, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    size = rng.choice([stream.tell() - 8, rng.randrange(8, stream.tell())])
    with pytest.raises(InputError, match="the Arrow file is truncated or damaged"):
        read(stream.getvalue()[:size], "parquet", "text")


def add_markup(rng, element, depth=2):
    element.text = random_text(rng, PRINTABLE)
    for _ in range(rng.randrange(depth + 1)):
        child = ElementTree.SubElement(element, rng.choice(["hi", "bpt", "ept", "ut", "it"]))
        add_markup(rng, child, depth - 1)
        child.tail = random_text(rng, PRINTABLE)


def without_codes(element):
    inner = ((without_codes(child) if child.tag == "hi" else "") + (child.tail or "") for child in element)
    return (element.text or "") + "".join(inner)


@rounds(30)
def test_tmx_gives_the_segments_of_element_tree(read, rng):
    root, separator = ElementTree.Element("tmx"), rng.choice(["", "\n", "\n\n  "])
    body = ElementTree.SubElement(root, "body")
    for number in range(rng.choice([1, 15])):
        unit = ElementTree.SubElement(body, "tu")
        unit.tail = separator
        for language in rng.sample(["en", "de", "fr"], rng.randint(0, 3) if number else 3):
            variant = ElementTree.SubElement(unit, "tuv", {XML_LANG: language})
            ElementTree.SubElement(variant, "note").text = random_text(rng, PRINTABLE)
            add_markup(rng, ElementTree.SubElement(variant, "seg"))
    data = ElementTree.tostring(root, rng.choice(["utf-8", "utf-16", "iso-8859-1", "ascii"]), xml_declaration=True)
    units = [
        {variant.get(XML_LANG): without_codes(variant.find("seg")) for variant in unit}
        for unit in ElementTree.fromstring(data).iter("tu")
    ]
    expected = [[unit.get("de", ""), unit.get("en", "")] for unit in units]
    assert list(read(data, "tmx", "de", "en").values()) == expected
