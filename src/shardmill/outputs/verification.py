"""Whether an output is what its manifest says, and whether its trainer can read it."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from shardmill.errors import InputError, VerificationError, redact
from shardmill.formats import fairseq_dictionary
from shardmill.formats.frame_sets import format_of, open_frames
from shardmill.formats.frames.base import CHECKED_FRAMES
from shardmill.formats.tokens.base import StreamedSet
from shardmill.options.keywords import Location
from shardmill.outputs.locating import (
    StoredSet,
    find_by_data_set,
    find_output,
    interruption,
    manifest_fault,
    no_output,
    plain_errors,
    refuse_while_running,
    token_sets,
)
from shardmill.storage import files
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.manifest import FileEntry
from shardmill.storage.publishing.output import Claim, Output
from shardmill.storage.threads import with_retries

_FRAMES_PER_OUTPUT = 512


@dataclass(frozen=True)
class Verified:
    """An output that passed verification, and the size in bytes of each of its files."""

    output: str
    sizes: dict[str, int]


def verify(path: Location) -> Verified:
    """Check every byte of an output, and its structure. A fault raises `VerificationError`, so it cannot be missed."""
    url = os.fspath(path)
    with plain_errors(url):
        output = with_retries(lambda: find_output(url) or find_by_data_set(url))
        if not output:
            raise no_output(url)
        faults, sizes = _faults_and_sizes(output)
    if faults:
        error = VerificationError("\n  ".join([f"{output.name} failed verification, so do not train on it:", *faults]))
        error.faults = tuple(map(redact, faults))
        raise error
    return Verified(output.name, sizes)


def _faults_and_sizes(output: Output) -> tuple[list[str], dict[str, int]]:
    """A sentence for each fault, which names its file, and the size of each file that was checked."""
    interrupted = with_retries(lambda: interruption(output))
    faults = [interrupted] if interrupted else []
    record = with_retries(output.manifest)
    if interrupted or not record:
        with_retries(lambda: refuse_while_running(output))
    if not record:
        return faults or [manifest_fault(output)], {}
    entries = record["files"]
    for kind in filter(None, set(map(format_of, entries))):
        kind.require(output.name)
    damaged = _damaged(output, entries)
    faults += [f"{output.prefix}{name} {how}." for name, how in sorted(damaged.items())]
    # A damaged file has been named, and its reader would only name it again.
    # The digests have covered every byte. So a set of many files needs no larger a sample than one of a few.
    sample = min(CHECKED_FRAMES, max(2, _FRAMES_PER_OUTPUT // len(entries)))
    checks = {
        name: partial(_read_as_its_format, output.prefix, name, sample) for name in entries.keys() - damaged.keys()
    }
    for stem, found in token_sets(entries, record).items():
        if damaged.keys().isdisjoint(found.names):
            checks[found.names[0]] = partial(_check_set, output.prefix, found, record["details"].get(stem))
    faults += filter(None, (_structure_fault(output.prefix, name, checks[name]) for name in sorted(checks)))
    claimed = record.get("claim", manifest.NO_CLAIM)
    claim = Claim(claimed["writes"], claimed["loads"], tuple(claimed["folders"]))
    faults += [
        f"{output.prefix}{name} is not in the manifest, and a trainer would load it. Move it away."
        for name in with_retries(lambda: output.present(claim))
        if name not in entries and name not in (manifest.NAME, manifest.JOURNAL)
    ]
    return faults, {name: entry["size"] for name, entry in entries.items()}


def _damaged(output: Output, entries: dict[str, FileEntry]) -> dict[str, str]:
    def check(name: str) -> tuple[str, str | None]:
        return name, _attempt(output.prefix, partial(manifest.damage, output.prefix + name, entries[name]))

    # A large file's blocks are already read in parallel, so to bound memory only small files are checked in parallel.
    small = {name for name, entry in entries.items() if len(entry["blocks"]) <= 1}
    return {name: how for name, how in [*files.in_threads(check, small), *map(check, entries.keys() - small)] if how}


def _check_set(prefix: str, found: StoredSet, written: Any) -> str | None:
    opened = found.open(prefix)
    if not isinstance(opened, StreamedSet):
        opened.check()
    # Such a format has no checks of its own, and its reader may not match its writer.
    elif (tokens := opened.count_tokens()) != written["tokens"]:
        return f"reads back as {tokens:,} tokens, but {written['tokens']:,} were written"
    return None


def _structure_fault(prefix: str, name: str, check: Callable[[], str | None]) -> str | None:
    try:
        how = _attempt(prefix, check)
    except InputError as error:
        return str(error)
    return f"{prefix}{name} {how}." if how else None


def _attempt(prefix: str, check: Callable[[], str | None]) -> str | None:
    """A local file that cannot be read is a fault of the output. A store that keeps failing is not."""
    if not files.is_local(prefix):
        return with_retries(check)
    try:
        return check()
    except PermissionError:
        # This says nothing about the file.
        raise
    except OSError as error:
        return f"cannot be read: {error.strerror or error}"


def _read_as_its_format(prefix: str, name: str, sample: int) -> str | None:
    url = prefix + name
    if format_of(name):
        open_frames(url, name).check(sample)
    elif name.startswith("dict.") and name.endswith(".txt"):
        fairseq_dictionary.read(url)
    elif name.endswith(".json"):
        try:
            json.loads(files.read_bytes(url))
        except (ValueError, RecursionError) as error:
            return f"is not JSON: {error}"
    return None
