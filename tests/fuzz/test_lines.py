"""Files of any line ends, blank lines and stray bytes, cut at any size, against `split` on the whole file."""

import csv
import io
import random
import re

import pytest

from helpers.inputs import open_texts
from helpers.rounds import rounds
from helpers.support import gzipped
from shardmill.errors import InputError
from shardmill.readers.text import cells
from shardmill.readers.text.base import Keys, TextShard
from shardmill.readers.text.delimited import Tsv
from shardmill.storage.inputs import lines, shards, sources
from shardmill.storage.inputs.lines import read_lines

CHARACTERS = [*'aaab é水😀\r\f\x1c\x85\xa0\u2028\ufeff"', "word " * 9]
ENCODINGS = ["utf-8", "utf-8", "utf-8", "utf-8-sig", "utf-16"]


@pytest.fixture
def rng(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(lines, "_BLOCK", rng.choice([1, 7, 64, 4096]))
    monkeypatch.setattr(shards, "_SHARDS_PER_STRETCH", rng.choice([1, 3, 64]))
    monkeypatch.setattr(sources, "_PEEK", rng.choice([16, 4096]))
    return rng


def random_line(rng):
    return "".join(rng.choices(CHARACTERS, k=rng.choice([0, 1, 2, 9])))


def random_text(rng, lines):
    end = rng.choice(["\n", "\n", "\r\n"])
    return end.join([*lines, *rng.choices(["", " "], k=rng.choice([0, 1, 1, 4]))])


def opened(rng, folder, cache, texts):
    folder.mkdir()
    for number, text in enumerate(texts):
        data = text.encode("utf-8-sig" if text.startswith("\ufeff") else rng.choice(ENCODINGS))
        (folder / str(number)).write_bytes(gzipped(data) if rng.random() < 0.1 else data)
    return open_texts(folder, cache)


def all_lines(text):
    lines = text.split("\n" if "\n" in text else "\r")
    return lines if lines[-1] else lines[:-1]


def content(text):
    lines = all_lines(text)
    while lines and not lines[-1].encode().strip():
        lines.pop()
    return lines


def size(rng):
    return rng.choice([1, rng.randint(2, 200), 10**6])


@rounds(40)
def test_every_line_comes_once_and_knows_its_place(tmp_path, cache, rng):
    texts = [random_text(rng, [random_line(rng) for _ in range(rng.choice([0, 1, 2, 25]))]) for _ in range(3)]
    found = []
    for shard in shards.cut(opened(rng, tmp_path / "in", cache, texts), size(rng)):
        lines = read_lines(shard)
        found += [(lines.where(row), line) for row, line in enumerate(lines.texts.strings())]
    assert found == [
        (f"{tmp_path}/in/{file}, line {number}", line)
        for file, text in enumerate(texts)
        for number, line in enumerate(content(text), 1)
    ]


@rounds(40)
def test_a_stray_byte_is_named_with_its_line(tmp_path, cache, rng):
    data = bytearray("".join(f"{random_line(rng)}é\n" for _ in range(20)).encode())
    at = rng.randrange(len(data) + 1)
    data[at : rng.choice([at, len(data)])] = rng.choice([b"\xff", b"\xc3", b"\xf0\x9f", b"\xed\xa0\x80"])
    if b"\n" not in data:
        data += b"\n"
    (tmp_path / "in").write_bytes(data)
    with pytest.raises(UnicodeDecodeError) as plain:
        data.decode()
    line = data.count(b"\n", 0, plain.value.start) + 1
    cut = shards.cut(open_texts(tmp_path / "in", cache), size(rng))
    with pytest.raises(InputError, match=f"in, line {line}: byte 0x{data[plain.value.start]:02x} "):
        list(map(read_lines, cut))


def paired(rng, cache, sides, keep_blank):
    indexes = ([lines.index_lines(cache, source) for source in side] for side in sides)
    cut = lines.cut_aligned(*indexes, size(rng), keep_blank)
    return [pair for both in cut for pair in zip(*(read_lines(side).texts.strings() for side in both), strict=True)]


@rounds(60)
def test_sides_are_paired_file_by_file_or_refused(tmp_path, cache, rng):
    counts, keep_blank = rng.choices([0, 1, 2, 15], k=rng.randint(1, 3)), rng.random() < 0.5
    texts = [[random_text(rng, [random_line(rng) for _ in range(count)]) for count in counts] for _ in "ab"]
    sides = [opened(rng, tmp_path / name, cache, side) for name, side in zip("ab", texts, strict=True)]
    expected = []
    for both in zip(*texts, strict=True):
        pairs, needed = list(zip(*map(all_lines, both), strict=False)), max(len(content(text)) for text in both)
        if len(pairs) < needed:
            with pytest.raises(InputError, match="differ in length"):
                paired(rng, cache, sides, keep_blank)
            return
        expected += pairs if keep_blank else pairs[:needed]
    assert paired(rng, cache, sides, keep_blank) == expected


@rounds(40)
def test_sides_that_are_split_into_files_differently_stay_aligned(tmp_path, cache, rng):
    pairs = [*((random_line(rng), random_line(rng)) for _ in range(rng.choice([3, 30]))), ("last", "last")]
    sides = []
    for column, file_count in enumerate(rng.sample(range(1, 5), 2)):
        edges = [0, *sorted(rng.choices(range(len(pairs)), k=file_count - 1)), len(pairs)]
        texts = ["".join(f"{pair[column]}\n" for pair in pairs[edges[n] : edges[n + 1]]) for n in range(file_count)]
        sides.append(opened(rng, tmp_path / str(column), cache, texts))
    try:
        found = paired(rng, cache, sides, keep_blank=rng.random() < 0.5)
    except InputError:
        assert all(any(source.stop < source.size for source in side) for side in sides)
    else:
        # Blank lines that end a file on both sides may go as padding.
        assert [pair for pair in found if "".join(pair).strip()] == [pair for pair in pairs if "".join(pair).strip()]


@pytest.mark.parametrize("keep_blank", [False, True])
def test_blank_lines_between_files_never_shift_a_side(tmp_path, cache, keep_blank):
    def pairs(name, *sides):
        rng = random.Random(0)
        both = [opened(rng, tmp_path / f"{name}{n}", cache, texts) for n, texts in enumerate(sides)]
        return ["".join(pair) for pair in paired(rng, cache, both, keep_blank) if any(pair)]

    assert pairs("padded", ["a\nb\n\n", "c\n\n"], ["A\n\n", "B\n\n", "C\n\n"]) == ["aA", "bB", "cC"]
    assert pairs("empty", ["a\n\n", "c\n"], ["A\nB\nC\n\n"]) == ["aA", "B", "cC"]
    with pytest.raises(InputError, match=r"either0/0, line 2: .* padding or empty sentences"):
        pairs("either", ["a\n\n", "c\nd\n"], ["A\n", "B\n\n", "D\n"])


def columns(rng, table, cache):
    opened = Tsv(Keys((), "--columns", "pair")).open(table, cache)
    batches = (
        TextShard((shard,), opened.reader, skip=False).read() for shard in shards.cut([opened.source], size(rng))
    )
    return [list(pair) for batch in batches for pair in zip(*(side.strings() for side in batch.sides), strict=True)]


@rounds(40)
def test_columns_are_those_of_split_or_the_line_is_refused(tmp_path, cache, rng):
    widths = rng.choices([1, 2, 3], [1, 20, 1], k=rng.choice([1, 12]))
    text = random_text(rng, ["\t".join(random_line(rng) for _ in range(width)) for width in widths])
    (table,) = opened(rng, tmp_path / "in", cache, [text])
    rows = [[field.strip() for field in line.split("\t")] for line in content(text)]
    wrong = [number for number, row in enumerate(rows, 1) if any(row[2:] if len(row) > 1 else row)]
    if wrong:
        with pytest.raises(InputError, match=f"line {wrong[0]}: expected 2"):
            columns(rng, table, cache)
    else:
        assert columns(rng, table, cache) == [[*row, ""][:2] for row in rows]


@rounds(20)
def test_a_table_from_a_spreadsheet_gives_its_cells(tmp_path, cache, rng):
    rows = [[random_line(rng) + rng.choice(["x"] * 20 + ["\nx", "\tx"]) for _ in "ab"] for _ in range(8)]
    rows.insert(0, [rng.choice(['say "hi"', "two\nlines", "a\ttab"]), "x"])
    saved = io.StringIO()
    csv.writer(saved, "excel-tab", quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])).writerows(rows)
    (table,) = opened(rng, tmp_path / "in", cache, [saved.getvalue()])
    assert cells.has_spreadsheet_quotes(table)
    expected = [[re.sub("[\t\r\n]+", " ", cell).strip() for cell in row] for row in rows]
    assert columns(rng, table, cache) == expected


@pytest.mark.parametrize(
    ("text", "quoted"),
    [
        ('"One.\tEins.\nTwo."\tZwei.\n', False),
        ('"One.\tEins."\nTwo.\tZwei.\n', False),
        ('"One."\t"Eins."\nTwo.\tZwei.\n', False),
        ('One.\t"Eins.\nTwo.\tZwei.\n', False),
        ('One.\t"Eins.\nZwei."\n', True),
        ('"a ""b"""\t"past the' + "\nevidence" * 9 + '"\n', True),
    ],
)
def test_quotation_marks_of_the_text_are_told_from_a_spreadsheets(tmp_path, cache, monkeypatch, text, quoted):
    monkeypatch.setattr(cells, "_EVIDENCE_BYTES", 40)
    assert cells.has_spreadsheet_quotes(*opened(random.Random(0), tmp_path / "in", cache, [text])) == quoted
