import gzip
import io
import os
import tarfile
import zipfile
from types import SimpleNamespace

import pytest
from fsspec.registry import known_implementations

from helpers.inputs import expand, open_texts
from helpers.jobs import run_inline
from helpers.support import items_of, wait_for
from helpers.web_server import web_server
from shardmill.errors import InputError, OutageError, RunError, redact
from shardmill.storage import files, threads
from shardmill.storage import web as web_store
from shardmill.storage.blobs import Blob, block_digests
from shardmill.storage.inputs import sources
from shardmill.storage.urls import has_version, stamp_from


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr(threads, "RETRY_DELAYS", (0, 0, 0))
    with web_server() as server:
        yield server


@pytest.fixture
def documents(tmp_path):
    def run(url):
        run_inline(
            "corpus", {"input": url, "tokenizer": "bytes", "shard_size": "1kB"}, tmp_path / "out", append_eod=False
        )
        return [bytes(item).decode() for item in items_of(tmp_path / "out/corpus")]

    return run


def jsonl(*texts):
    return "".join(f'{{"text": "{text}"}}\n' for text in texts).encode()


def packed(protocol, members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") if protocol == "zip" else tarfile.open(fileobj=stream, mode="w") as archive:
        for name, data in members.items():
            if protocol == "zip":
                archive.writestr(zipfile.ZipInfo(name), data)
            else:
                header = tarfile.TarInfo(name)
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))
    return stream.getvalue()


@pytest.fixture(params=["downloaded", "in place"])
def either_size(request, monkeypatch):
    if request.param == "in place":
        monkeypatch.setattr(sources, "_LARGEST_DOWNLOAD", 0)
    return request.param


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("etags", [True, False])
def test_a_file_on_a_server_takes_a_few_requests(web, documents, either_size, etags, pack):
    web.etags, texts = etags, [f"text {number}" for number in range(10)]
    web.files |= {f"d/{text[-1]}.jsonl": pack(jsonl(text)) for text in texts}
    assert documents(f"{web.url}/d/") == texts
    assert web.requests <= 2 + len(texts) * (4 if either_size == "downloaded" else 9)


def test_a_file_that_changes_on_its_server_while_it_is_read_is_an_error(web, cache, monkeypatch):
    monkeypatch.setattr(sources, "_LARGEST_DOWNLOAD", 0)
    web.files["a"] = b"old\n"
    [source] = open_texts(f"{web.url}/a", cache)
    web.files["a"] = b"new\n"
    with pytest.raises(InputError, match="changed during the run"):
        source.read(0, 4)


@pytest.mark.parametrize(("told", "pauses"), [("70", [70]), ("Thu, 01 Jan 1970 00:02:00 GMT", [100]), ("soon", [])])
def test_a_server_is_left_alone_for_as_long_as_it_asks(web, monkeypatch, told, pauses):
    slept = []
    monkeypatch.setattr(web_store, "time", SimpleNamespace(sleep=slept.append, monotonic=lambda: 5, time=lambda: 20))
    monkeypatch.setattr(web_store, "_paused_until", {})
    web.files["a"], web.failures["a"], web.failure_headers = b"text", [429], {"Retry-After": told}
    assert (files.read_bytes(f"{web.url}/a"), slept) == (b"text", pauses)
    web.failures["a"], web.failure_headers = [503], {"Retry-After": "7200"}
    with pytest.raises(RunError, match="a pause of 120 minutes"):
        files.read_bytes(f"{web.url}/a")


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("ranges", "etags"), [(True, True), (True, False), (False, True), (False, False)])
def test_an_edit_of_the_same_size_on_any_server_is_seen(web, documents, ranges, etags, pack):
    web.ranges, web.etags = ranges, etags
    for word in "old", "new":
        texts = [f"{word} {number}" for number in range(100)]
        web.files["a.jsonl"] = pack(jsonl(*texts))
        assert documents(f"{web.url}/a.jsonl?signature=1") == texts


def test_each_status_has_its_own_error(web):
    web.files["a"], url = b"text", f"{web.url}/a"
    web.failures["a"] = [503, 429]
    assert files.read_bytes(url) == b"text"
    web.failures["a"] = [503] * 4
    with pytest.raises(OutageError, match="503 Service Unavailable"):
        expand(url)
    web.failures["a"] = [403]
    with pytest.raises(InputError, match="403 Forbidden"):
        expand(url)
    with pytest.raises(InputError, match="no such file"):
        expand(f"{url}b?signature=1")


def test_a_folder_on_a_server_is_listed_whole_or_not_at_all(web, documents):
    web.files |= {"d/a.jsonl": jsonl("a"), "d/e/b.jsonl": jsonl("b"), "d/README.md": b"Notes"}
    assert documents(f"{web.url}/d/") == ["a", "b"]
    assert documents(f"{web.url}/d/*.jsonl") == ["a"]
    web.failures["d/e/"] = [500] * 4
    with pytest.raises(OutageError, match="500"):
        expand(f"{web.url}/d/")


def test_a_short_answer_is_not_the_end_of_the_file(web):
    web.files["a"], web.longest_range = bytes(100), 10
    with pytest.raises(OSError, match="expected 100 bytes"), files.open_stream(f"{web.url}/a") as stream:
        stream.read()


def test_a_blob_without_a_version_is_digested(web):
    web.files["a"], web.etags, url = b"old", False, f"{web.url}/a"
    blob = Blob(url, 0, 3, block_digests(url, 0, 3), stamp=files.stat(url)[1])
    assert blob.is_intact()
    web.files["a"] = b"new"
    assert not blob.is_intact()


@pytest.mark.parametrize("protocol", ["zip", "tar"])
def test_members_folders_and_globs_in_an_archive(tmp_path, monkeypatch, web, documents, protocol):
    monkeypatch.chdir(tmp_path)
    for word in "old", "new":
        members = {"d/a.jsonl": jsonl(word), "d/e/b.jsonl": jsonl("b"), "d/README": b"Notes", "z.jsonl": jsonl("z")}
        (tmp_path / "a.pack").write_bytes(packed(protocol, members))
        assert documents(f"{protocol}://d/a.jsonl::a.pack") == [word]
    assert documents(f"{protocol}://d::a.pack") == ["new", "b"]
    assert documents(f"{protocol}://::a.pack") == ["new", "b", "z"]
    assert documents(f"{protocol}://*.jsonl::a.pack") == ["z"]
    web.files["a.pack"], web.ranges = packed(protocol, members), False
    assert documents(f"{protocol}://**/b.*::{web.url}/a.pack") == ["b"]


@pytest.mark.parametrize(("protocol", "at"), [("zip", 40), ("zip", -20), ("tar", 1030)])
def test_a_damaged_archive_is_refused(tmp_path, documents, protocol, at):
    data = bytearray(packed(protocol, {"a.jsonl": jsonl("a"), "b.jsonl": jsonl("b")}))
    data[at] ^= 1
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(InputError, match="the archive cannot be read"):
        documents(f"{protocol}://::{tmp_path}/a")


def test_only_a_stores_own_version_is_trusted():
    for field in "ETag", "etag", "generation", "blob_id":
        assert has_version(stamp_from({"size": 1, field: "a"}))
        assert stamp_from({"size": 1, field: "a"}) != stamp_from({"size": 1, field: "b"})
    for info in {}, {"ETag": 'W/"a"'}, {"etag": None}, {"mtime": 5}:
        assert not has_version(stamp_from({"size": 1, **info}))


def test_an_edit_that_keeps_size_and_time_is_noticed_during_a_run(tmp_path, cache):
    path = tmp_path / "a"
    path.write_text("old\n")
    before, [source] = path.stat(), open_texts(path, cache)

    def edit():
        path.write_text("new\n")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        # The kernel's clock for files ticks only every few milliseconds.
        return path.stat().st_ctime_ns != before.st_ctime_ns

    wait_for(edit)
    with pytest.raises(InputError, match="changed during the run"):
        source.read(0, 4)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(known_implementations, "pond", {"class": "pondfs.Pond", "err": "Install pondfs"})
    with pytest.raises(InputError, match=r"^pond://a: Install pondfs\.$"):
        files.locate("pond://a")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("abfss://data@account.dfs.core.windows.net/a?sig=1", "abfss://data@account.dfs.core.windows.net/a"),
        ("abfss://user:secret@account/a", "abfss://account/a"),
        ("https://token@host/a", "https://host/a"),
        ("zip://d/a@2.txt::https://user:secret@host/a.zip?sig=1", "zip://d/a@2.txt::https://host/a.zip"),
        ("zip://a@?.txt::s3://key:secret@bucket/a.zip", "zip://a@?.txt::s3://bucket/a.zip"),
    ],
)
def test_only_credentials_are_hidden(url, shown):
    assert redact(url) == shown
