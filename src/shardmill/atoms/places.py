"""From a frame of the atoms flow back to its file."""

import re
from collections import defaultdict

import numpy as np

from shardmill.atoms.facts import Order, ParsedShard
from shardmill.atoms.file_names import split_of
from shardmill.atoms.plan import AtomsPlan
from shardmill.ragged import offsets_of
from shardmill.storage.inputs.shards import LineMap, Shard, Span, where
from shardmill.storage.publishing.origins import Trace


class Places:
    """Frames are counted from 1 in each file, broken and dropped ones too."""

    def __init__(self, plan: AtomsPlan, parsed: list[ParsedShard], lines: LineMap) -> None:
        self._shards, self._parsed, self._lines = [each.shard for each in plan.inputs], parsed, lines
        self._firsts = offsets_of([shard.facts["frames"] for shard in parsed])
        self._frames = LineMap(
            {
                piece: ("", count)
                for shard, receipt in zip(self._shards, parsed, strict=True)
                for piece, count in zip(shard.pieces, receipt.facts["piece_frames"], strict=True)
            }
        )
        self.spans: list[list[Span]] = [self._frames.spans(Shard(shard.pieces, unit="frame")) for shard in self._shards]

    def file_sizes(self) -> list[int]:
        """How many frames each file has, in the order of the input."""
        sizes: list[int] = []
        for span in (span for of_shard in self.spans for span in of_shard):
            sizes.append(span.rows + (sizes.pop() if span.first > 1 and sizes else 0))
        return sizes

    def of(self, frame: int) -> str:
        """`frame` counts the sound frames of all shards."""
        number = int(np.searchsorted(self._firsts, frame, side="right")) - 1
        return self.in_shard(number, frame - int(self._firsts[number]))

    def file_of(self, frame: int) -> str:
        spans = self.spans[int(np.searchsorted(self._firsts, frame, side="right")) - 1]
        return spans[0].file if len(spans) == 1 else re.sub(r"(, line \d+)?, frame \d+$", "", self.of(frame))

    def where(self, shard: Shard, line: int) -> str:
        """As `LineMap.where`, which cannot count the frames of the files that ASE reads."""
        return (self._frames if shard.unit == "frame" else self._lines).where(shard, line)

    def in_shard(self, number: int, row: int) -> str:
        line, ordinal = (int(self._parsed[number].blobs[name].array(row, row + 1)[0]) for name in ("lines", "ordinals"))
        shard, by_frame = self._shards[number], where(self.spans[number], ordinal)
        return (
            by_frame if shard.unit == "frame" else f"{self._lines.where(shard, line)}, {by_frame.rpartition(', ')[2]}"
        )

    def traces(self, order: Order) -> dict[str, Trace]:
        """By set: "train", "val" and "test/TYPE", as the folders are named, and "test" for the other formats.

        Items count from 0 over a set's HDF5 files in numeric order (_2 before _10), and within a file over config_0,
        config_1 and so on.
        """
        spans = [span for of_shard in self.spans for span in of_shard]
        parts = defaultdict(list)
        for folder in sorted(order.facts["sets"]):
            for name in dict.fromkeys([folder, split_of(folder)]):
                parts[name].append((0, order.blobs[f"origins/{folder}"]))
        return {name: Trace([spans], of_set) for name, of_set in parts.items()}
