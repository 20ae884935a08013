"""Where each item of an output came from. This lies beside the cache, so freeing the cache keeps it."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.ragged import offsets_of
from shardmill.storage import files
from shardmill.storage.blobs import Blob, block_digests
from shardmill.storage.cache import key_of
from shardmill.storage.inputs.shards import Span, where
from shardmill.storage.publishing.assemble import assemble
from shardmill.storage.publishing.changes import entry_of
from shardmill.storage.publishing.manifest import Manifest
from shardmill.storage.publishing.output import Output, holds_one_of, remove_ours

_VERSION = 1
_RECORD_NAME = re.compile(r"[0-9a-f]{32}\.(rows|json|note)")


@dataclass(frozen=True)
class Trace:
    """The items of one data set, in order."""

    # The input, once for each side that an item draws on.
    sides: Sequence[Sequence[Span]]
    # A first row of the input, and each item's row counted from it. Without parts, item N is row N.
    parts: Sequence[tuple[int, Blob]] = ()
    # Where an item holds several rows: for each part, where each item's rows start, and where the last one's end.
    offsets: Sequence[Blob] = ()


def record(output: Output, traces: Mapping[str, Trace], manifest: Manifest, notes: Mapping[str, Blob]) -> None:
    """`notes` are what the next run may want to know of this output. `read_note` reads them."""
    row_blobs = [blob for trace in traces.values() for _, blob in trace.parts]
    blobs = list(dict.fromkeys([*row_blobs, *(blob for trace in traces.values() for blob in trace.offsets)]))
    *starts, size = offsets_of([blob.size for blob in blobs]).tolist()
    start_of = dict(zip(blobs, starts, strict=True))
    rows, folder = f"{key_of(blobs)}.rows", _folder(output)
    if size and not holds_one_of(f"{folder}/{rows}", [entry_of(blobs)]):
        _store(blobs, folder, rows)
    sets = {
        name: {
            "sides": trace.sides,
            "parts": [[row, start_of[blob], blob.rows, blob.dtype] for row, blob in trace.parts],
            "digests": [blob.digests for _, blob in trace.parts],
            "offsets": [[start_of[blob], blob.rows, blob.dtype, blob.digests] for blob in trace.offsets],
        }
        for name, trace in traces.items()
    }
    index = f"{_key(manifest)}.json"
    content = {"rows": rows, "sets": sets}
    files.write_bytes(f"{folder}/{index}", json.dumps({**content, "digest": key_of(content)}).encode())
    noted = {_note_name(name, manifest): blob for name, blob in notes.items()}
    for name, blob in noted.items():
        _store([blob], folder, name)
    current = {rows, index, *noted}
    earlier = filter(_RECORD_NAME.fullmatch, files.list_files(folder, recursive=False).keys() - current)
    remove_ours(f"{output.state}/", [f"origins/{name}" for name in earlier])


def _store(parts: Sequence[Blob], folder: str, name: str) -> None:
    commit = assemble(parts, staging := f"{folder}/{files.temporary_name()}", f"{folder}/{name}")
    # A note has no digest, so it must be flushed like a published file.
    files.flush(staging)
    commit()


def read_note(output: Output, name: str) -> bytes:
    """A note on the output that is there now. Nothing, if either is gone."""
    manifest = output.manifest()
    try:
        return files.read_bytes(f"{_folder(output)}/{_note_name(name, manifest)}") if manifest else b""
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return b""


def _note_name(name: str, manifest: Manifest) -> str:
    return f"{key_of(name, _key(manifest))}.note"


def places_of(output: Output, manifest: Manifest, name: str, item: int) -> list[str]:
    """The file and line of each record and side. Nothing, where the record of this output cannot be read."""
    try:
        index = json.loads(files.read_bytes(f"{_folder(output)}/{_key(manifest)}.json"))
        # The first release stored no digests.
        if "digest" in index and index.pop("digest") != key_of(index):
            return []
        trace = index["sets"][name]
        rows = _rows(f"{_folder(output)}/{index['rows']}", trace, item) if trace["parts"] else [item]
    except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError, KeyError, TypeError, RecursionError):
        return []
    sides = [[Span(*span) for span in side] for side in trace["sides"]]
    return [where(side, row) for row in rows for side in sides]


def _rows(url: str, trace: dict[str, Any], item: int) -> list[int]:
    parts, offsets = trace["parts"], trace.get("offsets")
    item_counts = [count - 1 for _, count, _, _ in offsets] if offsets else [count for _, _, count, _ in parts]
    first_items = offsets_of(item_counts)
    number = int(np.searchsorted(first_items, item, side="right")) - 1
    within = item - int(first_items[number])
    first, stop = _intact(url, *offsets[number]).array(within, within + 2).tolist() if offsets else (within, within + 1)
    first_row, start, count, dtype = parts[number]
    rows = _intact(url, start, count, dtype, trace["digests"][number] if "digests" in trace else None)
    return [first_row + row for row in rows.array(first, stop).tolist()]


def _intact(url: str, start: int, count: int, dtype: str, digests: list[str] | None) -> Blob:
    size = count * np.dtype(dtype).itemsize
    if files.stat(url)[0] < start + size or (digests is not None and list(block_digests(url, start, size)) != digests):
        raise ValueError(f"{url} is damaged")
    return Blob(url, start=start, size=size, digests=(), dtype=dtype)


def _folder(output: Output) -> str:
    return f"{output.state}/origins"


def _key(manifest: Manifest) -> str:
    return key_of(_VERSION, manifest["inputs"], manifest["files"])
