"""The search of a folder or glob, by the same rules on every store."""

import glob
import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from shardmill.storage import files
from shardmill.storage.inputs.names import documentation_beside_records, is_side_name
from shardmill.storage.listing import Kind, entries
from shardmill.storage.publishing.output import STATE
from shardmill.storage.stores.urls import child, real_path, split_archive

_EVERYTHING = ("**",)


class _Step(NamedTuple):
    """A folder to list, its name below the root, and the parts of the glob that are still to match."""

    url: str
    name: str
    parts: tuple[str, ...]


class Search:
    """Making one carries it out. `names` gives each data file's name below the root, by its URL."""

    def __init__(self, url: str, is_folder: bool, is_ours: Callable[[str], bool]) -> None:
        self.names: dict[str, str] = {}
        self.side_files: list[str] = []
        self.repeats: list[str] = []
        self._is_ours = is_ours
        self._root, parts = (url, _EVERYTHING) if is_folder else _split_glob(url)
        self._waiting = [_Step(self._root, "", parts)]
        self._seen: set[tuple[str, tuple[str, ...]]] = set()
        while self._waiting:
            steps = [step for step in self._next_steps() if self._is_new(step)]
            for step, found in zip(steps, files.in_threads(_list, steps, files.threads_for(url)), strict=True):
                for name, kind in found:
                    self._match(step, name, kind, step.parts)
        documentation = documentation_beside_records(self.names.values())
        self.side_files += [found for found, name in self.names.items() if name in documentation]
        self.names = {found: name for found, name in self.names.items() if name not in documentation}

    def _next_steps(self) -> list[_Step]:
        """Links wait until last, so that a folder is found under its own name if it has one."""
        links = [step for step in self._waiting if _is_link(step.url)]
        folders = [step for step in self._waiting if not _is_link(step.url)]
        self._waiting = links if folders else []
        return list(dict.fromkeys(folders or links))

    def _is_new(self, step: _Step) -> bool:
        real = real_path(step.url)
        # A link to a folder above the root is a loop too, and would bring in all that lies beside the root.
        leads_up = bool(step.name) and _is_link(step.url) and _holds(real, os.path.realpath(self._root))
        if leads_up or (real, step.parts) in self._seen:
            if _is_link(step.url):
                self.repeats.append(step.url)
            return False
        self._seen.add((real, step.parts))
        return True

    def _match(self, step: _Step, name: str, kind: Kind, parts: tuple[str, ...]) -> None:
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
        if kind == "loop":
            self.repeats.append(url)
        elif _is_side(name, kind, part):
            self.side_files.append(url)
        elif kind == "folder":
            self._waiting.append(_Step(url, f"{step.name}{name}/", parts if part == "**" else rest or _EVERYTHING))
        else:
            self.names[url] = step.name + name


def _is_side(name: str, kind: Kind, part: str) -> bool:
    """A glob that spells out such a name, as README* does, asks for it. A tar file may have a folder named `.`."""
    is_asked_for = not part.startswith(("*", "?", "[")) and (
        name == part or is_side_name(part.replace("*", ""), kind == "folder")
    )
    return name != "." and not is_asked_for and is_side_name(name, kind == "folder")


def _list(step: _Step) -> list[tuple[str, Kind]]:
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
