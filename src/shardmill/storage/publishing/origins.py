"""Where each item of an output came from. This lies beside the cache, so freeing the cache keeps it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.ragged import offsets_of
from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.cache.results import key_of
from shardmill.storage.inputs.line_map import Span, where
from shardmill.storage.publishing.assemble import assemble
from shardmill.storage.publishing.manifest import Manifest
from shardmill.storage.publishing.output import Output

_VERSION = 1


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
    present = files.list_files(folder)
    if size and present.get(rows) != size:
        assemble(blobs, f"{folder}/rows{files.TEMPORARY_SUFFIX}", f"{folder}/{rows}")()
    sets = {
        name: {
            "sides": trace.sides,
            "parts": [[row, start_of[blob], blob.rows, blob.dtype] for row, blob in trace.parts],
        }
        for name, trace in traces.items()
    }
    index = f"{_key(manifest)}.json"
    files.write_bytes(f"{folder}/{index}", json.dumps({"rows": rows, "sets": sets}).encode())
    files.in_threads(files.remove, [f"{folder}/{name}" for name in present.keys() - {rows, index}])


def origin_of(output: Output, manifest: Manifest, name: str, item: int) -> list[str]:
    """The file and line of each side. Nothing, where the record of this very output is gone."""
    try:
        index = json.loads(files.read_bytes(f"{_folder(output)}/{_key(manifest)}.json"))
        trace = index["sets"][name]
        row = _row(f"{_folder(output)}/{index['rows']}", trace["parts"], item) if trace["parts"] else item
    except (FileNotFoundError, ValueError, KeyError, RecursionError):
        return []
    return list(dict.fromkeys(where([Span(*span) for span in side], row) for side in trace["sides"]))


def _row(url: str, parts: list[Any], item: int) -> int:
    first_items = offsets_of([items for _, _, items, _ in parts])
    number = int(np.searchsorted(first_items, item, side="right")) - 1
    first_row, start, _, dtype = parts[number]
    within = item - int(first_items[number])
    return int(first_row + int(Blob(url, start=start, size=0, digests=(), dtype=dtype).array(within, within + 1)[0]))


def _folder(output: Output) -> str:
    return f"{output.state}/origins"


def _key(manifest: Manifest) -> str:
    return key_of(_VERSION, manifest["inputs"], manifest["files"])
