"""Files of pairs in every format, through the tlm flow."""

import json
from xml.sax.saxutils import escape

import fsspec
import pyarrow
import pyarrow.ipc
import pytest

from flows.tlm import tlm
from helpers.inputs import arrow, jsonl, open_texts, parquet, saved, table
from helpers.support import BERT, gzipped, items_of, sentences, write_lines
from shardmill.errors import InputError
from shardmill.outputs.inspection import DataSets
from shardmill.readers.text.base import Keys
from shardmill.readers.text.tmx import Tmx

PAIRS = [
    ("One, two.", "Eins; zwei."),
    ('A "b" & c', "Grüße\naus Köln"),
    ("Three", "Drei"),
    ("One, two.", "Eins; zwei."),
]
TRANSLATIONS = [{"id": 1, "translation": {"en": en, "de": de}} for en, de in PAIRS]
KEYS = ["translation.en", "translation.de"]


def unit(**segments):
    variants = (f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>\n' for code, text in segments.items())
    return f"<tu>\n{''.join(variants)}</tu>\n"


def tmx(units, encoding="utf-8", doctype='<!DOCTYPE tmx SYSTEM "tmx14.dtd">'):
    head = f'<?xml version="1.0" encoding="{encoding}"?>{doctype}\n<tmx><header/><body>\n'
    return f"{head}{''.join(units)}</body></tmx>\n".encode(encoding)


def run_tlm(folder, **options):
    return tlm(output=folder / "out", model_name=BERT, runner="inline", directions="forward", shuffle=False, **options)


def pairs_in(folder):
    return [list(ids) for ids in items_of(folder / "out/train.0")]


def expected(folder, pairs):
    run_tlm(folder, input_tsv=write_lines(folder / "plain.tsv", [f"{a}\t{b}".replace("\n", " ") for a, b in pairs]))
    return pairs_in(folder)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return expected(tmp_path_factory.mktemp("clean"), PAIRS[:3])


ROWS = [("id", "de", "en"), *((7, de, en) for en, de in PAIRS)]
FLAT = "".join(f"{id}\t{de}\t{en}".replace("\n", " ") + "\n" for id, de, en in ROWS).encode()
UNITS = [unit(EN_us=escape(en), de=de) for en, de in PAIRS]
MAP = pyarrow.schema({"translation": pyarrow.map_(pyarrow.string(), pyarrow.string())})
# Each file's content, its columns, and where its third and fourth pairs are.
FILES = {
    "header.tsv": (FLAT, ["en", "de"], "line 4", 5),
    "numbers.txt": (FLAT.partition(b"\n")[2], [3, 2], "line 3", 4),
    "quoted.tsv": (table(ROWS, delimiter="\t"), ["en", "de"], "line 5", 6),
    "commas.csv": (table(ROWS), ["EN", "de"], "line 5", 6),
    "numbers.csv.gz": (gzipped(table(ROWS[1:])), ["3", "2"], "line 4", 5),
    "excel.csv": (("sep=;\r\n" + table(ROWS, delimiter=";").decode()).encode("utf-16"), ["en", "de"], "line 6", 7),
    "nested.jsonl": (b"\n" + jsonl(TRANSLATIONS), KEYS, "line 4", 5),
    "own.jsonl": (jsonl(TRANSLATIONS), [], "line 3", 4),
    "array.json": (json.dumps(TRANSLATIONS).encode(), KEYS, "element 3", 4),
    "struct.parquet": (parquet(TRANSLATIONS), KEYS, "row 3", 4),
    "map.parquet": (parquet(TRANSLATIONS, MAP), KEYS, "row 3", 4),
    "flat.parquet": (parquet([{"a.b": en, "c": de} for en, de in PAIRS]), ["a.b", "2"], "row 3", 4),
    "own.arrow": (arrow(TRANSLATIONS), [], "row 3", 4),
    "wide.tmx": (tmx(UNITS, "utf-16"), ["en", "DE-de"], "line 12", 16),
    "latin.tmx.gz": (gzipped(tmx(UNITS, "iso-8859-1")), [], "line 12", 16),
    "one-line.tmx": (tmx(UNITS).replace(b">\n", b">"), ["en", "de"], "unit 3", 4),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_pairs_gives_the_plain_result_and_its_own_places(tmp_path, clean, name):
    data, columns, third, fourth = FILES[name]
    url = f"memory://{tmp_path.name}/{name}"
    fsspec.filesystem("memory").pipe(url, data)
    for source, shard_size in (saved(tmp_path / name, data), "30"), (url, "1MB"):
        summary = run_tlm(tmp_path, input_pairs=source, columns=columns, dedup=True, shard_size=shard_size)
        assert pairs_in(tmp_path) == clean
        assert (summary["counts"]["read"], summary["counts"]["kept"]) == (4, 3)
        [first], [place] = (DataSets.at(str(tmp_path / "out")).item("train.0", n)["source"] for n in (0, 2))
        listing = (tmp_path / "out/dropped_duplicate.tsv").read_text()
        assert listing.endswith(f"{name}\t{fourth}\trepeats\t{first}\n")
        assert place.endswith(f"{name}, {third}")


BROKEN = {
    "short.tsv": (b"a\tb\nc\ne\tf\n", [], "malformed", "line 2: expected 2"),
    "bytes.tsv": (b"x\ty\na\tb\nc\t\xff\ne\tf\n", ["x", "y"], "not_utf8", "line 3: byte 0xff"),
    "comma.csv": (b"x,y\na,b\nc,c,d\ne,f\n", ["x", "y"], "malformed", "line 3: expected 2 columns, found 3"),
    "unclosed.csv": (b'x,y\nc,"d\na,b\ne,f\n', ["x", "y"], "malformed", "line 2: its quoting is broken"),
    "null.jsonl": (
        jsonl({"x": x, "y": y} for x, y in ["ab", ("c", None), "ef"]),
        "xy",
        "no_text",
        "line 2: `y` is null",
    ),
    "null.parquet": (parquet([{"x": x, "y": y} for x, y in ["ab", (None, "d"), "ef"]]), "xy", "no_text", "row 2: `x`"),
    "entity.tmx": (
        tmx(unit(x=x, y=y) for x, y in ["ab", ("&nbsp;", "d"), "ef"]),
        "xy",
        "malformed",
        "line 7: the XML entity",
    ),
    **{
        f"{name}.tmx": (
            tmx([unit(x="a", y="b"), broken, unit(x="e", y="f")], doctype="").replace(b"BYTE", b"\xff"),
            "xy",
            "malformed",
            "line 7: not well-formed XML",
        )
        for name, broken in {
            "control": unit(x="c\vc", y="d"),
            "reference": unit(x="c", y="d&#xB;d"),
            "ampersand": unit(x="c & c", y="d < d"),
            "undeclared": unit(x="&nbsp;", y="d"),
            "byte": unit(x="cBYTE", y="d"),
            "attribute": unit(x="c", y="d").replace("<tu>", '<tu id="\x01">'),
            "unclosed": unit(x="c", y="d").replace("</tu>", ""),
        }.items()
    },
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_pair_is_named_or_skipped_and_counted(tmp_path, name):
    data, columns, reason, message = BROKEN[name]
    sound, options = expected(tmp_path, ["ab", "ef"]), {"input_pairs": saved(tmp_path / name, data)}
    with pytest.raises(InputError, match=f"{name}, {message}"):
        run_tlm(tmp_path, columns=list(columns), **options)
    summary = run_tlm(tmp_path, columns=list(columns), on_error="skip", dedup=True, **options)
    assert summary["counts"] == {"read": 3, "kept": 2, "dropped": {reason: 1}}
    assert any(f"{name}, {message.partition(':')[0]}." in warning for warning in summary["warnings"])
    assert pairs_in(tmp_path) == sound


def test_a_broken_line_of_one_side_drops_its_pair(tmp_path):
    sides = {"input_src": saved(tmp_path / "a", b"a\nc\ne\n"), "input_trg": saved(tmp_path / "b", b"b\n\xff\nf\n")}
    summary = run_tlm(tmp_path, on_error="skip", legacy=True, **sides)
    assert summary["counts"] == {"read": 3, "kept": 2, "dropped": {"not_utf8": 1}}
    assert any("/b, line 2." in warning for warning in summary["warnings"])


REFUSED = {
    "language.tmx": (tmx(UNITS), ["en", "fr"], "no text in `fr`. Its languages are: en-us, de"),
    "variants.tmx": (tmx([unit(en="a", zh_CN="b", zh_TW="c")]), ["en", "zh"], "line 3: `zh` could be zh-cn, zh-tw"),
    "three.tmx": (tmx([unit(en="a", de="b", fr="c")]), [], "--columns A B. Its languages are: en, de, fr"),
    "cut.tmx": (tmx(UNITS)[:-20], ["en", "de"], "line 19: not well-formed XML"),
    "entity.tmx": (tmx(UNITS, doctype='<!DOCTYPE tmx [<!ENTITY a "b">]>'), ["en", "de"], "entities are not expanded"),
    "other.xml": (b"<?xml version='1.0'?><xliff/>", ["en", "de"], "not TMX"),
    "name.csv": (table(ROWS), ["en", "fr"], "no column `fr`. Its first row is: id, de, en"),
    "number.tsv": (FLAT, ["1", "4"], "no column 4: it has 3"),
    "twice.csv": (b"en,de,de\na,b,c\n", ["en", "de"], "2 columns are called `de`"),
    "hollow.csv": (b"en,de\n", ["en", "de"], "has no rows"),
    "hollow.tsv": (b"en\tde\n", ["en", "de"], "has no rows"),
    "key.jsonl": (jsonl(TRANSLATIONS), ["en", "de"], "The fields are: id, translation.en, translation.de"),
    "key.parquet": (parquet(TRANSLATIONS), ["en", "de"], "Its columns are: id, translation.en, translation.de"),
    "text.parquet": (jsonl(TRANSLATIONS), KEYS, "is not valid Parquet or Arrow"),
    "joined.arrow": (arrow(TRANSLATIONS) * 2, KEYS, "marker is missing or misplaced"),
    "cut.arrow": (arrow(TRANSLATIONS)[:-30], KEYS, "the Arrow file is truncated"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name):
    data, columns, message = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        run_tlm(tmp_path, input_pairs=saved(tmp_path / name, data), columns=columns)


def test_tmx_loses_its_markup_and_counts_a_missing_language(tmp_path):
    marked = '<bpt i="1">&lt;b title="<sub>no</sub>"></bpt>a<ept i="1">&lt;/b></ept> <hi>b</hi><ph>{1}</ph>'
    units = [unit(en_GB="no", en=marked, de="<![CDATA[c <]]>"), unit(en="alone")]
    sound = expected(tmp_path, [("a b", "c <")])
    summary = run_tlm(tmp_path, input_pairs=saved(tmp_path / "a.tmx", tmx(units)), columns=["en", "de"])
    assert (pairs_in(tmp_path), summary["counts"]["dropped"]) == (sound, {"empty": 1})


def tmx_texts(folder, cache, data):
    [source] = open_texts(saved(folder / "a.tmx", data), cache)
    return dict(Tmx(Keys(("en",), "--columns", "pair")).records(source))


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ('Shut<ph type="lb"/>it', "Shut it"),
        ("Stop.<ph>&lt;br/></ph><ph>&lt;br/></ph>Go", "Stop. Go"),
        ('one<ept i="1">&lt;/li></ept><bpt i="2">&lt;li></bpt>two', "one two"),
        (r"one<ut>{\tab}</ut>two", "one two"),
        ('<ph type="lb"/>one <ph type="lb"/>two<ph type="lb"/>', "one two"),
        ('Shut<ph x="1" type="7"/>it<ph>{1}</ph>.', "Shut it."),
        ('un<bpt i="1">&lt;b></bpt>tie<ept i="1">&lt;/b></ept>d', "untied"),
        ("mill<ph>&amp;shy;</ph>stone H<ph>&lt;sub></ph>2", "millstone H2"),
        ("水<ph>{1}</ph>车", "水车"),
    ],
)
def test_tmx_markup_that_separates_words_leaves_a_space(tmp_path, cache, segment, text):
    assert tmx_texts(tmp_path, cache, tmx([unit(en=segment)])) == {3: {"en": text}}


@pytest.mark.parametrize("block", [5, 1 << 16])
def test_tmx_units_keep_their_lines_after_broken_ones(tmp_path, cache, monkeypatch, block):
    monkeypatch.setattr("shardmill.readers.text.tmx._BLOCK", block)
    texts = ["\v", "é", "\v", "&" + "é" * 99, "b", "\v"]
    found = tmx_texts(tmp_path, cache, tmx(unit(en=text) for text in texts))
    assert list(found) == [3, 6, 9, 12, 15, 18]
    assert {line: each for line, each in found.items() if isinstance(each, dict)} == {6: {"en": "é"}, 15: {"en": "b"}}


@pytest.mark.parametrize(("declared", "pair"), [("EN", "ab"), ("en-US", "ab"), ("*all*", "ba")])
def test_the_source_of_tmx_is_the_language_that_its_header_names(tmp_path, declared, pair):
    sound = expected(tmp_path, [pair])
    data = tmx([unit(de="b", en="a")]).replace(b"<header", f'<header srclang="{declared}"'.encode())
    run_tlm(tmp_path, input_pairs=saved(tmp_path / "a.tmx", data))
    assert pairs_in(tmp_path) == sound


def test_a_slip_is_found_in_tmx(tmp_path):
    lines = sentences(301, 0)
    source = saved(tmp_path / "a.tmx", tmx(unit(en=en, de=de) for en, de in zip(lines[1:], lines, strict=False)))
    assert "(shift +1)" in json.dumps(run_tlm(tmp_path, input_pairs=source))


def test_sources_may_differ_in_format_and_language(tmp_path):
    sound = expected(tmp_path, ["ab", "cd", "ef"])
    files = {
        "de": saved(tmp_path / "de.tmx", tmx([unit(en="a", de="b")])),
        "es": saved(tmp_path / "es.tsv", b"c\td\n"),
        "fr": saved(tmp_path / "fr.parquet", parquet([{"translation": {"en": "e", "fr": "f"}}])),
    }
    run_tlm(tmp_path, sources=files)
    assert pairs_in(tmp_path) == sound


MANY = [{"en": f"{'word ' * number}one", "de": "eins", "fr": "un " * (9 - number)} for number in range(8)]


@pytest.mark.parametrize(
    "columns", [["de=en,de", "fr=3, 1"], {"de": ["en", "de"], "fr": [3, 1]}, {"de": "en,de", "fr": "fr,en"}]
)
def test_each_source_may_have_its_own_columns(tmp_path, columns):
    pairs = [*((row["en"], row["de"]) for row in MANY), *((row["fr"], row["en"]) for row in MANY), "ab"]
    sound, many = expected(tmp_path, pairs), saved(tmp_path / "many.csv", table([MANY[0], *map(dict.values, MANY)]))
    columnar = saved(tmp_path / "many.parquet", parquet(MANY))
    sources = {"de": many, "fr": columnar, "es": saved(tmp_path / "es.tsv", b"a\tb\n")}
    run_tlm(tmp_path, sources=sources, columns=columns, shard_size="50")
    assert pairs_in(tmp_path) == sound


def test_a_file_that_is_read_with_several_columns_keeps_its_line_numbers(tmp_path):
    # The two copies in the cache have lines that end at the same offsets, but with other numbers.
    many = saved(tmp_path / "a.parquet", parquet([{"en": "a", "de": "b", "fr": "c" * 11}] * 6))
    run_tlm(tmp_path, sources={"de": many, "fr": many}, columns=["de=en,de", "fr=en,fr"], shard_size="1")
    places = [DataSets.at(str(tmp_path / "out")).item("train.0", item)["source"] for item in range(12)]
    assert places == [[f"{many}, row {row}"] for row in range(1, 7)] * 2


def test_two_columns_hold_for_every_source(tmp_path):
    sound = expected(tmp_path, ["ab", "cd", "ef"])
    sides = f"{write_lines(tmp_path / 'en', 'e')},{write_lines(tmp_path / 'de', 'f')}"
    files = saved(tmp_path / "a.tmx", tmx([unit(de="b", en="a")])), saved(tmp_path / "b.csv", b"de,en\nd,c\n")
    run_tlm(tmp_path, sources={"a": files[0], "b": files[1], "c": sides}, columns=["en", "de"])
    assert pairs_in(tmp_path) == sound


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["c=en,de"], "names `c`, but the sources with a file of pairs are: a"),
        (["b=en,de"], "names `b`"),
        (["a=en"], "two different columns"),
        (["a=en,"], "two different columns"),
        (["en", "en"], "two different columns"),
    ],
)
def test_columns_that_fit_no_source_are_refused(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        run_tlm(tmp_path, sources={"a": "a.csv", "b": "b.en,b.de"}, columns=columns)


def test_the_users_filter_never_sees_a_broken_record(tmp_path):
    source = saved(tmp_path / "a.jsonl", b'{"x": "a", "y": "b"}\n\n{"x": "c"}\n')
    options = {"columns": ["x", "y"], "legacy": True, "on_error": "skip", "filter": lambda x, y: x[0] != y[0]}
    assert run_tlm(tmp_path, input_pairs=source, **options)["counts"]["dropped"]["no_text"] == 1


@pytest.mark.parametrize(("name", "data"), [("a.tsv", FLAT), ("a.csv", table(ROWS))])
def test_a_header_above_numbered_columns_is_not_trained_on(tmp_path, clean, name, data):
    summary = run_tlm(tmp_path, input_pairs=saved(tmp_path / name, data), columns=[3, 2], dedup=True)
    assert pairs_in(tmp_path) == clean
    assert any("(en, de) was taken for a header" in warning for warning in summary["warnings"])
