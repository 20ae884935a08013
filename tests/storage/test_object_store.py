"""Inputs, outputs and the cache on a real S3 server, and a Dask cluster that shares nothing else."""

import json
import random
import uuid
from contextlib import ExitStack

import ase.db
import fsspec
import pytest

from helpers.jobs import FLOWS, make_job, moved, run_inline, to
from helpers.mixtures import PACKED, mixed_job, named
from helpers.object_store import BUCKET, SECRET, proxy
from helpers.processes import dask_command, free_ports, service
from helpers.structures import labelled_structures
from helpers.support import command, computed, data_files, flags, gzipped, summary_of, wait_for
from shardmill.loaders import AtomFrames
from shardmill.storage.blobs import Blob
from shardmill.storage.publishing import assemble

pytestmark = pytest.mark.outside


@pytest.fixture
def remote():
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def upload(store, remote, tmp_path):
    def job_on_the_store(flow):
        job = make_job(flow, tmp_path / "in")
        run_inline(flow, job, tmp_path / "local")
        store.put(str(tmp_path / "in"), f"{remote}/in", recursive=True)
        return moved(job, tmp_path / "in", f"{remote}/in") | to(flow, f"{remote}/out")

    return job_on_the_store


@pytest.fixture
def is_as_local(store, remote, tmp_path):
    def compare():
        store.get(f"{remote}/out", str(tmp_path / "fetched"), recursive=True)
        return data_files(tmp_path / "fetched") == data_files(tmp_path / "local") != {}

    return compare


@pytest.fixture(scope="module")
def scheduler(store, tmp_path_factory):
    """Each worker has its own mount namespace, in which the tests' folders and this user's cache are empty."""
    home, [port] = tmp_path_factory.mktemp("cluster"), free_ports(1)
    address = f"tcp://127.0.0.1:{port}"
    private = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', home.parent]
    settings = store.environment | {"XDG_CACHE_HOME": str(home), "TMPDIR": str(home.parent)}
    with ExitStack() as stack:
        started = [stack.enter_context(service(dask_command("scheduler", "--port", port), home / "log"))]
        for _ in range(2):
            worker = [*private, *dask_command("worker", address, "--nthreads", 1, "--memory-limit", 0)]
            started.append(stack.enter_context(service(worker, home / "log", settings, cwd="/")))
        wait_for(lambda: (home / "log").read_text().count("Registered to") == 2)
        assert all(process.listening() == {"127.0.0.1"} for process in started)
        yield {"runner": "dask", "dask_address": address}


@pytest.mark.parametrize("flow", FLOWS)
def test_workers_that_share_only_the_store_give_the_local_bytes(
    flow, upload, is_as_local, scheduler, store, prefect_server
):
    summary_of(flow, *flags(upload(flow) | scheduler), env=store.environment | prefect_server.environment)
    assert is_as_local()


@pytest.mark.parametrize("form", ["extxyz", "aselmdb"])
def test_ases_formats_are_written_and_read_on_the_store(
    form, remote, is_as_local, scheduler, store, prefect_server, tmp_path, monkeypatch
):
    with ase.db.connect(tmp_path / "in.db") as database:
        for atoms in labelled_structures(60):
            database.write(atoms, data=atoms.info)
    store.put_file(str(tmp_path / "in.db"), f"{remote}/in.db")
    job = {"train_file": tmp_path / "in.db", "format": form, "shard_size": "8kB"}
    run_inline("atoms", job, tmp_path / "local")
    job |= {"train_file": f"{remote}/in.db"} | to("atoms", f"{remote}/out") | scheduler
    assert computed(summary_of("atoms", *flags(job), env=store.environment | prefect_server.environment))["parse"] > 1
    assert is_as_local()
    assert command("verify", f"{remote}/out", env=store.environment).returncode == 0
    item = summary_of("inspect", f"{remote}/out", "--item", 50, env=store.environment)
    monkeypatch.setitem(fsspec.config.conf, "s3", store.storage_options)
    for output in f"{remote}/out", tmp_path / "local":
        assert AtomFrames(output)[50]["positions"].tolist() == item["frame"]["positions"]


@pytest.mark.parametrize(("form", "runner"), [("parquet", "dask"), ("megatron", "inline")])
def test_a_mixed_shuffled_and_packed_set_has_the_local_bytes(
    form, runner, remote, is_as_local, store, tmp_path, request
):
    job = mixed_job(tmp_path / "in") | PACKED | {"format": form, "valid_fraction": 0.1}
    run_inline("corpus", job, tmp_path / "local")
    store.put(str(tmp_path / "in"), f"{remote}/in", recursive=True)
    sources = moved(job["sources"], tmp_path / "in", f"{remote}/in")
    job |= {"sources": named(sources), "weights": named(job["weights"]), "output": f"{remote}/out", "runner": runner}
    environment = store.environment
    if runner == "dask":
        job |= request.getfixturevalue("scheduler")
        environment = environment | request.getfixturevalue("prefect_server").environment
    summary_of("corpus", *flags(job), env=environment)
    assert is_as_local()
    assert command("verify", f"{remote}/out", env=store.environment).returncode == 0
    item = summary_of("inspect", f"{remote}/out", "--item", 5, env=store.environment)
    assert all(document["source"].startswith(f"{remote}/in/") for document in item["documents"])
    assert item["ids"] == summary_of("inspect", tmp_path / "local", "--item", 5)["ids"]


def test_workers_that_cannot_reach_the_files_are_named(scheduler, tmp_path, prefect_server):
    job = make_job("corpus", tmp_path) | to("corpus", tmp_path / "out") | scheduler
    done = command("corpus", *flags(job), env=prefect_server.environment)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"cannot reach the files in {tmp_path}/out" in done.stderr


def test_workers_that_cannot_reach_prefect_are_named(upload, scheduler, store):
    closed = f"http://127.0.0.1:{free_ports(1)[0]}/api"
    done = command("corpus", *flags(upload("corpus") | scheduler), env=store.environment | {"PREFECT_API_URL": closed})
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"cannot reach the Prefect server at {closed}" in done.stderr


@pytest.mark.parametrize("flow", ["tlm", "atoms"])
def test_a_store_that_fails_now_and_then_gives_the_same_bytes(flow, upload, is_as_local, store):
    with proxy(store.port, failing_share=0.04) as flaky:
        summary_of(flow, *flags(upload(flow)), "--runner", "inline", env=flaky.environment)
    assert {fault for *_, fault in flaky.requests} == {"", "busy", "no reply", "half a reply"}
    assert is_as_local()


def test_reads_are_ranged_and_a_rerun_reads_no_shard_and_no_output(upload, remote, store):
    arguments = ["corpus", *flags(upload("corpus") | {"shard_size": "20kB"}), "--runner", "inline"]
    with proxy(store.port) as watched:
        summary_of(*arguments, env=watched.environment)
        first = len(watched.requests)
        assert computed(summary_of(*arguments, env=watched.environment)) == {}
    reads = [(at, path, within) for at, (method, path, within, _) in enumerate(watched.requests) if method == "GET"]
    assert all(within for _, path, within in reads if path.endswith(".jsonl"))
    again = [(path, within) for at, path, within in reads if at >= first and path.endswith((".jsonl", ".bin", ".idx"))]
    for path, within in again:
        start, last = map(int, within.removeprefix("bytes=").split("-"))
        assert path.endswith(".jsonl")
        assert last - start < 4096, "planning peeks at the cuts, and reads nothing else"
    assert SECRET.encode() not in store.cat_file(f"{remote}/out/manifest.json")


def test_a_changed_object_is_noticed_through_a_glob(remote, store):
    arguments = ["corpus", "--input", f"{remote}/*.gz", "--output", f"{remote}/out", "--tokenizer", "bytes"]
    for text in "ab", "cd":
        store.pipe_file(f"{remote}/a.jsonl.gz", gzipped(json.dumps({"text": text}).encode()))
        summary_of(*arguments, "--format", "jsonl", "--runner", "inline", env=store.environment)
        assert json.loads(store.cat_file(f"{remote}/out/corpus.jsonl"))["tokens"] == list(text.encode())


@pytest.mark.parametrize("most_parts", [10_000, 2])
def test_parts_of_any_size_are_joined_inside_the_store(most_parts, remote, store, monkeypatch):
    monkeypatch.setattr(assemble, "MOST_PARTS", most_parts)
    monkeypatch.setitem(fsspec.config.conf, "s3", store.storage_options)
    rng = random.Random(0)
    contents = [rng.randbytes(size) for size in (6 << 20, 100, 0, 11 << 20, 3 << 20, 3 << 20, 7)]
    for number, content in enumerate(contents):
        store.pipe_file(f"{remote}/{number}", b"skipped" + content)
    parts = [Blob(f"{remote}/{number}", 7, len(content), ()) for number, content in enumerate(contents)]
    commit = assemble.assemble(parts, f"{remote}/staging", f"{remote}/joined")
    assert not store.exists(f"{remote}/joined")
    commit()
    assert store.cat_file(f"{remote}/joined") == b"".join(contents)


def test_an_object_that_the_user_put_in_place_of_ours_is_kept(upload, remote, store):
    arguments = flags(upload("corpus") | {"runner": "inline", "shard_size": "1MB"})
    summary_of("corpus", *arguments, env=store.environment)
    store.pipe_file(f"{remote}/out/corpus.bin", b"mine")
    done = command("corpus", *arguments, env=store.environment)
    assert (done.returncode, store.cat_file(f"{remote}/out/corpus.bin")) == (2, b"mine")
    assert "corpus.bin was replaced or changed" in done.stderr
