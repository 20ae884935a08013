"""From the paths, globs and folders that a user names to the files that they stand for.

The names in a data set's folder tell which files are not data, and which split a file belongs to.
A search follows the same rules on every store.
"""

import glob
import os
import re
import socket
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from shardmill.errors import InputError, redact
from shardmill.storage import files
from shardmill.storage.files import Kind, entries
from shardmill.storage.inputs.trees import RECORD_SUFFIXES, is_tree
from shardmill.storage.inputs.unpacking import plain_name, suffix_of
from shardmill.storage.publishing.output import STATE
from shardmill.storage.urls import child, real_path, split_archive

_SIDE_NAME = re.compile(
    r"""
    \..* | .*~                                                      # hidden files and backups
    | _[^.=]* | .*_\$folder\$                                       # _SUCCESS, _metadata, _temporary/ and the like
    | cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow                         # what `map` of datasets leaves in a saved set
    | (LICEN[CS]E|COPYING)-[A-Z][\w.-]* | (NOTICE|AUTHORS|CHANGES|VERSION|MANIFEST)(\.(md|txt|rst))?
    | (?i:
        (readme|licen[cs]e|copying|changelog|citation|datasheet)(\.(md|txt|rst|cff|bib|html|pdf))?
        | readme[._-].*\.(md|txt|rst)
        | _?(dataset_infos?|dataset_dict|dataset-metadata|datapackage|croissant|metadata|manifest|state)\.json
        | ((md5|sha\d+)(sums?)?|checksums?)(\.(txt|json))? | .*\.(md5|sha\d+)(sums?)?(\.txt)? | .*\.(crc|sig|lock)
        | .*\.aselmdb-lock | thumbs\.db | desktop\.ini | lost\+found
    )
    """,
    re.VERBOSE | re.DOTALL,
)
# A folder called "license" or "citation" may well hold data.
_SIDE_FOLDER = re.compile(r"\..*|_[^.=]*|lost\+found", re.DOTALL)
# Plain text is input too, so these are side files only beside files of records.
_DOCUMENTATION = (
    ".md",
    ".rst",
    ".html",
    ".pdf",
    ".png",
    ".jpg",
    ".svg",
    ".py",
    ".ipynb",
    ".sh",
    ".yaml",
    ".yml",
    ".toml",
)
# As in train-00002-of-00016.parquet. Short numbers, as in best-3-of-5.txt, may mean anything.
_NUMBERED = re.compile(r"(?P<stem>.*[-_./])(?P<number>\d{3,9})[-_]of[-_](?P<total>\d{3,9})(?!\d)[^/]*")
_TRAINING = {"train", "training"}
_HELD_OUT = {"test", "testing", "valid", "validation", "val", "dev", "eval"}

_EVERYTHING = ("**",)


def is_side_name(name: str, is_folder: bool) -> bool:
    return bool((_SIDE_FOLDER if is_folder else _SIDE_NAME).fullmatch(name))


def documentation_beside_records(names: Iterable[str]) -> set[str]:
    """The notes, pictures and scripts among these names, if the rest include files of records."""
    plain = {name: plain_name(name).lower() for name in names}
    if not any(suffix_of(name) in RECORD_SUFFIXES for name in plain.values()):
        return set()
    return {name for name in plain if plain[name].endswith(_DOCUMENTATION)}


def held_out_beside_training(urls: Collection[str]) -> set[str]:
    """The files that are named as test or validation data, if others are named as training data."""
    # What all paths start with, such as /home/dev/, says nothing about one of them.
    shared = len(os.path.commonprefix(list(urls)).rpartition("/")[0])  # noqa: RUF071
    by_role: dict[bool, set[str]] = {True: set(), False: set()}
    for url in urls:
        for part in url[shared:].partition("?")[0].split("/"):
            words = set(re.findall("[a-z]+", part.lower()))
            is_training, is_held_out = bool(words & _TRAINING), bool(words & _HELD_OUT)
            if is_training != is_held_out:
                by_role[is_training].add(url)
                break
    return by_role[False] if by_role[True] else set()


def missing_parts(names: Iterable[str]) -> list[tuple[str, int, int]]:
    """For each numbered series that is incomplete: its first name, how many parts it has, and how many it should."""
    series: dict[tuple[str, int], dict[int, str]] = {}
    for name in names:
        if found := _NUMBERED.fullmatch(name):
            series.setdefault((found["stem"], int(found["total"])), {})[int(found["number"])] = name
    return [(parts[min(parts)], len(parts), total) for (_, total), parts in series.items() if len(parts) < total]


class _Visit(NamedTuple):
    """A folder to list, its name below the root, and the parts of the glob that are still to match."""

    url: str
    name: str
    parts: tuple[str, ...]


class Search:
    """Making one carries it out. `names` gives each data file's name below the root, by its URL."""

    def __init__(self, url: str, is_folder: bool, is_ours: Callable[[str], bool], takes_trees: bool = False) -> None:
        self.names: dict[str, str] = {}
        self.side_files: list[str] = []
        self.repeats: list[str] = []
        self._is_ours = is_ours
        self._root, parts = (url, _EVERYTHING) if is_folder else _split_glob(url)
        self._waiting = [_Visit(self._root, "", parts)]
        self._seen: set[tuple[str, tuple[str, ...]]] = set()
        self._underscored: list[_Visit] = []
        self._visit_all()
        self.is_tree = takes_trees and is_tree(self.names.values())
        # Hadoop's `_temporary` is no data, but a package's `_internal` is source code.
        while self.is_tree and self._underscored:
            self._waiting, self._underscored = self._underscored, []
            self._visit_all()
        self.side_files += [step.url for step in self._underscored]
        documentation = set() if self.is_tree else documentation_beside_records(self.names.values())
        self.side_files += [found for found, name in self.names.items() if name in documentation]
        self.names = {found: name for found, name in self.names.items() if name not in documentation}

    def _visit_all(self) -> None:
        while self._waiting:
            steps = [step for step in self._next_steps() if self._is_new(step)]
            for step, found in zip(steps, files.in_threads(_list, steps, files.threads_for(self._root)), strict=True):
                for name, kind in found:
                    self._match(step, name, kind, step.parts)

    def _next_steps(self) -> list[_Visit]:
        """Links wait until last, so that a folder is found under its own name if it has one."""
        links = [step for step in self._waiting if _is_link(step.url)]
        folders = [step for step in self._waiting if not _is_link(step.url)]
        self._waiting = links if folders else []
        return list(dict.fromkeys(folders or links))

    def _is_new(self, step: _Visit) -> bool:
        real = real_path(step.url)
        # A link to a folder above the root is a loop too, and would bring in all that lies beside the root.
        leads_up = bool(step.name) and _is_link(step.url) and _holds(real, os.path.realpath(self._root))
        if leads_up or (real, step.parts) in self._seen:
            if _is_link(step.url):
                self.repeats.append(step.url)
            return False
        self._seen.add((real, step.parts))
        return True

    def _match(self, step: _Visit, name: str, kind: Kind, parts: tuple[str, ...]) -> None:
        part, rest = parts[0], parts[1:]
        if part == "**" and rest:
            self._match(step, name, kind, rest)
        if name != part and not fnmatchcase(name, part):
            return
        if kind != "folder" and rest:
            return
        url = child(step.url, name)
        if name == STATE or self._is_ours(url) or (files.is_local(url) and self._is_ours(os.path.realpath(url))):
            return
        visit = _Visit(url, f"{step.name}{name}/", parts if part == "**" else rest or _EVERYTHING)
        if kind == "loop":
            self.repeats.append(url)
        elif _is_side(name, kind, part) and kind == "folder" and name.startswith("_") and name != "__pycache__":
            self._underscored.append(visit)
        elif _is_side(name, kind, part):
            self.side_files.append(url)
        elif kind == "folder":
            self._waiting.append(visit)
        else:
            self.names[url] = step.name + name


def _is_side(name: str, kind: Kind, part: str) -> bool:
    """A glob that spells out such a name, as README* does, asks for it. A tar file may have a folder named `.`."""
    is_asked_for = not part.startswith(("*", "?", "[")) and (
        name == part or is_side_name(part.replace("*", ""), kind == "folder")
    )
    return name != "." and not is_asked_for and is_side_name(name, kind == "folder")


def _list(step: _Visit) -> list[tuple[str, Kind]]:
    try:
        return entries(step.url)
    except FileNotFoundError:
        # A glob may start in a folder that is not there. A folder that was listed must be there.
        if step.name:
            raise
        return []


def _split_glob(url: str) -> tuple[str, tuple[str, ...]]:
    """The folder where the search starts, and the parts of the glob below it."""
    if files.is_local(url):
        # A leading part that exists is taken as it is spelt, brackets and all.
        folder = os.path.dirname(url)
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        return folder, tuple(url.removeprefix(folder).strip("/").split("/"))
    path, archive = split_archive(url)
    protocol, _, below = path.partition("://")
    parts = below.rstrip("/").split("/")
    fixed = next((index for index, part in enumerate(parts) if glob.has_magic(part)), len(parts) - 1)
    folder = f"{protocol}://{'/'.join(parts[:fixed])}"
    return f"{folder}::{archive}" if archive else folder, tuple(parts[fixed:])


def _is_link(url: str) -> bool:
    return files.is_local(url) and os.path.islink(url)


def _holds(folder: str, path: str) -> bool:
    return os.path.commonpath([folder, path]) == folder


@dataclass(frozen=True)
class InputFile:
    url: str
    size: int
    stamp: str
    # False for a member of a glob or folder.
    named: bool = True
    # Whether it is one of a tree of documents. See `trees`.
    is_in_tree: bool = False
    # For a member of an archive, whose `url` is that of its copy in the cache: `ARCHIVE/MEMBER`.
    member: str = ""

    @property
    def name(self) -> str:
        return self.member or redact(self.url)

    @cached_property
    def real_url(self) -> str:
        return real_path(self.url)

    @cached_property
    def identity(self) -> object:
        """The same for every way to one file."""
        # Only hard links are told by their inode, since some FUSE mounts give all files the same one.
        if files.is_local(self.url) and (status := os.stat(self.url)).st_nlink > 1 and status.st_ino:
            return status.st_dev, status.st_ino
        return self.real_url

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


def expansion_of(pattern: str, is_ours: Callable[[str], bool], takes_trees: bool = False) -> Expansion:
    """A file, or the data files of a glob or folder in sorted order, less those that `is_ours`."""
    url = files.absolute(pattern)
    try:
        kind = files.kind_of(url)
    except PermissionError:
        raise InputError(f"{pattern} cannot be read: permission denied.") from None
    if kind not in ("", "directory"):
        return Expansion([describe(url, named=True)])
    # The ? that starts a signed URL's query is no wildcard.
    if not kind and not glob.has_magic(redact(pattern)):
        raise InputError(f"{pattern}: no such file or folder.")
    search = Search(url, is_folder=bool(kind), is_ours=is_ours, takes_trees=takes_trees)
    if not search.names:
        but = (
            f" except hidden or non-data files, which are read only if named explicitly: {listed(search.side_files)}"
            if search.side_files
            else ""
        )
        raise InputError(f"{pattern}: {'the folder has' if kind else 'the glob matches'} no files{but}.")
    described = files.in_threads(
        lambda found: describe(found, False, search.is_tree), search.names, files.SMALL_REQUESTS
    )
    kept, repeats = each_once(described)
    return Expansion(kept, search.side_files, search.repeats + repeats)


def each_once(found: Iterable[InputFile]) -> tuple[list[InputFile], list[str]]:
    """The distinct files in sorted order, and the URLs of the repeats. A file's own name wins over a link to it."""
    kept: dict[object, InputFile] = {}
    repeats = []
    for file in sorted(found, key=lambda file: (not file.named, file.real_url != file.url, file.url)):
        if file.identity in kept:
            repeats.append(file.url)
        else:
            kept[file.identity] = file
    return sorted(kept.values(), key=lambda file: file.url), repeats


def as_kept(found: Iterable[InputFile], kept: Iterable[InputFile]) -> list[InputFile]:
    """Each of the files in turn, under the name that `each_once` kept for it, unless it was left out."""
    by_identity = {file.identity: file for file in kept}
    return [same for file in found if (same := by_identity.get(file.identity))]


def listed(urls: Iterable[str], most: int = 20) -> str:
    names = sorted(set(map(redact, urls)))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def describe(url: str, named: bool, is_in_tree: bool = False) -> InputFile:
    if files.is_local(url) and not os.access(url, os.R_OK):
        cause = "a link to a missing file" if os.path.islink(url) and not os.path.exists(url) else "permission denied"
        raise InputError(f"{url} cannot be read: {cause}.")
    files.refuse_pipe(url)
    try:
        return InputFile(url, *files.stat(url), named, is_in_tree)
    except FileNotFoundError:
        raise InputError(f"{url} appears in its folder's listing, but cannot be opened.") from None
