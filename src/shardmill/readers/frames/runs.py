"""Folders of runs: which of their files are read, and which others are read with them.

A *run* is a calculation of a DFT program, or a DeePMD system. Beside its output lie its inputs, restart files and logs.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import NamedTuple

from shardmill.readers.frames.base import HEAD_BYTES, FrameReader, readers_for
from shardmill.storage import files
from shardmill.storage.inputs.finding import InputFile, describe, listed
from shardmill.storage.inputs.unpacking import peek, plain_name
from shardmill.storage.urls import child, is_web, split_archive

# In an output of this flow, the files that hold no frames.
_OUR_RECORDS = re.compile(r"(dropped_\w+|flagged)\.tsv|statistics\.json|train\.yaml|valid_indices_.*\.txt")


class Chosen(NamedTuple):
    file: InputFile
    # The reader's `companions` that are there, by their paths from the file's folder.
    beside: dict[str, InputFile]


class _Known(NamedTuple):
    file: InputFile
    reader: type[FrameReader]
    run: str | None
    is_data_set: Callable[[], bool]


def files_to_read(found: Sequence[InputFile]) -> tuple[list[Chosen], list[str]]:
    """Those of one option, and the warnings. Without the output of any run among them, all are read."""
    found = [file for file in found if file.named or not _OUR_RECORDS.fullmatch(posixpath.basename(file.name))]
    known = list(_owners(found))
    # Nothing else in such a folder needs a look, and some of it is huge.
    owned, beside = {_folder(each.file) for each in known}, _Folders(found).companions
    companions = {each.file: beside(each.file, each.reader.companions) for each in known}
    taken = {file.name for own in companions.values() for file in own.values()}
    rest = [file for file in found if file not in companions and file.name not in taken]
    known += files.in_threads(_known, [file for file in rest if file.named or _folder(file) not in owned])
    companions |= {
        each.file: beside(each.file, each.reader.companions) for each in known if each.file not in companions
    }
    taken = {file.name for own in companions.values() for file in own.values()}

    outputs = defaultdict(list)
    for each in known:
        if each.run is not None:
            outputs[_folder(each.file), each.run].append(each)
    best = {
        max(run, key=lambda each: each.reader.merit(each.file)).file if run[1:] else run[0].file
        for run in outputs.values()
    }
    others = [each for each in known if each.run is None and each.file.name not in taken]
    read = best | {each.file for each in others if not outputs or each.file.named or each.is_data_set()}
    left_out = [file for file in found if file not in read and file.name not in taken]
    chosen = [Chosen(file, companions[file]) for file in found if file in read]
    return chosen, list(_warnings(left_out, {_folder(file) for file in read} | set(map(posixpath.dirname, taken))))


def _owners(found: Sequence[InputFile]) -> Iterator[_Known]:
    """The files whose name alone shows a program that owns its folder. Many folders repeat the same few names."""
    readers: dict[str, type[FrameReader]] = {}
    for file in found:
        if (name := posixpath.basename(file.name)) not in readers:
            readers[name] = next(readers_for(file, bytes))
        if readers[name].owns_folder:
            yield _known(file, looks_inside=False)


def _known(file: InputFile, looks_inside: bool = True) -> _Known:
    # A web server has no folders of runs.
    look = partial(peek, file.url, HEAD_BYTES) if not is_web(file.url) and files.serves_ranges(file.url) else bytes
    head = cache(look) if looks_inside else bytes
    reader = next(readers_for(file, head))
    run = reader.run_of(plain_name(posixpath.basename(file.name)), head)
    return _Known(file, reader, run, partial(reader.is_data_set, look))


def _warnings(left_out: list[InputFile], used_folders: set[str]) -> Iterator[str]:
    names = {posixpath.basename(file.name) for file in left_out}
    if names:
        yield f"Each run is read from one output file. Other files among the runs are left out: {listed(names)}."
    unused = {folder for folder in map(_folder, left_out) if folder not in used_folders}
    # What lies below a run's folder belongs to that run.
    leaves = unused - {parent for folder in used_folders for parent in _parents(folder)}
    if empty := {folder for folder in leaves if not any(parent in used_folders for parent in _parents(folder))}:
        yield f"No output of a run was found in: {listed(empty)}. Those runs may not have started, or lack their log."


def _folder(file: InputFile) -> str:
    return posixpath.dirname(file.name)


def _parents(folder: str) -> Iterator[str]:
    while folder != (folder := posixpath.dirname(folder)):
        yield folder


class _Folders:
    """Finds a file's companions on its store, since a glob need not match them, or among the members of its archive."""

    def __init__(self, found: Sequence[InputFile]) -> None:
        self._found = {file.member or file.url: file for file in found}
        self._members: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for path in (file.member for file in found if file.member):
            kind = "file"
            for parent in _parents(path):
                self._members[parent].add((posixpath.basename(path), kind))
                path, kind = parent, "folder"
        self._entries = cache(files.entries)

    def companions(self, file: InputFile, globs: Sequence[str]) -> dict[str, InputFile]:
        own, globs = file.member or file.url, () if is_web(file.url) else globs
        paths = (path for glob in globs for path in self._matches(_above(own), glob.split("/"), bool(file.member)))
        return {name: self._found.get(url) or describe(url, False) for name, url in sorted(paths) if url != own}

    def _matches(self, folder: str, parts: list[str], is_member: bool) -> Iterator[tuple[str, str]]:
        part, *rest = parts
        if part == "..":
            below = [(part, _above(folder))]
        else:
            entries = self._members[folder] if is_member else self._entries(folder)
            names = (name for name, kind in entries if kind == ("folder" if rest else "file") and name[0] != ".")
            below = [(plain_name(name), child(folder, name)) for name in names if fnmatchcase(plain_name(name), part)]
        for name, url in below:
            yield from (
                ((f"{name}/{end}", at) for end, at in self._matches(url, rest, is_member)) if rest else [(name, url)]
            )


def _above(url: str) -> str:
    path, archive = split_archive(url)
    return posixpath.dirname(path) + (f"::{archive}" if archive else "")
