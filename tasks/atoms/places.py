"""From a frame of the atoms flow back to its file."""

import numpy as np

from shardmill.ragged import offsets_of
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.line_map import LineMap, Span, where
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.publishing.origins import Trace
from shardmill.tasks.atoms.plan import AtomsPlan


class Places:
    """Frames are counted from 1 in each file, broken and dropped ones too."""

    def __init__(self, plan: AtomsPlan, parsed: list[Receipt], lines: LineMap) -> None:
        self._shards, self._parsed, self._lines = [each.shard for each in plan.inputs], parsed, lines
        self._firsts = offsets_of([shard.facts["frames"] for shard in parsed])
        frames = LineMap(
            {
                piece: ("", count)
                for shard, receipt in zip(self._shards, parsed, strict=True)
                for piece, count in zip(shard.pieces, receipt.facts["piece_frames"], strict=True)
            }
        )
        self.spans: list[list[Span]] = [frames.spans(Shard(shard.pieces, unit="frame")) for shard in self._shards]

    def of(self, frame: int) -> str:
        """`frame` counts the sound frames of all shards."""
        number = int(np.searchsorted(self._firsts, frame, side="right")) - 1
        return self.in_shard(number, frame - int(self._firsts[number]))

    def in_shard(self, number: int, row: int) -> str:
        line, ordinal = (int(self._parsed[number].blobs[name].array(row, row + 1)[0]) for name in ("lines", "ordinals"))
        shard, by_frame = self._shards[number], where(self.spans[number], ordinal)
        return (
            by_frame if shard.unit == "frame" else f"{self._lines.where(shard, line)}, {by_frame.rpartition(', ')[2]}"
        )

    def traces(self, order: Receipt) -> dict[str, Trace]:
        # A set is named by its folder after the prefix: "train", "val" and "test/TYPE", where TYPE is the safe name
        # that the folder has. Item N counts from 0 over the set's HDF5 shards in numeric order (_2 before _10),
        # and within a shard over config_0, config_1 and so on.
        spans = [span for own in self.spans for span in own]
        return {name: Trace([spans], [(0, order.blobs[f"origins/{name}"])]) for name in order.facts["sets"]}
