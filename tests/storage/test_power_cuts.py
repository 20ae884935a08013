"""What is published is on the disk before the manifest names it, and what is only cached is never trusted."""

import os

import pytest

from helpers.jobs import FLOWS, make_job, run_inline
from helpers.support import data_files, snapshot


@pytest.mark.parametrize("flow", ["corpus", "atoms"])
def test_files_and_their_names_are_flushed_before_the_manifest_appears(flow, tmp_path, monkeypatch):
    output, steps, fsync, replace = tmp_path / "new/out", [], os.fsync, os.replace

    def noted_fsync(descriptor):
        fsync(descriptor)
        steps.append(os.fstat(descriptor).st_ino)

    def noted_replace(source, target):
        replace(source, target)
        steps.append(str(target))

    monkeypatch.setattr(os, "fsync", noted_fsync)
    monkeypatch.setattr(os, "replace", noted_replace)
    run_inline(flow, make_job(flow, tmp_path), output)
    named = steps.index(f"{output}/manifest.json")
    for path in (output / name for name in snapshot(output)):
        moved = steps.index(str(path))
        assert path.stat().st_ino in steps[:moved]
        assert path.parent.stat().st_ino in (steps[moved:named] if moved < named else steps[named:])
    assert {output.parent.stat().st_ino, tmp_path.stat().st_ino} <= set(steps[:named])
    records = [path for path in output.glob(".shardmill/origins/*") if path.suffix != ".json"]
    assert records
    assert all(path.stat().st_ino in steps[: steps.index(str(path))] for path in records)
    cached = {path.stat().st_ino for path in output.glob(".shardmill/cache/*/*.arrays")}
    assert cached
    assert len(cached & set(steps)) <= 1


@pytest.mark.parametrize("left", [lambda data: data[: len(data) // 2], lambda data: bytes(len(data))])
@pytest.mark.parametrize("flow", FLOWS)
def test_a_cache_that_was_not_flushed_is_never_misread(flow, left, tmp_path):
    output, job = tmp_path / "out", make_job(flow, tmp_path / "in") | {"shard_size": "32kB"}
    run_inline(flow, job, output)
    expected = data_files(output)
    # The receipts have reached the disk, but not what they vouch for.
    for path in output.glob(".shardmill/**/*"):
        if path.is_file() and path.suffix not in (".receipt", ".note"):
            path.write_bytes(left(path.read_bytes()))
    run_inline(flow, job, output)
    assert data_files(output) == expected
