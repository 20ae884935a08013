"""What a folder holds: all of it, or an error. `glob`, and fsspec's `find` and `walk`, skip what they cannot list."""

import errno
import os
from typing import Any, Literal

from shardmill.errors import InputError
from shardmill.storage import files
from shardmill.storage.stores.urls import is_local

Kind = Literal["file", "folder", "loop"]


def entries(folder: str) -> list[tuple[str, Kind]]:
    """The name and kind of everything directly in a folder. A link has the kind of its target."""
    try:
        if is_local(folder):
            with os.scandir(folder) as found:
                return sorted((entry.name, _kind(entry)) for entry in found)
        return sorted(_remote_entries(*files.locate(folder)))
    except PermissionError as error:
        raise InputError(f"{error.filename or folder} cannot be listed: permission denied.") from None


def _kind(entry: os.DirEntry[str]) -> Kind:
    try:
        return "folder" if entry.is_dir() else "file"
    except OSError as error:
        if error.errno == errno.ELOOP:
            return "loop"
        raise


def _remote_entries(filesystem: Any, path: str) -> set[tuple[str, Kind]]:
    found: set[tuple[str, Kind]] = set()
    for info in filesystem.ls(path, detail=True):
        full_name = info["name"].strip("/")
        # An object store may list a marker for the folder itself.
        if full_name == path.strip("/"):
            continue
        found.add((full_name.rpartition("/")[2], "folder" if info["type"] == "directory" else "file"))
    return found
