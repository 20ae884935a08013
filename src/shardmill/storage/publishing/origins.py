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
from shardmill.storage.cache.results import key_of
from shardmill.storage.inputs.line_map import Span, where
from shardmill.storage.publishing.assemble import assemble
from shardmill.storage.publishing.changes import entry_of
from shardmill.storage.publishing.manifest import Manifest
from shardmill.storage.publishing.output import Output
from shardmill.storage.publishing.ownership import holds_one_of, remove_ours

_VERSION = 1
_RECORD_NAME = re.compile(r"[0-9a-f]{32}\.(rows|json)")


@dataclass(frozen=True)
class Trace:
    """The items of one data set, in order."""

    # The input, once for each side that an item draws on.
    sides: Sequence[Sequence[Span]]
    # A first row of the input, and each item's row counted from it. Without parts, item N is row N.
    parts: Sequence[tuple[int, Blob]] = ()


def record(output: Output, traces: Mapping[str, Trace], manifest: Manifest) -> None:
    blobs = list(dict.fromkeys(blob for trace in traces.values() for _, blob in trace.parts))
    *starts, size = offsets_of([blob.size for blob in blobs]).tolist()
    start_of = dict(zip(blobs, starts, strict=True))
    rows, folder = f"{key_of(blobs)}.rows", _folder(output)
    if size and not holds_one_of(f"{folder}/{rows}", [entry_of(blobs)]):
        assemble(blobs, f"{folder}/{files.temporary_name()}", f"{folder}/{rows}")()
    sets = {
        name: {
            "sides": trace.sides,
            "parts": [[row, start_of[blob], blob.rows, blob.dtype] for row, blob in trace.parts],
            "digests": [blob.digests for _, blob in trace.parts],
        }
        for name, trace in traces.items()
    }
    index = f"{_key(manifest)}.json"
    content = {"rows": rows, "sets": sets}
    files.write_bytes(f"{folder}/{index}", json.dumps({**content, "digest": key_of(content)}).encode())
    earlier = filter(_RECORD_NAME.fullmatch, files.list_files(folder, recursive=False).keys() - {rows, index})
    remove_ours(f"{output.state}/", [f"origins/{name}" for name in earlier])


def origin_of(output: Output, manifest: Manifest, name: str, item: int) -> list[str]:
    """The file and line of each side. Nothing, where the record of this very output is gone or damaged."""
    try:
        index = json.loads(files.read_bytes(f"{_folder(output)}/{_key(manifest)}.json"))
        # The first release stored no digests.
        if "digest" in index and index.pop("digest") != key_of(index):
            return []
        trace = index["sets"][name]
        row = _row(f"{_folder(output)}/{index['rows']}", trace, item) if trace["parts"] else item
    except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
        return []
    return list(dict.fromkeys(where([Span(*span) for span in side], row) for side in trace["sides"]))


def _row(url: str, trace: dict[str, Any], item: int) -> int:
    parts = trace["parts"]
    first_items = offsets_of([items for _, _, items, _ in parts])
    number = int(np.searchsorted(first_items, item, side="right")) - 1
    first_row, start, items, dtype = parts[number]
    size = items * np.dtype(dtype).itemsize
    is_cut_short = files.stat(url)[0] < start + size
    if is_cut_short or ("digests" in trace and list(block_digests(url, start, size)) != trace["digests"][number]):
        raise ValueError(f"{url} is damaged")
    within = item - int(first_items[number])
    return int(first_row + int(Blob(url, start=start, size=0, digests=(), dtype=dtype).array(within, within + 1)[0]))


def _folder(output: Output) -> str:
    return f"{output.state}/origins"


def _key(manifest: Manifest) -> str:
    return key_of(_VERSION, manifest["inputs"], manifest["files"])
