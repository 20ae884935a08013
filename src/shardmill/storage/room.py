"""Refusing a job that cannot fit on the disk."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from pydantic import ByteSize

from shardmill.errors import InputError
from shardmill.storage import files


def check_room(what: str, bytes_by_prefix: Mapping[str, int]) -> None:
    """What lies in those places already counts as room, since it may be this very job's earlier result."""
    by_disk: dict[int, list[tuple[Path, str]]] = {}
    for prefix in filter(files.is_local, bytes_by_prefix):
        folder = next(each for each in (Path(prefix), *Path(prefix).parents) if each.is_dir())
        by_disk.setdefault(os.stat(folder).st_dev, []).append((folder, prefix))
    for places in by_disk.values():
        folder = places[0][0]
        needed, free = sum(bytes_by_prefix[prefix] for _, prefix in places), shutil.disk_usage(folder).free
        if needed > free and needed > free + sum(_stored_bytes([prefix for _, prefix in places]).values()):
            needed_size, free_size = (ByteSize(size).human_readable(decimal=True) for size in (needed, free))
            raise InputError(
                f"{what} needs about {needed_size} on the disk of {folder}, which has {free_size} free. "
                "Ask for less, or put --output or --cache_dir on a larger disk."
            )


def _stored_bytes(prefixes: list[str]) -> dict[Path, int]:
    found = (path for prefix in prefixes if Path(prefix).is_dir() for path in Path(prefix).rglob("*"))
    return {path: path.stat().st_size for path in found if path.is_file()}
