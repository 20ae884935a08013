"""Publishing: the one short step in which a new output takes the place of the old."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from shardmill.ragged import offsets_of
from shardmill.storage import files
from shardmill.storage.blobs import Blob, digest_of
from shardmill.storage.cache import Cache, Receipt
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.assemble import abort_uploads, assemble
from shardmill.storage.publishing.changes import Changes, entry_of, is_in_place
from shardmill.storage.publishing.changes import Contents as Contents
from shardmill.storage.publishing.locks import Confirm
from shardmill.storage.publishing.manifest import Manifest, RunDescription
from shardmill.storage.publishing.output import Output, is_ours, remove_emptied_folders, remove_ours
from shardmill.storage.publishing.staging import check_targets, clear_staging, copy_outside, staging_folder
from shardmill.storage.threads import with_retries
from shardmill.storage.urls import has_version

Result = TypeVar("Result")

SMALLEST_REMOVED_EARLY = 4 << 20


def publish(changes: Changes, report: bytes, record: RunDescription, confirm_lock: Confirm, cache: Cache) -> Manifest:
    """Until the journal is written the old output is whole. From then on there is no manifest, or a true one."""
    output, prefix, contents = changes.output, changes.output.prefix, changes.contents
    with_retries(lambda: clear_staging(output))
    in_place = _for_each_file(lambda name: is_in_place(contents[name], prefix + name), contents)
    changed = {name: parts for (name, parts), done in zip(contents.items(), in_place, strict=True) if not done}
    removable = _removable_once_copied(changed, cache)
    published = _manifest(record, report, changes)
    stale = sorted(set(changes.old_names) - set(published["files"]) - {manifest.NAME, manifest.JOURNAL})
    journal = {
        "flow": record["flow"],
        "files": dict.fromkeys(stale) | published["files"],
        "outside_files": published["outside_files"],
    }
    records = {
        manifest.REPORT: report,
        manifest.JOURNAL: manifest.encode(journal),
        manifest.NAME: manifest.encode(published),
    }
    removed = [prefix + name for name in stale]
    removed += [output.folder + name for name in with_retries(changes.outdated_indexes)]
    check_targets(output, [*changed, *records], others=[*removed, *changes.outdated_outside, *changes.outside_files])
    with staging_folder(output) as staging:
        try:
            # The records are staged like the data, so that a full disk shows before anything is withdrawn.
            for name, data in records.items():
                with_retries(partial(files.write_bytes, f"{staging}/.{name}", data))
                changed[name] = [Blob(f"{staging}/.{name}", 0, len(data), ())]
            staged = {name: f"{staging}/{number}" for number, name in enumerate(changed)}
            *commits, commit_journal, commit_manifest = files.in_threads(
                lambda name: assemble(changed[name], staged[name], prefix + name, removable),
                changed,
                files.threads_for(prefix),
            )
            # Otherwise a power cut could leave a new name on the disk, but not its bytes.
            files.in_threads(files.flush, staged.values())
            confirm_lock()
            commit_journal()
            _flush_folders([prefix + manifest.JOURNAL])
            _withdraw(output, stale, changes)
            _flush_folders([prefix + manifest.NAME, *removed])
            files.in_threads(lambda commit: commit(), commits)
            for url, blob in changes.outside_files.items():
                with_retries(partial(copy_outside, output, blob, url))
            # A trainer that started meanwhile may have indexed the old data again.
            _remove_indexes(changes)
            _flush_folders([*(prefix + name for name in changed), *changes.outside_files], with_parents=True)
            commit_manifest()
            _flush_folders([prefix + manifest.NAME])
        except Exception:
            with suppress(Exception):
                files.in_threads(abort_uploads, [prefix + name for name in changed])
            raise
    with_retries(lambda: _keep_copy(output, records[manifest.NAME]))
    remove_ours(prefix, [manifest.JOURNAL])
    _flush_folders([prefix + manifest.JOURNAL])
    return published


def _flush_folders(urls: Iterable[str], with_parents: bool = False) -> None:
    """Puts one step's renames and removals on the disk before the next begins. The parents may be new too."""
    folders = {os.path.dirname(url) for url in urls if files.is_local(url)}
    for folder in folders | {str(parent) for each in folders if with_parents for parent in Path(each).parents}:
        # An emptied folder is gone, and one far above may be closed to this user.
        with suppress(FileNotFoundError, PermissionError):
            files.flush(folder)


def _manifest(record: RunDescription, report: bytes, changes: Changes) -> manifest.Manifest:
    entries = {name: entry_of(parts) for name, parts in changes.contents.items()}
    entries[manifest.REPORT] = {"size": len(report), "blocks": [(len(report), digest_of(report))]}
    outside = {os.path.basename(url): entry_of([blob]) for url, blob in changes.outside_files.items()}
    return {**record, "files": entries, "outside_files": outside}


def _withdraw(output: Output, stale: list[str], changes: Changes) -> None:
    """All that describes the old data goes before any new data arrives."""
    remove_ours(output.prefix, [manifest.NAME])
    _remove_indexes(changes)
    # These have been shown to be ours already.
    _for_each_file(files.remove, [*changes.outdated_outside, *(output.prefix + name for name in stale)])
    # A trainer may take an empty folder for a data set.
    remove_emptied_folders(output.prefix, stale)


def _keep_copy(output: Output, text: bytes) -> None:
    name = output.ledger.removeprefix(output.prefix)
    if is_ours(output.prefix, name) or not files.exists(output.ledger) or manifest.read(output.ledger):
        files.write_bytes(output.ledger, text)


def _remove_indexes(changes: Changes) -> None:
    remove_ours(changes.output.folder, with_retries(changes.outdated_indexes), unmistakable=True)


def _removable_once_copied(contents: Contents, cache: Cache) -> set[str]:
    """The large parts that are needed once. Freeing each as it is copied means that the disk never holds them twice."""
    own = (part for parts in contents.values() for part in parts if not part.is_borrowed)
    uses = Counter(part.url for part in own if part.size >= SMALLEST_REMOVED_EARLY)
    return _ours_in(cache, [url for url, count in uses.items() if count == 1])


def _ours_in(cache: Cache, urls: Iterable[str]) -> set[str]:
    root = f"{cache.url}/"
    return {url for url in urls if cache.holds(url) and is_ours(root, url.removeprefix(root))}


def _for_each_file(step: Callable[[str], Result], names: Iterable[str]) -> list[Result]:
    return files.in_threads(lambda name: with_retries(lambda: step(name)), names)


def repoint_receipts(output: Output, contents: Contents, receipts: Iterable[Receipt], cache: Cache) -> None:
    """Point the receipts of published parts at the output, and free the cache's copy of those bytes."""
    stamps = files.in_threads(lambda name: files.stat(output.prefix + name)[1], contents)
    moved: dict[Blob, Blob] = {}
    for (name, parts), stamp in zip(contents.items(), stamps, strict=True):
        for part, start in zip(parts, offsets_of([part.size for part in parts]).tolist(), strict=False):
            has_new_version = has_version(stamp) and stamp != part.stamp
            if (part.url, part.start) != (output.prefix + name, start) or has_new_version or part in moved:
                moved[part] = replace(part, url=output.prefix + name, start=start, stamp=stamp, is_borrowed=False)

    def repoint(receipt: Receipt) -> None:
        cache.save(replace(receipt, blobs={name: moved.get(blob, blob) for name, blob in receipt.blobs.items()}))

    repointed = [receipt for receipt in receipts if any(blob in moved for blob in receipt.blobs.values())]
    files.in_threads(repoint, repointed, files.SMALL_REQUESTS)
    files.in_threads(
        files.remove, _ours_in(cache, [part.url for part in moved if not part.is_borrowed]), files.SMALL_REQUESTS
    )
