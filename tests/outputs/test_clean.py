import shutil
import subprocess
import sys
import uuid
from functools import partial

import pytest

from helpers.jobs import FLOWS, make_job, moved, run_inline, to
from helpers.support import command, computed, flags, gzipped, sentences, snapshot, summary_of, write_lines
from shardmill.errors import InputError
from shardmill.storage.publishing import locks, usage
from shardmill.storage.publishing.output import Output


def stamps(folder):
    """A result that is made again is a new file, which this shows for planning's too."""
    found = (path for path in folder.rglob("[!.]*/*.*") if path.is_file() and "/." not in str(path.relative_to(folder)))
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in found}


def size_of(folder):
    return sum(path.stat().st_size for path in stamps(folder))


def packed_job(folder, seed):
    """Its input is unpacked while the run is planned."""
    folder.mkdir(exist_ok=True)
    (folder / f"{seed}.txt.gz").write_bytes(gzipped("\n".join(sentences(100, seed)).encode()))
    return {"input": folder / f"{seed}.txt.gz", "tokenizer": "bytes", "shard_size": "4kB"}


@pytest.mark.parametrize("flow", FLOWS)
def test_what_is_left_after_unused_is_what_a_fresh_run_makes(flow, made, copy_of, tmp_path, call):
    (job, fresh), output = made(flow), copy_of(flow)
    cache = output / ".shardmill/cache"
    run_inline(flow, job, output, shard_size="16kB")
    run_inline(flow, job, output)
    assert "Freed 0 bytes" not in call("clean", output, "--unused")
    left = {path.relative_to(cache) for path in stamps(cache)}
    assert left == {path.relative_to(fresh / ".shardmill/cache") for path in stamps(fresh / ".shardmill/cache")}
    assert computed(run_inline(flow, job, output)) == {}


def test_an_unpacked_input_is_kept_while_it_is_used(tmp_path, call):
    cache = tmp_path / "out/.shardmill/cache"
    for seed in 0, 1:
        run_inline("corpus", job := packed_job(tmp_path, seed), tmp_path / "out")
    call("clean", tmp_path / "out", "--unused")
    before = stamps(cache)
    assert len(list(cache.glob("unpack/*.plain"))) == 1
    run_inline("corpus", job, tmp_path / "out")
    assert stamps(cache) == before


def test_the_cache_and_leftovers_go_and_nothing_else(copy_of, call):
    output, temporary = copy_of("corpus"), f".{uuid.uuid4().hex}.tmp"
    state = output / ".shardmill"
    published, item = snapshot(output), call("inspect", output, "--item", 7)
    freed = size_of(state / "cache") + 3000
    stale = [state / "staging/corpus.bin", state / temporary, state / "cache/tokenize" / temporary]
    foreign = [output / temporary, state / "notes.tmp", state / "cache/tokenize/notes.txt"]
    for path in stale + foreign:
        write_lines(path, ["x" * 999])
    assert call("clean", output).startswith(f"Freed {freed / 1000:,.1f} kB in ")
    assert [path.exists() for path in stale + foreign] == [False] * 3 + [True] * 3
    assert [path for path in (state / "cache").rglob("*") if path.is_file()] == foreign[2:]
    foreign[0].unlink()
    assert (snapshot(output), call("inspect", output, "--item", 7)) == (published, item)
    with pytest.raises(InputError, match="no record of which"):
        call("clean", output, "--unused")


def test_an_output_in_use_and_a_folder_that_is_none_are_refused(copy_of, tmp_path, call):
    output = copy_of("tlm")
    before = stamps(output / ".shardmill/cache")
    with locks.exclusive(f"{output}/.shardmill", "out"):
        done = command("clean", output)
    assert (done.returncode, stamps(output / ".shardmill/cache")) == (2, before)
    with pytest.raises(InputError, match="no output of shardmill"):
        call("clean", tmp_path)
    assert not (tmp_path / ".shardmill").exists()


@pytest.fixture
def run_shared(tmp_path):
    def run(name, seed, **options):
        job = packed_job(tmp_path, seed) | options
        return run_inline("corpus", job, tmp_path / name, cache_dir=tmp_path / "shared")

    return run


def test_a_shared_cache_keeps_what_any_other_output_uses(run_shared, tmp_path, call):
    cache = tmp_path / "shared/shardmill-stages"
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        run_shared(name, seed)
    call("clean", tmp_path / "c")
    assert f"other outputs use: {tmp_path}/b." in call("clean", tmp_path / "a")
    before = stamps(cache)
    assert len(list(cache.glob("unpack/*.plain"))) == 1
    assert (computed(run_shared("b", 0)), stamps(cache)) == ({}, before)
    shutil.rmtree(tmp_path / "b")
    call("clean", tmp_path / "b", "--cache_dir", tmp_path / "shared")
    assert (stamps(cache), (tmp_path / "b").exists()) == ({}, False)


def test_another_outputs_unfinished_run_keeps_its_work_until_it_is_given_up(run_shared, tmp_path, call):
    cache = tmp_path / "shared/shardmill-stages"
    run_shared("a", 0)
    with pytest.raises(InputError, match="line 1"):
        run_shared("b", 1, input_format="jsonl")
    before = stamps(cache)
    with pytest.raises(InputError, match=f"abandon it with `shardmill clean {tmp_path}/b --cache_dir"):
        call("clean", tmp_path / "a", "--unused")
    assert stamps(cache) == before
    call("clean", tmp_path / "b")
    assert stamps(cache).keys() < before.keys()
    assert computed(run_shared("a", 0)) == {}


def test_a_moved_output_is_known_to_its_shared_cache(run_shared, tmp_path, call):
    for seed in 0, 1:
        run_shared("a", seed)
    (tmp_path / "a").rename(tmp_path / "moved")
    assert "that this output uses" in call("clean", tmp_path / "moved", "--unused")
    (tmp_path / "shared").rename(tmp_path / "cache")
    assert "give its new place with --cache_dir" in call("clean", tmp_path / "moved")
    assert "other outputs" not in call("clean", tmp_path / "moved", "--cache_dir", tmp_path / "cache")
    assert stamps(tmp_path / "cache/shardmill-stages") == {}


@pytest.mark.parametrize(("shared", "flag"), [(True, ""), (True, "--unused"), (False, "--unused")])
def test_a_disk_with_no_free_block_is_cleaned(tmp_path, shared, flag):
    disk = tmp_path / "disk"
    cache_dir = disk / "shared" if shared else ""
    for seed in 0, 1:
        run_inline("corpus", packed_job(tmp_path, seed), disk / "out", cache_dir=cache_dir)
    with pytest.raises(InputError, match="line 1"):
        run_inline("corpus", packed_job(tmp_path, 2), disk / "out", cache_dir=cache_dir, input_format="jsonl")
    script = f"""
        mv disk saved; mkdir disk; mount -t tmpfs -o size=2m tmpfs disk && cp -a saved/. disk || exit 99
        cat /dev/zero > disk/filler 2> /dev/null
        {sys.executable} -m flows clean disk/out {flag} && echo room > disk/new
    """
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_no_run_starts_on_a_cache_that_is_being_cleaned(run_shared, tmp_path):
    cache = Output.at(f"{tmp_path}/a/").cache(f"{tmp_path}/shared")
    with usage.cleaning(cache), pytest.raises(InputError, match="to clean it"):
        run_shared("b", 0)
    mark = write_lines(tmp_path / "shared/shardmill-stages/.outputs/cleaning", ["left by a killed cleaning"])
    run_shared("b", 0)
    assert not mark.exists()


@pytest.mark.outside
@pytest.mark.parametrize(("flow", "runner"), [("tlm", "dask"), ("atoms", "inline")])
def test_the_three_commands_on_an_object_store(flow, runner, store, tmp_path):
    remote, run = f"s3://mill/{uuid.uuid4().hex}", partial(command, env=store.environment)
    job = make_job(flow, tmp_path / "in")
    for path in (tmp_path / "in").iterdir():
        store.pipe_file(f"{remote}/in/{path.name}", gzipped(path.read_bytes()))
    job = moved(job, tmp_path / "in", f"{remote}/in") | to(flow, f"{remote}/out") | {"cache_dir": f"{remote}/cache"}

    def make(**options):
        return summary_of(flow, *flags(job | {"workers": 1} | options), env=store.environment)

    def results():
        return {name for name in store.find(f"{remote}/cache") if "/." not in name}

    make(runner="inline", shard_size="1MB")
    make(runner=runner, shard_size="16kB")
    before = results()
    assert run("clean", f"{remote}/out", "--unused").returncode == 0
    left = results()
    assert left < before
    assert {"unpack", "digests"} | ({"lines"} if flow == "tlm" else set()) <= {name.split("/")[-2] for name in left}
    assert (computed(make(runner="inline", shard_size="16kB")), results()) == ({}, left)
    assert (run("clean", f"{remote}/out").returncode, results()) == (0, set())

    assert f"{remote}/in/" in run("inspect", f"{remote}/out", "--item", 100).stdout
    assert run("verify", f"{remote}/out").returncode == 0
    name = "train.0.bin" if flow == "tlm" else "val/val_0.h5"
    store.pipe_file(f"{remote}/out/{name}", store.cat_file(f"{remote}/out/{name}")[::-1])
    done = run("verify", f"{remote}/out")
    assert (done.returncode, f"{remote}/out/{name} is damaged" in done.stderr) == (1, True)
