import random

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from shardmill.errors import OutageError
from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.publishing import assemble


@pytest.mark.parametrize("seed", range(10))
def test_all_parts_of_an_upload_but_the_last_have_one_size(seed, monkeypatch):
    rng, uploaded = random.Random(seed), {}

    def upload(uploads, url):
        uploaded[url] = [sum(span.size for span in spans) for spans in uploads]
        return lambda: None

    monkeypatch.setattr(assemble, "_upload", upload)
    monkeypatch.setattr(assemble, "MOST_PARTS", rng.choice([3, 10, 10_000]))
    parts = [Blob(f"s3://bucket/{number}", 7, rng.randrange(1 << rng.randrange(28)), ()) for number in range(40)]
    assemble.assemble(parts, "s3://bucket/staging", "s3://bucket/joined")
    assert sum(uploaded["s3://bucket/joined"]) == sum(part.size for part in parts)
    for sizes in uploaded.values():
        assert len(sizes) <= assemble.MOST_PARTS
        assert all(size == sizes[0] >= max(assemble.SMALLEST_PART, sizes[-1]) for size in sizes[:-1])


@pytest.fixture
def slow_copy(tmp_path, monkeypatch):
    """A commit on a store whose copies start as empty files, as Azure's do, and the copies that are under way."""
    folder, pending = f"memory://{tmp_path.name}", []
    files.write_bytes(f"{folder}/part", b"new")
    files.write_bytes(f"{folder}/target", b"old")

    def start_copy(store, source, target, **_):
        store.pipe_file(target, b"")
        pending.append(lambda: store.pipe_file(target, store.cat_file(source)))

    monkeypatch.setattr(MemoryFileSystem, "cp_file", start_copy)
    return assemble.assemble([Blob(f"{folder}/part", 0, 3, ())], f"{folder}/staged", f"{folder}/target"), pending


def test_a_commit_waits_for_the_stores_copy(slow_copy, tmp_path, monkeypatch):
    commit, pending = slow_copy
    monkeypatch.setattr(assemble.time, "sleep", lambda _: pending and pending.pop()())
    commit()
    assert files.read_bytes(f"memory://{tmp_path.name}/target") == b"new"


def test_a_copy_that_never_ends_is_an_error(slow_copy, monkeypatch):
    monkeypatch.setattr(assemble, "_COPY_SECONDS", 0)
    with pytest.raises(OutageError, match="did not finish copying"):
        slow_copy[0]()
