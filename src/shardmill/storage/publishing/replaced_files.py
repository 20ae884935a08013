"""Files that have a name from our manifest, but that someone has replaced or edited since."""

from itertools import compress

import numpy as np

from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.changes import Contents, is_in_place
from shardmill.storage.publishing.output import Output
from shardmill.storage.publishing.schema import FileEntry

_MOST_DAMAGED_BYTES = 8


def replaced_by_others(output: Output, contents: Contents) -> set[str]:
    """A damaged copy of the file that is about to be published is not among them, so a rerun still repairs it."""
    earlier = manifest.read_whole(output.prefix + manifest.NAME)
    # After an interrupted publish, the files may be those of several runs.
    if not earlier or files.exists(output.prefix + manifest.JOURNAL):
        return set()

    def is_replaced(name: str, entry: FileEntry) -> bool:
        url, parts = output.prefix + name, list(contents.get(name, []))
        if files.kind_of(url) != "file" or is_in_place(parts, url) or _is_older_than_manifest(output, url):
            return False
        # No two reports are the same, so there is nothing to compare a damaged one with.
        if name == manifest.REPORT:
            return files.stat(url)[0] not in (0, entry["size"])
        return bool(manifest.damage(url, entry)) and not _is_damaged_copy(url, parts)

    # A large file's blocks are already read side by side.
    entries = earlier["files"]
    threads = files.threads_for(output.prefix) if all(len(entry["blocks"]) <= 1 for entry in entries.values()) else 1
    return set(compress(entries, files.in_threads(lambda name: is_replaced(name, entries[name]), entries, threads)))


def _is_older_than_manifest(output: Output, url: str) -> bool:
    """Saves downloading an earlier output. On a disk, a file that is moved into place keeps its old time."""
    if not files.is_s3(url):
        return False
    filesystem, path = files.locate(url)
    return bool(filesystem.modified(path) < filesystem.modified(files.locate(output.prefix + manifest.NAME)[1]))


def _is_damaged_copy(url: str, parts: list[Blob]) -> bool:
    """Whether the file holds next to nothing that the parts lack: it is cut short, zeroed, or a few bytes are wrong."""
    size, offset = files.stat(url)[0], 0
    allowed = min(_MOST_DAMAGED_BYTES, 1 + size // 100)
    for block in (block for part in parts for block in part.stream()):
        found = np.frombuffer(files.read_range(url, offset, min(size, offset + len(block))), np.uint8)
        allowed -= int(np.count_nonzero(found[found != np.frombuffer(block, np.uint8)[: len(found)]]))
        offset += len(found)
        if allowed < 0 or offset == size:
            break
    return size - offset <= allowed
