"""Publishing: the one short step in which a new output takes the place of the old."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from shardmill.ragged import offsets_of
from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.cache.results import Cache
from shardmill.storage.digests import digest_of
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.assemble import abandon, assemble
from shardmill.storage.publishing.locks import Confirm
from shardmill.storage.publishing.output import Output
from shardmill.storage.publishing.schema import FileEntry, RunDescription
from shardmill.storage.retries import with_retries

Result = TypeVar("Result")
Contents = Mapping[str, Sequence[Blob]]

SMALLEST_REMOVED_EARLY = 4 << 20


def publish(
    output: Output,
    contents: Contents,
    report: bytes,
    record: RunDescription,
    old_names: Collection[str],
    confirm_lock: Confirm,
    cache: Cache,
) -> manifest.Manifest:
    """Until the journal is written the old output is whole. From then on there is no manifest, or a true one."""
    staging, prefix = f"{output.state}/staging", output.prefix
    with_retries(lambda: files.remove_tree(staging))
    in_place = _for_each_file(lambda name: _in_place(contents[name], prefix + name), contents)
    changed = {name: parts for (name, parts), done in zip(contents.items(), in_place, strict=True) if not done}
    removable = _removable_once_copied(changed, cache)
    entries: dict[str, FileEntry] = {
        name: {"size": sum(part.size for part in parts), "blocks": [block for part in parts for block in part.blocks()]}
        for name, parts in contents.items()
    }
    entries[manifest.REPORT] = {"size": len(report), "blocks": [(len(report), digest_of(report))]}
    published: manifest.Manifest = {**record, "files": entries}
    text = manifest.encode(published)
    stale = sorted(set(old_names) - set(entries) - {manifest.NAME, manifest.JOURNAL})
    journal = manifest.encode({"flow": record["flow"], "files": [*stale, *entries]})
    try:
        # The records are staged like the data, so that a full disk shows before anything is withdrawn.
        for name, data in (manifest.REPORT, report), (manifest.JOURNAL, journal), (manifest.NAME, text):
            with_retries(partial(files.write_bytes, f"{staging}/.{name}", data))
            changed[name] = [Blob(f"{staging}/.{name}", 0, len(data), ())]
        *commits, commit_journal, commit_manifest = files.in_threads(
            lambda name: assemble(changed[name], f"{staging}/{name}", prefix + name, removable),
            changed,
            files.threads_for(prefix),
        )
        confirm_lock()
        commit_journal()
        with_retries(lambda: files.remove(prefix + manifest.NAME))
        _for_each_file(lambda name: _withdraw(output, name), stale)
        files.in_threads(lambda commit: commit(), commits)
        commit_manifest()
        with_retries(lambda: files.remove(prefix + manifest.JOURNAL))
        with_retries(lambda: files.write_bytes(output.ledger, text))
    except Exception:
        with suppress(Exception):
            files.in_threads(abandon, [prefix + name for name in changed])
        raise
    finally:
        # The next run would clear it too.
        with suppress(Exception):
            files.remove_tree(staging)
    return published


def _removable_once_copied(contents: Contents, cache: Cache) -> set[str]:
    """The large parts that are needed once. Freeing each as it is copied means that the disk never holds them twice."""
    uses = Counter(part.url for parts in contents.values() for part in parts if part.size >= SMALLEST_REMOVED_EARLY)
    return {url for url, count in uses.items() if count == 1 and cache.holds(url)}


def _for_each_file(step: Callable[[str], Result], names: Iterable[str]) -> list[Result]:
    return files.in_threads(lambda name: with_retries(lambda: step(name)), names)


def _in_place(parts: Sequence[Blob], url: str) -> bool:
    """Whether these parts, which their stages have just checked, already are the published file."""
    starts = offsets_of([part.size for part in parts]).tolist()
    lined_up = all(part.url == url and part.start == start for part, start in zip(parts, starts, strict=False))
    return bool(parts) and lined_up and files.stat(url)[0] == starts[-1]


def _withdraw(output: Output, name: str) -> None:
    files.remove(output.prefix + name)
    # A trainer may take an empty folder for a data set.
    while files.is_local(output.prefix) and (name := os.path.dirname(name)):
        with suppress(OSError):
            os.rmdir(output.prefix + name)


def hand_over(output: Output, contents: Contents, receipts: Iterable[Receipt], cache: Cache) -> None:
    """Point the receipts of published parts at the output, and free the cache's copy of those bytes."""
    stamps = files.in_threads(lambda name: files.stat(output.prefix + name)[1], contents)
    moved: dict[Blob, Blob] = {}
    for (name, parts), stamp in zip(contents.items(), stamps, strict=True):
        for part, start in zip(parts, offsets_of([part.size for part in parts]).tolist(), strict=False):
            if (part.url, part.start, part.stamp) != (output.prefix + name, start, stamp) or part in moved:
                moved[part] = replace(part, url=output.prefix + name, start=start, stamp=stamp)

    def repoint(receipt: Receipt) -> None:
        cache.save(replace(receipt, blobs={name: moved.get(blob, blob) for name, blob in receipt.blobs.items()}))

    repointed = [receipt for receipt in receipts if any(blob in moved for blob in receipt.blobs.values())]
    files.in_threads(repoint, repointed, files.SMALL_REQUESTS)
    files.in_threads(files.remove, {part.url for part in moved if cache.holds(part.url)}, files.SMALL_REQUESTS)
