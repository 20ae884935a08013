"""The one rule for whether a path is ours to replace or remove."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath

from shardmill.storage import files
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.schema import FileEntry
from shardmill.storage.retries import with_retries


def is_ours(prefix: str, name: str, *, entries: Iterable[FileEntry] = (), unmistakable: bool = False) -> bool:
    """Whether the file at `prefix + name` may go, given that a record or a pattern of ours has this name.

    A folder never may. A link in the file's own place may, and its target is left alone. A link on the way to the
    file can lead anywhere, so behind one the name proves nothing unless it is `unmistakable`: the file must hold
    the very bytes of one of the `entries`.
    """
    if not files.is_local(prefix):
        return True
    path = prefix + name
    if os.path.isdir(path):
        return False
    if unmistakable or not any(os.path.islink(prefix + folder) for folder in _folders_of(name)):
        return True
    return holds_one_of(path, entries)


def holds_one_of(url: str, entries: Iterable[FileEntry]) -> bool:
    return files.kind_of(url) == "file" and any(not manifest.damage(url, entry) for entry in entries)


def remove_ours(prefix: str, names: Iterable[str], *, unmistakable: bool = False) -> list[str]:
    """Remove those of the names that are ours, and return them."""
    ours = [name for name in names if is_ours(prefix, name, unmistakable=unmistakable)]
    files.in_threads(lambda name: with_retries(lambda: files.remove(prefix + name)), ours, files.SMALL_REQUESTS)
    return ours


def remove_emptied_folders(prefix: str, names: Iterable[str]) -> None:
    if files.is_local(prefix):
        for folder in sorted({folder for name in names for folder in _folders_of(name)}, reverse=True):
            with suppress(OSError):
                os.rmdir(prefix + folder)


def _folders_of(name: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(name).parents[:-1]]
