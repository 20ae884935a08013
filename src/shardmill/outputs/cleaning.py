"""Freeing an output's caches. Only names that the cache itself gives out are ever removed."""

import re
import shlex
from collections.abc import Collection
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from shardmill.errors import InputError
from shardmill.outputs.locating import find_output, refuse_while_running
from shardmill.storage import files
from shardmill.storage.cache import Cache
from shardmill.storage.publishing import manifest, usage
from shardmill.storage.publishing.assemble import abort_uploads
from shardmill.storage.publishing.locks import exclusive
from shardmill.storage.publishing.output import Output, remove_emptied_folders, remove_ours
from shardmill.storage.publishing.staging import clear_staging, remove_noted_temporary
from shardmill.storage.threads import with_retries

_IN_CACHE = re.compile(rf"(?P<entry>\w+/[0-9a-f]{{32}})\.\w+|\w+/{files.TEMPORARY_NAME}")
_LEFT_IN_STATE = re.compile(rf"origins/rows\.tmp|(origins/|cache/(\.outputs/)?)?{files.TEMPORARY_NAME}")


@dataclass
class Cleaned:
    freed_files: int = 0
    freed_bytes: int = 0
    # What the output itself still uses, and what only others do.
    kept_bytes: int = 0
    shared_bytes: int = 0
    sharers: list[str] = field(default_factory=list)
    # The cache folders that were looked for in vain.
    missing: list[str] = field(default_factory=list)


def clean(output: Output, only_unused: bool, cache_dir: str = "") -> Cleaned:
    """Without a `cache_dir`, this cleans every cache folder that the output's runs have used."""
    cleaned = Cleaned()
    with ExitStack() as stack:
        # Taking the lock of an output that has been deleted would bring its folder back.
        if with_retries(lambda: files.exists(output.state)):
            with_retries(lambda: refuse_while_running(output))
            stack.enter_context(exclusive(output.state, output.name))
        folders = ["", *([cache_dir] if cache_dir else with_retries(lambda: usage.cache_dirs(output)))]
        record = with_retries(output.manifest)
        run = usage.run_key(record) if record else None
        caches = {folder: with_retries(partial(_cache_of, output, folder, run)) for folder in folders}
        cleaned.missing = [
            folder for folder in folders[1:] if not with_retries(partial(files.exists, caches[folder].url))
        ]
        if only_unused and not any(with_retries(partial(usage.own, cache)).run == run for cache in caches.values()):
            raise InputError(
                moved_cache(cleaned.missing[0])
                if cleaned.missing
                else f"There is no record of which cached results {output.name} uses. "
                "Run its flow again, or clean without --unused."
            )
        with_retries(lambda: _clear_leftovers(output, cleaned))
        for folder, cache in caches.items():
            if with_retries(partial(files.exists, cache.url)):
                with usage.cleaning(cache) if folder else nullcontext():
                    with_retries(partial(_clean_cache, cache, folder, run if only_unused else None, cleaned))
    return cleaned


def moved_cache(folder: str) -> str:
    return f"There is no cache in {folder}. If it was moved, give its new place with --cache_dir."


def _cache_of(output: Output, cache_dir: str, run: str | None) -> Cache:
    """A shared cache knows an output that was moved by its old path."""
    cache = output.cache(cache_dir)
    others = usage.others(cache) if cache_dir and not usage.is_recorded(cache) else []
    return next(
        (replace(cache, owner=old.owner) for old in others if old.run == run and not find_output(old.owner)), cache
    )


def _clear_leftovers(output: Output, cleaned: Cleaned) -> None:
    """What a killed run left. With the lock held, no run is at work on it."""
    _count(clear_staging(output), cleaned)
    remove_noted_temporary(output)
    found = files.list_files(output.state)
    _remove(output.state, {name: size for name, size in found.items() if _LEFT_IN_STATE.fullmatch(name)}, cleaned)
    records = [manifest.read(output.prefix + name) for name in (manifest.NAME, manifest.JOURNAL)]
    names = {name for record in records if record for name in (*record["files"], manifest.NAME, manifest.JOURNAL)}
    files.in_threads(abort_uploads, [output.prefix + name for name in names], files.SMALL_REQUESTS)


def _clean_cache(cache: Cache, cache_dir: str, run: str | None, cleaned: Cleaned) -> None:
    # This output's own record is updated first, so that two outputs with unfinished runs do not block each other.
    own_usage = usage.own(cache)
    kept = set(own_usage.entries if own_usage.run == run else ())
    if not kept:
        usage.forget(cache)
    elif own_usage.unfinished:
        # A full disk has no room for the new record yet.
        with suppress(OSError):
            usage.save(cache, replace(own_usage, unfinished=False))
    others = usage.others(cache) if cache_dir else []
    _refuse_unfinished(others, cache_dir)
    shared = {entry for other in others for entry in other.entries} - kept
    cache_files = [
        (match, size) for name, size in files.list_files(cache.url).items() if (match := _IN_CACHE.fullmatch(name))
    ]
    needed = kept | shared
    _remove(cache.url, {match[0]: size for match, size in cache_files if match["entry"] not in needed}, cleaned)
    if usage.own(cache).unfinished:
        with suppress(OSError):
            usage.save(cache, replace(own_usage, unfinished=False))
    cleaned.kept_bytes += sum(size for match, size in cache_files if match["entry"] in kept)
    cleaned.shared_bytes += sum(size for match, size in cache_files if match["entry"] in shared)
    cleaned.sharers += [other.owner for other in others if other.owner not in cleaned.sharers]


def _refuse_unfinished(others: Collection[usage.Usage], cache_dir: str) -> None:
    for other in others:
        if other.damaged_at:
            raise InputError(
                f"{other.damaged_at} is damaged. It lists the cached results that another output uses. Remove it."
            )
        if other.unfinished:
            raise InputError(
                f"{other.owner} shares the cache in {cache_dir} and has a run that has not finished, so nothing there "
                "was freed. Let it finish, or abandon it with "
                f"`shardmill clean {shlex.quote(other.owner)} --cache_dir {shlex.quote(cache_dir)}`."
            )


def _remove(folder: str, sizes: dict[str, int], cleaned: Cleaned) -> None:
    removed = remove_ours(f"{folder}/", sizes)
    remove_emptied_folders(f"{folder}/", removed)
    _count([sizes[name] for name in removed], cleaned)


def _count(sizes: list[int], cleaned: Cleaned) -> None:
    cleaned.freed_files += len(sizes)
    cleaned.freed_bytes += sum(sizes)
