"""Files as users bring them, through the tlm flow."""

import bz2
import csv
import lzma

import pytest

from flows.tlm import tlm
from helpers.support import BERT, data_files, gzipped, items_of, snapshot, write_lines
from shardmill.errors import InputError
from shardmill.storage.inputs import sources
from shardmill.storage.inputs.unpacking import zstd

SOURCE = ["Café au lait.", "Second line", "Third, and last"]
TARGET = ["Milchkaffee für zwei.", "Zweite Zeile", "Dritte"]
TEXT = "".join(f"{line}\n" for line in SOURCE)
COMPRESSORS = {"gz": gzipped, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


def run(folder, source, **options):
    if isinstance(source, bytes):
        (folder / "source").write_bytes(source)
        source = folder / "source"
    if source:
        options = {"input_src": source, "input_trg": write_lines(folder / "target", TARGET)} | options
    summary = tlm(output=folder / "out", model_name=BERT, shuffle=False, runner="inline", **options)
    return summary["counts"], data_files(folder / "out")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return run(tmp_path_factory.mktemp("clean"), TEXT.encode())


SAVED = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "no final newline": TEXT.rstrip().encode(),
    "blank lines at the end": f"{TEXT}\n \r\n\n".encode(),
    "utf-8 mark": TEXT.encode("utf-8-sig"),
    "utf-16 le": b"\xff\xfe" + TEXT.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16 be with cr": b"\xfe\xff" + TEXT.replace("\n", "\r").encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "padded": TEXT.replace("\n", " \t      \u3000\u00a0\n\u2003 ").rstrip().encode(),
    "compressed utf-16": gzipped(TEXT.encode("utf-16")),
    **{name: compress(TEXT.encode()) for name, compress in COMPRESSORS.items()},
    **{f"two {name} members": c(TEXT.encode()[:9]) + c(TEXT.encode()[9:]) for name, c in COMPRESSORS.items()},
}


@pytest.mark.parametrize("shard_size", ["1", "1MB"])
@pytest.mark.parametrize("form", SAVED)
def test_an_ordinary_file_gives_the_clean_result(tmp_path, clean, form, shard_size):
    assert run(tmp_path, SAVED[form], shard_size=shard_size) == clean


def test_legacy_drops_trailing_blank_lines_only_to_even_the_sides(tmp_path):
    target = write_lines(tmp_path / "longer", [*TARGET, "", "", ""])
    assert run(tmp_path, f"{TEXT}\n".encode(), input_trg=target, legacy=True)[0]["kept"] == 4


def test_another_encoding_is_an_error_until_it_is_named(tmp_path, clean):
    with pytest.raises(InputError, match=r"source, line 3: byte 0xe9 is not UTF-8.*--encoding"):
        run(tmp_path, b"a\nb\ncaf\xe9\n", shard_size="2")
    # The target is UTF-8, and stays so.
    assert run(tmp_path, TEXT.encode("cp1252"), encoding="cp1252") == clean
    with pytest.raises(InputError, match="source, line 2: not valid cp1252"):
        run(tmp_path, b"a\n\x81\nc\n", encoding="cp1252")


def test_utf16_without_a_mark_is_not_misread(tmp_path, clean):
    with pytest.raises(InputError, match="--encoding utf-16-le"):
        run(tmp_path, TEXT.encode("utf-16-le"))
    assert run(tmp_path, TEXT.encode("utf-16-le"), encoding="utf-16-le") == clean


@pytest.mark.parametrize("character", ["\r", "\u2028", "\x85", "\f", "\0"])
def test_only_lf_ends_a_line(tmp_path, clean, character):
    assert run(tmp_path, TEXT.replace("au ", f"au{character} ").encode()) == clean


@pytest.mark.parametrize("form", ["list", "glob", "folder"])
def test_several_files_are_read_in_sorted_order(tmp_path, clean, form):
    folder = tmp_path / "my [raw] données"
    parts = [write_lines(folder / "b.txt", SOURCE[1:]), write_lines(folder / "a [1].txt", [SOURCE[0], ""])]
    write_lines(folder / ".hidden.txt", ["no"])
    assert run(tmp_path, {"list": parts, "glob": f"{folder}/*.txt", "folder": folder}[form]) == clean


def test_files_listed_side_by_side_stay_together(tmp_path, clean):
    left = [write_lines(tmp_path / "a.en", SOURCE[:1]), write_lines(tmp_path / "b.en", SOURCE[1:])]
    right = [write_lines(tmp_path / "z.de", TARGET[:1]), write_lines(tmp_path / "y.de", TARGET[1:])]
    assert run(tmp_path, left, input_trg=right) == clean
    with pytest.raises(InputError, match=r"a.en has 1 lines, but .*y.de has 2 lines"):
        run(tmp_path, left, input_trg=right[::-1])


def test_tsv(tmp_path, clean):
    rows = [f"{source}\t{target}" for source, target in zip(SOURCE, TARGET, strict=True)]
    path = write_lines(tmp_path / "pairs.tsv", [rows[0] + "\r", rows[1] + "\t", rows[2], ""])
    assert run(tmp_path, None, input_tsv=path, shard_size="40") == clean
    for line, columns in (("no tab", 1), ("a\tb\tc", 3)):
        with pytest.raises(InputError, match=f"pairs.tsv, line 2: expected 2 tab-separated columns, found {columns}"):
            run(tmp_path, None, input_tsv=write_lines(path, [rows[0], line]))


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_tsv_as_a_spreadsheet_quotes_it(tmp_path, quoting):
    rows = [('"Stop," she said.', "Halt"), ('"All quoted"', "ganz")]
    plain = run(tmp_path, None, input_tsv=write_lines(tmp_path / "plain.tsv", map("\t".join, rows)))
    with (tmp_path / "saved.tsv").open("w", newline="") as stream:
        csv.writer(stream, "excel-tab", quoting=quoting).writerows(rows)
    assert run(tmp_path, None, input_tsv=tmp_path / "saved.tsv") == plain
    assert items_of(tmp_path / "out/train.0")[1][1] == 107  # the quotation mark of the text


BROKEN = {
    **{f"cut {name}": (c(TEXT.encode())[:-6], "truncated or damaged") for name, c in COMPRESSORS.items()},
    "empty": (b"", "source is empty"),
    "blank": (b"\n \n", "source is empty"),
    "short": (b"a\nb\n", r"source has 2 lines, but .*target has 3 lines"),
    "zip": (b"PK\x03\x04abc\n", "zip archive"),
    "not utf-8": (b"a\nb\n\xff\n", "line 3"),
    "no match": ("nothing/*.txt", "the glob matches no files"),
    "missing": ("nothing.txt", "no such file"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_bad_input_is_named_and_leaves_the_earlier_output_whole(tmp_path, fault):
    run(tmp_path, TEXT.encode())
    before = snapshot(tmp_path / "out")
    with pytest.raises(InputError, match=BROKEN[fault][1]):
        run(tmp_path, BROKEN[fault][0])
    assert snapshot(tmp_path / "out") == before


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="source, line 2: longer than the limit of 1 MB"):
        run(tmp_path, b"a\n" + b"x" * (20 << 20) + b"\nc\n")


def test_every_path_may_be_a_url(tmp_path):
    import fsspec

    store = fsspec.filesystem("memory")
    root = f"memory://{tmp_path.name}"
    store.pipe({f"{root}/a/1.gz": gzipped(TEXT.encode()), f"{root}/b.txt": "\n".join(TARGET).encode()})
    options = {"input_src": f"{root}/a", "input_trg": f"{root}/b*", "model_name": BERT, "runner": "inline"}
    options["shuffle"] = False
    tlm(**options, output=f"{root}/out", shard_size="20")
    again = tlm(**options, output=f"{root}/out", shard_size="20")
    run(tmp_path, TEXT.encode())
    assert items_of(f"{root}/out/train.0") == items_of(tmp_path / "out/train.0")
    assert not any(stage["computed"] for stage in again["stages"].values())
