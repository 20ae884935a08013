"""Pages, crawls, whole files, JSON arrays and archives, through the flow."""

import gzip
import io
import json
import shutil
import tarfile
import textwrap
import zipfile
from pathlib import Path

import pytest

import shardmill
from helpers.crawls import article, page, record, response, write_warc
from helpers.support import computed
from helpers.text_runs import clean
from shardmill import InputError
from shardmill.storage.inputs import members


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_tree(files, folder="in"):
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def crawl(count):
    return [response(f"https://a.example/{number}", page(article(number))) for number in range(count)]


@pytest.mark.parametrize("extractor", ["accurate", "fast"])
def test_a_page_gives_its_main_text_in_its_own_encoding(extractor):
    text = f"{article(1)} Café “crème”."
    pages = {
        "a.html": page(text),
        "b/c.htm": page(text, '<meta charset="windows-1252">').encode("cp1252"),
        "deep.html": page(text).replace("<article>", "<div>" * 300 + "<article>"),
        "empty.html": "<html><body></body></html>",
        "saved": page(text),
    }
    summary, records = clean(write_tree(pages), extractor=extractor)
    assert [each["path"] for each in records] == ["a.html", "b/c.htm", "deep.html", "saved"]
    assert [each["text"].split() for each in records] == [text.split()] * 4
    assert summary["counts"]["dropped"] == {"no_main_text": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_long_scripts_around_the_text_do_not_hide_its_encoding(encoding):
    script, text = f"<script>{'var a = 1; ' * 20_000}</script>", f"{article(1)} The café’s crème brûlée – déjà vu."
    write_tree({"a.html": (page(text, script) + script).encode(encoding)})
    assert clean("in")[1] == [{"text": text, "path": "a.html"}]


def test_document_file_keeps_markup_and_any_line_end_is_one_line_break():
    write_tree({"a.html": "<p>{{ name }}</p>\r\n"})
    assert clean("in", document="file")[1] == [{"text": "<p>{{ name }}</p>\n", "path": "a.html"}]


def test_a_crawl_gives_the_same_records_for_any_shard_size_and_runner():
    body = page(f"{article(50)} Привет.")
    others = [
        record("warcinfo", "", b"software: test", "application/warc-fields"),
        response("https://a.example/gone", page(article(9)), status="404 Not Found"),
        response("https://a.example/logo", b"\x89PNG\0", "image/png"),
        response(
            "https://a.example/ru",
            gzip.compress(body.encode("cp1251")),
            "text/html; charset=windows-1251",
            headers="Content-Encoding: gzip\r\n",
        ),
        record("conversion", "https://a.example/wet", b"Plain text.\r\n\r\nWARC/1.0\r\nis quoted here.", "text/plain"),
    ]
    write_warc(Path("a.warc.gz"), others + crawl(6))
    summary, records = clean("a.warc.gz")
    assert summary["counts"] == {"read": 10, "kept": 8, "dropped": {"not_a_page": 2}}
    assert records[0]["text"].endswith("Привет.")
    assert records[1]["text"].endswith("is quoted here.")
    assert records[2] == {"text": article(0), "url": "https://a.example/0", "date": "2026-05-01T10:00:00Z"}
    assert clean("a.warc.gz", shard_size="2kB", runner="process", workers=2, output="other")[1] == records
    assert shardmill.inspect("other", item=7)["source"] == [f"{Path('a.warc.gz').resolve()}, record 10"]
    assert "extract" not in computed(clean("a.warc.gz", tokenizer="bytes")[0])


@pytest.mark.parametrize(
    ("broken", "reason", "cause"),
    [
        (lambda: record("response", "u", b"HTTP/1.1 200 OK\r\n\r\n" + bytes(99))[:-50], "malformed", "cut short"),
        (lambda: b"not a record\r\n\r\n", "malformed", "header is damaged"),
        (lambda: response("u", "<div>" * 6000), "too_large", "nested over 5,000 levels"),
        (
            lambda: response("u", gzip.compress(b" " * (21 << 20)), headers="Content-Encoding: gzip\r\n"),
            "too_large",
            "limit of 20 MB",
        ),
    ],
)
def test_a_broken_record_of_a_crawl_is_named_or_skipped(broken, reason, cause):
    first, second, third = crawl(3)
    write_warc(Path("a.warc"), [first, second, broken(), third])
    with pytest.raises(InputError, match=f"a.warc, record 3: .*{cause}"):
        clean("a.warc", shard_size="2kB")
    summary, records = clean("a.warc", on_error="skip")
    assert (summary["counts"]["dropped"], [each["text"] for each in records]) == (
        {reason: 1},
        list(map(article, range(3))),
    )


CODE = {f"pkg/m{number}.py": f"import os\nimport os\n\nx = {number}\n\n" for number in range(10)}
CODE |= {
    "pkg/_inner/a.py": "a = 1\n",
    "Makefile": "all:\n\techo\n",
    "package.json": '{"a": 1}',
    "train.py": "b\n",
    "tests/test_a.py": "c\n",
}
LEFT_OUT = {".git/config": "[core]\n", "logo.png": b"\x89PNG\0\0", "pkg/__pycache__/m.pyc": b"\0"}


@pytest.mark.parametrize("form", ["", "zip", "tar", "gztar", "xztar"])
def test_each_file_of_a_repository_is_one_document(form):
    write_tree(CODE | LEFT_OUT)
    summary, records = clean(shutil.make_archive("code", form, "in") if form else "in", dedup=True)
    assert {each["path"]: each["text"] for each in records} == CODE
    assert all(name in " ".join(summary["warnings"]) for name in (".git", "logo.png", "__pycache__"))


def test_notes_beside_data_stay_out_and_document_overrides():
    write_tree({"a.jsonl": '{"text": "one"}\n', "notes.md": "a\nb\n", "make.py": "c\n"})
    assert clean("in")[1] == [{"text": "one"}]
    assert clean("in/notes.md")[1] == [{"text": "a\nb\n", "path": "notes.md"}]
    assert clean("in/notes.md", document="line")[1] == [{"text": "a"}, {"text": "b"}]


def test_a_wrapped_book_needs_a_choice():
    paragraphs = article(1, paragraphs=20).split("\n")
    Path("book.txt").write_text(book := "\n\n".join(textwrap.fill(each, 70) for each in paragraphs))
    with pytest.raises(InputError, match=r"wrapped at about \d+ characters.*--document paragraph"):
        clean("book.txt")
    assert [each["text"] for each in clean("book.txt", document="paragraph")[1]] == paragraphs
    assert [each["text"] for each in clean("book.txt", document="file")[1]] == [book]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array(indent):
    records = [{"text": f"é {number}", "meta": {"score": number / 2}} for number in range(4)]
    Path("a.json").write_text(text := json.dumps(records, indent=indent))
    assert clean("a.json")[1] == records
    Path("a.json").write_text(text[:-12])
    with pytest.raises(InputError, match=r"a\.json, element 4: not valid JSON"):
        clean("a.json")


def test_no_member_is_written_outside_the_cache(tmp_path):
    with tarfile.open("a.tar", "w") as archive:
        for name in "../escaped.txt", f"{tmp_path}/absolute.txt":
            (entry := tarfile.TarInfo(name)).size = 2
            archive.addfile(entry, io.BytesIO(b"a\n"))
        (link := tarfile.TarInfo("link.txt")).type, link.linkname = tarfile.SYMTYPE, "a.tar"
        archive.addfile(link)
    summary, records = clean("a.tar")
    assert records == [{"text": "a"}] * 2
    assert "link.txt" in " ".join(summary["warnings"])
    assert not [*tmp_path.glob("*.txt"), *tmp_path.parent.glob("*.txt")]


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_a_truncated_archive_is_an_error(form):
    archive = Path(shutil.make_archive("a", form, write_tree({f"{n}.txt": article(n, 30) for n in range(3)})))
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2])
    with pytest.raises(InputError, match="the archive cannot be read"):
        clean(archive)


def test_an_archive_that_expands_too_far_is_refused(monkeypatch):
    monkeypatch.setattr(members, "ALWAYS_ALLOWED", 1000)
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", "a" * 1_000_000)
    with pytest.raises(InputError, match="over 200 times its size"):
        clean("a.zip")


def test_a_sample_extracts_few_pages_and_leaves_the_output():
    write_warc(Path("a.warc"), crawl(40))
    whole = clean("a.warc")[1]
    summary, records = clean("a.warc", sample=8, shard_size="3kB")
    assert (summary["counts"]["read"], len(records)) == (8, 8)
    assert all(each in whole for each in records)
    assert records == clean("a.warc", sample=8)[1] != whole[:8]
    assert len(Path("out/corpus.jsonl").read_text().splitlines()) == 40
    shardmill.verify("out")
