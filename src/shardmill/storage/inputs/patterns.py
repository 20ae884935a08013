"""From the paths, globs and folders that a user names to the files that they stand for."""

import glob
import os
import re
import socket
from collections.abc import Callable
from dataclasses import dataclass

from fsspec.utils import glob_translate

from shardmill.errors import InputError, redact
from shardmill.storage import files


@dataclass(frozen=True)
class InputFile:
    url: str
    size: int
    stamp: str
    # False for a member of a glob or folder.
    named: bool = True

    @property
    def name(self) -> str:
        return redact(self.url)

    def check_unchanged(self) -> None:
        try:
            unchanged = files.stat(self.url)[1] == self.stamp
        except FileNotFoundError:
            raise InputError(
                f"{self.name} is not there for {socket.gethostname()}. "
                "It was removed during the run, or is not shared with that machine."
            ) from None
        if not unchanged:
            raise InputError(f"{self.name} changed during the run. Run again once it is complete.")


def expand(pattern: str, is_ours: Callable[[str], bool] = lambda url: False) -> list[InputFile]:
    """A file, or the visible files of a glob or folder in sorted order, less those that `is_ours`."""
    url = files.absolute(pattern)
    kind = files.kind_of(url)
    if kind == "file":
        return [_describe(url, named=True)]
    if kind == "other":
        raise InputError(f"{pattern} is a pipe or a device, which cannot be read twice. Save it as a file.")
    is_folder = kind == "directory"
    if not is_folder and not glob.has_magic(pattern):
        raise InputError(f"{pattern}: no such file or folder.")
    urls = _files_below(url) if is_folder else _glob(pattern)
    urls = sorted(found for found in set(urls) if not is_ours(found))
    if not urls:
        raise InputError(f"{pattern}: {'the folder has' if is_folder else 'the glob matches'} no files.")
    return files.in_threads(lambda found: _describe(found, named=False), urls, files.SMALL_REQUESTS)


def _describe(url: str, named: bool) -> InputFile:
    if files.is_local(url) and not os.access(url, os.R_OK):
        cause = "permission denied" if os.path.exists(url) else "a link to a missing file"
        raise InputError(f"{url} cannot be read: {cause}.")
    return InputFile(url, *files.stat(url), named)


def _files_below(folder: str) -> list[str]:
    if files.is_local(folder):
        return [path for path in glob.glob(f"{glob.escape(folder)}/**", recursive=True) if not os.path.isdir(path)]
    names = files.list_files(folder)
    return [f"{folder.rstrip('/')}/{name}" for name in names if "/." not in f"/{name}"]


def _glob(pattern: str) -> list[str]:
    if not files.is_local(pattern):
        return _remote_glob(pattern)
    # A leading part that exists is taken as it is spelt, brackets and all.
    folder = files.absolute(pattern)
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    matches = glob.glob(glob.escape(folder) + files.absolute(pattern).removeprefix(folder), recursive=True)
    return [url for match in matches for url in (_files_below(match) if os.path.isdir(match) else [match])]


def _remote_glob(pattern: str) -> list[str]:
    folder = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]
    below = pattern[len(folder) + 1 :]
    matches = re.compile(glob_translate(below)).match
    names = files.list_files(folder, recursive="/" in below or "**" in below)
    return [f"{folder}/{name}" for name in names if matches(name) and "/." not in f"/{name}"]
