import os

import pytest

from helpers.support import write_lines
from shardmill.options import cores


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("groups", "files", "slurm", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, "", 64),
        ("0::/", {"cpu.max": "250000 100000"}, "", 3),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "800000 100000"}, "", 4),
        ("0::/a/b", {"a/b/cpu.max": "50000 100000", "other/cpu.max": "max 100000"}, "", 1),
        ("3:cpuset:/\n2:cpu,cpuacct:/a/b", v1("cpu,cpuacct/a", 500_000) | v1("cpu,cpuacct/a/b", -1), "", 5),
        # A container sees its own group as the root.
        ("2:cpu,cpuacct:/docker/abc", v1("cpu", 200_000), "", 2),
        ("0::/", {}, "6", 6),
        ("0::/", {}, "128", 64),
        (None, {}, "0", 64),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, groups, files, slurm, expected):
    for name, content in (files | ({"own": groups} if groups else {})).items():
        write_lines(tmp_path / name, [content])
    monkeypatch.setattr(cores, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "_MOUNTS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    assert cores.usable_cores() == expected
