"""From the paths, globs and folders that a user names to the files that they stand for."""

import glob
import os
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from shardmill.errors import InputError, redact
from shardmill.storage import files
from shardmill.storage.inputs.search import Search
from shardmill.storage.stores.urls import real_path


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
                f"{self.name} cannot be found on the host {socket.gethostname()}. "
                "It was removed during the run, or is not shared with that machine."
            ) from None
        if not unchanged:
            raise InputError(f"{self.name} changed during the run. Run again once it is complete.")


@dataclass(frozen=True)
class Expansion:
    """What one path, glob or folder stands for."""

    files: list[InputFile]
    # The URLs of side files, and of further ways to a file or folder that is read anyway.
    side_files: list[str] = field(default_factory=list)
    repeats: list[str] = field(default_factory=list)


def expand(pattern: str, is_ours: Callable[[str], bool] = lambda url: False) -> list[InputFile]:
    """A file, or the data files of a glob or folder in sorted order, less those that `is_ours`."""
    return expansion_of(pattern, is_ours).files


def expansion_of(pattern: str, is_ours: Callable[[str], bool]) -> Expansion:
    url = files.absolute(pattern)
    try:
        kind = files.kind_of(url)
    except PermissionError:
        raise InputError(f"{pattern} cannot be read: permission denied.") from None
    if kind not in ("", "directory"):
        return Expansion([_describe(url, named=True)])
    # The ? that starts a signed URL's query is no wildcard.
    if not kind and not glob.has_magic(redact(pattern)):
        raise InputError(f"{pattern}: no such file or folder.")
    search = Search(url, is_folder=bool(kind), is_ours=is_ours)
    if not search.names:
        but = (
            f" except hidden or non-data files, which are read only if named explicitly: {listed(search.side_files)}"
            if search.side_files
            else ""
        )
        raise InputError(f"{pattern}: {'the folder has' if kind else 'the glob matches'} no files{but}.")
    described = files.in_threads(lambda found: _describe(found, named=False), search.names, files.SMALL_REQUESTS)
    kept, repeats = each_once(described)
    return Expansion(
        files=kept,
        side_files=search.side_files,
        repeats=search.repeats + repeats,
    )


def each_once(found: Iterable[InputFile]) -> tuple[list[InputFile], list[str]]:
    """The distinct files in sorted order, and the URLs of the repeats. A file's own name wins over a link to it."""
    kept: dict[object, InputFile] = {}
    repeats = []
    for file in sorted(found, key=lambda file: (not file.named, real_path(file.url) != file.url, file.url)):
        identity = _identity(file.url)
        if identity in kept:
            repeats.append(file.url)
        else:
            kept[identity] = file
    return sorted(kept.values(), key=lambda file: file.url), repeats


def as_kept(found: Iterable[InputFile], kept: Iterable[InputFile]) -> list[InputFile]:
    """Each of the files in turn, under the name that `each_once` kept for it, unless it was left out."""
    by_identity = {_identity(file.url): file for file in kept}
    return [same for file in found if (same := by_identity.get(_identity(file.url)))]


def listed(urls: Iterable[str], most: int = 20) -> str:
    names = sorted(set(map(redact, urls)))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _identity(url: str) -> object:
    # Only hard links are told by their inode, since some FUSE mounts give all files the same one.
    if files.is_local(url) and (status := os.stat(url)).st_nlink > 1 and status.st_ino:
        return status.st_dev, status.st_ino
    return real_path(url)


def _describe(url: str, named: bool) -> InputFile:
    if files.is_local(url) and not os.access(url, os.R_OK):
        cause = "a link to a missing file" if os.path.islink(url) and not os.path.exists(url) else "permission denied"
        raise InputError(f"{url} cannot be read: {cause}.")
    files.refuse_pipe(url)
    try:
        return InputFile(url, *files.stat(url), named)
    except FileNotFoundError:
        raise InputError(f"{url} appears in its folder's listing, but cannot be opened.") from None
