"""How many cores this process may use.

loky reads only the root cgroup, and Dask only the process's own. Neither sees a limit on a group in between, as
systemd and Kubernetes set it, nor Slurm's.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OWN_GROUPS = Path("/proc/self/cgroup")
_MOUNTS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    for folder, names in _quota_files():
        # A group without a limit has no such files, or the quota "max" or -1.
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
            limits.append(math.ceil(quota / period))
    return min(limit for limit in limits if limit > 0)


def _quota_files() -> Iterator[tuple[Path, list[str]]]:
    """The folder of each cgroup that holds this process, and its files with the CPU quota and period."""
    try:
        memberships = os.fsdecode(_OWN_GROUPS.read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        group = Path(path.lstrip("/"))
        for level in group, *group.parents:
            if not controllers:
                yield _MOUNTS / level, ["cpu.max"]
            elif "cpu" in controllers.split(","):
                yield _MOUNTS / "cpu" / level, ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
                yield _MOUNTS / controllers / level, ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
