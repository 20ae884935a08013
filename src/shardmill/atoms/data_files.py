"""The files of each set in a format, the systems of a format that has them, and the way back to the input."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from shardmill.atoms.order import Order
from shardmill.formats.frames.base import FrameFormat, System
from shardmill.ragged import Array, Ragged, offsets_of
from shardmill.steps.frames.all_frames import AllFrames, column_of
from shardmill.storage.blobs import Files
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.shards import Span
from shardmill.storage.publishing.origins import Trace


def data_files(kind: type[FrameFormat], order: Order, written: Sequence[Receipt]) -> Files:
    """`written` has each shard of the output in this format."""
    shards = [
        (name, receipt.blobs["part"]) for (name, _, _), receipt in zip(order.facts["shards"], written, strict=True)
    ]
    by_set, files = defaultdict(list), defaultdict(list)
    # Test sets are joined in the order of their names, in which a loader takes their folders.
    for name, part in shards if kind.divides_tests else sorted(shards, key=lambda shard: shard[0]):
        by_set[name if kind.divides_tests else name.partition("/")[0]].append(part)
    for name, parts in by_set.items():
        for number, part in enumerate(parts):
            files[kind.name_of(name, number, len(parts))].append(part)
    return dict(files)


def by_system(sink: Sink, frames: AllFrames, members: dict[str, Array], named: Sequence[Receipt]) -> dict[str, Array]:
    """Each set's frames in the order of their systems, of which this stores a table. `named` has each shard's."""
    names, folders, sizes, ordered = column_of(named, "systems"), list[str](), list[int](), {}
    for set_name, of_set in members.items():
        distinct, system_of, counts = np.unique(names[of_set], return_inverse=True, return_counts=True)
        words = [name.decode().partition(" ")[0] for name in distinct.tolist()]
        times, seen = Counter(words), Counter[str]()
        for word in words:
            seen[word] += 1
            folders.append(f"{set_name}/{word}" + (f"_{seen[word]}" if times[word] > 1 else ""))
        # A reader takes the folders in the order of their names.
        by_folder = np.argsort([f"{folder}/" for folder in folders[-len(words) :]])
        folders[-len(words) :] = np.array(folders[-len(words) :])[by_folder].tolist()
        ordered[set_name] = of_set[np.argsort(by_folder.argsort()[system_of], kind="stable")]
        sizes += counts[by_folder].tolist()
    edges = offsets_of(sizes)
    firsts = np.minimum.reduceat(np.concatenate(list(ordered.values())), edges[:-1])
    numbers = Ragged(frames.atoms_of(np.sort(firsts), "numbers")[1], offsets_of(frames.atoms[np.sort(firsts)]))
    sink.ragged("systems/numbers", numbers.take(firsts.argsort().argsort()))
    sink.array("systems/folders", np.array([folder.encode() for folder in folders]))
    sink.array("systems/edges", edges)
    return ordered


class Systems(NamedTuple):
    """The table that `by_system` has stored."""

    folders: Array
    # The slot of each system's first frame, and then the total.
    edges: Array
    numbers: Ragged

    @staticmethod
    def part_of(order: Order) -> Receipt:
        whole: Receipt = order
        return replace(
            whole, blobs={name: blob for name, blob in order.blobs.items() if name.startswith("systems/")}, facts={}
        )

    @classmethod
    def of(cls, table: Receipt) -> Self:
        return cls(table["systems/folders"], table["systems/edges"], table.ragged("systems/numbers"))

    def within(self, first: int, stop: int) -> list[System]:
        """Those that have a frame in these slots."""
        systems = []
        for number in range(self.edges.searchsorted(first, "right") - 1, self.edges.searchsorted(stop)):
            start, end = self.edges[number : number + 2].tolist()
            rows = slice(max(start, first) - first, min(end, stop) - first)
            systems.append(
                System(self.folders[number].decode(), end - start, self.numbers[number], rows, start >= first)
            )
        return systems


def traces(order: Order, spans: list[Span]) -> dict[str, Trace]:
    """By set, and under `test` for the formats that do not divide it. Items count over a set's shards in order."""
    parts = defaultdict(list)
    for name in sorted(order.facts["sets"]):
        for each in dict.fromkeys([name, name.partition("/")[0]]):
            parts[each].append((0, order.blobs[f"origins/{name}"]))
    return {name: Trace([spans], of_set) for name, of_set in parts.items()}
