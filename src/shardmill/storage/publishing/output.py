"""An output, and the one rule for which of the files at it are ours to replace or remove."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self, cast

from shardmill.errors import InputError, redact
from shardmill.storage import files
from shardmill.storage.cache import Cache
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.manifest import FileEntry, Listing, Manifest
from shardmill.storage.threads import with_retries
from shardmill.storage.urls import real_path

STATE = ".shardmill"
_WRITTEN_BY_EVERY_FLOW = "|".join(map(re.escape, (manifest.NAME, manifest.JOURNAL, manifest.REPORT)))


@dataclass(frozen=True)
class Claim:
    """Regular expressions for the names that a run writes, and for those that its trainer would load."""

    writes: str
    loads: str = "(?!)"
    folders: tuple[str, ...] = ()
    # `megatron`, if that trainer may store indexes beside the files. Publishing removes the outdated ones.
    trainer: str = ""

    def is_own(self, name: str) -> bool:
        return bool(re.fullmatch(f"{_WRITTEN_BY_EVERY_FLOW}|{self.writes}", name))

    def covers(self, name: str) -> bool:
        return self.is_own(name) or bool(re.fullmatch(self.loads, name))


@dataclass(frozen=True)
class Output:
    """A file's URL is `prefix + name`. For a folder, the prefix ends in a slash."""

    prefix: str

    @classmethod
    def at(cls, prefix: str) -> Self:
        folder, slash, stem = prefix.rpartition("/")
        return cls(f"{files.absolute(folder + slash).rstrip('/')}/{stem}")

    @property
    def name(self) -> str:
        return redact(self.prefix.removesuffix("/"))

    @property
    def folder(self) -> str:
        """With its closing slash."""
        return self.prefix[: self.prefix.rindex("/") + 1]

    @property
    def stem(self) -> str:
        """What precedes the name of each file within the folder."""
        return self.prefix.removeprefix(self.folder)

    @property
    def state(self) -> str:
        return self.prefix + STATE

    @property
    def ledger(self) -> str:
        """A copy of the last manifest, which proves files ours after the manifest is lost."""
        return f"{self.state}/{manifest.NAME}"

    def cache(self, cache_dir: str = "") -> Cache:
        if cache_dir:
            # A folder of its own, so that all inside it is ours whatever `cache_dir` holds.
            return Cache(f"{files.absolute(cache_dir).rstrip('/')}/shardmill-stages", self.prefix, self.name)
        return Cache(f"{self.state}/cache", self.prefix)

    def manifest(self) -> Manifest | None:
        """None unless it is whole."""
        return manifest.read_whole(self.prefix + manifest.NAME)

    def is_interrupted(self) -> bool:
        """Whether a publish has begun to replace files, and has not ended."""
        return files.exists(self.prefix + manifest.JOURNAL)

    def recorded(self) -> dict[str, str]:
        """The flow that wrote each of our files, by the manifest and the journal of an unfinished publish."""
        records = {name: manifest.read(self.prefix + name) for name in (manifest.NAME, manifest.JOURNAL)}
        recorded: dict[str, str] = {}
        for name, record in records.items():
            if record:
                recorded |= dict.fromkeys([name, *record["files"]], record["flow"])
        ledger = manifest.read_whole(self.ledger)
        if ledger and not recorded:
            intact = [name for name, entry in ledger["files"].items() if holds_one_of(self.prefix + name, [entry])]
            return dict.fromkeys([manifest.NAME, *intact] if intact else [], ledger["flow"])
        proofs = [cast(Listing, record) for record in (*records.values(), ledger) if record]
        return {
            name: flow
            for name, flow in recorded.items()
            if is_ours(self.prefix, name, entries=manifest.entries_for(name, proofs))
        }

    def present(self, claim: Claim) -> list[str]:
        """The files at the output that the claim covers."""
        folder, _, stem = self.prefix.rpartition("/")
        in_folder = files.list_files(folder or "/", recursive=False)
        names = [name.removeprefix(stem) for name in in_folder if name.startswith(stem)]
        for subfolder in claim.folders:
            names += [f"{subfolder}/{name}" for name in files.list_files(self.prefix + subfolder)]
        return sorted(name for name in names if claim.covers(name))

    def replaceable(
        self, flow: str, claim: Claim, inputs: Collection[str], overwrite: bool, replaced: Collection[str] = ()
    ) -> set[str]:
        """The files that publishing may replace or remove. Any other file in its way is a refusal.

        `replaced` are recorded files that no longer hold what we wrote.
        """
        recorded = {name: writer for name, writer in self.recorded().items() if name not in replaced}
        if not overwrite and (other_flows := set(recorded.values()) - {flow}):
            raise InputError(
                f"{self.name} holds the output of the {other_flows.pop()} flow. "
                "Choose another output, or pass --overwrite."
            )
        names = {*recorded, *self.present(claim)}
        real_inputs = set(map(real_path, inputs))
        for name in sorted(names):
            url = self.prefix + name
            if real_path(url) in real_inputs:
                raise InputError(
                    f"{url} is an input of this run, and lies where the output goes. Choose another output."
                )
            if name in recorded:
                continue
            foreign = (
                "was replaced or changed after shardmill wrote it"
                if name in replaced
                else "was not written by shardmill"
            )
            if not claim.is_own(name):
                raise InputError(f"{url} {foreign}, and a trainer would load it. Move it away.")
            if not overwrite:
                raise InputError(f"{url} {foreign}. Move it away, or pass --overwrite.")
        return names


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
