"""The pairs of one shard: which of them the filters keep, and what the checks count among those."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardmill.arrange.repeats import write_keys
from shardmill.datasets.edits import DROPPED, FILTERED
from shardmill.ragged import Array, is_among
from shardmill.readers.text.base import merged
from shardmill.report.plots import Bins
from shardmill.steps.findings import tallied
from shardmill.steps.pairs.checks import EXTREME_RATIO, as_uint16, exceeds_ratio, pair_hashes
from shardmill.storage.cache import Receipt, Sink
from shardmill.tlm import pairing
from shardmill.tlm.facts import OddityFacts, Pairs, Sides
from shardmill.tlm.pairing import ItemLayout


@dataclass(frozen=True)
class PairRules:
    layout: ItemLayout
    # The id to count as unknown.
    unknown: int | None
    max_ratio: float


class ShardPairs:
    """Every row of a shard as a pair, before any filter."""

    def __init__(self, sides: Sides, rules: PairRules) -> None:
        self._rules = rules
        self._tokens = [rules.layout.side(side.ragged("tokens")) for side in sides]
        self._starts, self._lengths = pairing.side_spans(self._tokens, rules.layout)
        self._source_hashes, self._target_hashes = (side["hashes"] for side in sides)
        self._is_record = sides[0]["is_record"]
        self._broken = merged(
            *({reason: side[f"dropped_{reason}"] for reason in side.facts["dropped"]} for side in sides)
        )

    @property
    def record_count(self) -> int:
        return int(np.count_nonzero(self._is_record))

    def __len__(self) -> int:
        return len(self._lengths)

    def filtered(self, excluded: Sequence[Receipt], edits: Receipt | None = None) -> tuple[Array, dict[str, Array]]:
        """The rows to keep, and those to drop by reason. The first filter that a row fails gives its reason."""
        failing = {reason: is_among(np.arange(len(self)), rows) for reason, rows in self._broken.items()}
        if not self._rules.layout.is_legacy:
            failing["empty"] = np.minimum(*self._lengths.T) == 0
        if edits:
            failing[FILTERED] = is_among(np.arange(len(self)), edits[DROPPED])
        if excluded:
            hashes = np.sort(np.concatenate([part["hashes"] for part in excluded]))
            source, target = self._source_hashes[:, 0], self._target_hashes[:, 0]
            failing["excluded"] = is_among(source, hashes) | is_among(target, hashes)
        if self._rules.max_ratio:
            failing["ratio"] = exceeds_ratio(self._lengths, self._rules.max_ratio)
        keep, dropped = self._is_record.copy(), {}
        for reason, fails in failing.items():
            dropped[reason] = np.flatnonzero(keep & fails)
            keep &= ~fails
        return np.flatnonzero(keep), dropped

    def store(self, sink: Sink, rows: Array) -> None:
        starts, lengths = self._starts.take(rows, axis=0), self._lengths.take(rows, axis=0)
        source, target = self._source_hashes.take(rows, axis=0), self._target_hashes.take(rows, axis=0)
        unknown = pairing.pair_occurrences(self._tokens, starts, lengths, self._rules.unknown)
        sink.array("rows", rows.astype(np.uint32))
        sink.array("starts", starts)
        sink.array("lengths", lengths)
        sink.array("marks", as_uint16(np.column_stack([(source == target).all(axis=1), unknown])))
        write_keys(sink, "pair", pair_hashes(source, target), rows)


def store_without(sink: Sink, pairs: Pairs, rows: Array) -> None:
    """Store the pairs again, less these rows. What earlier filters dropped goes along, for its listing."""
    keep = ~is_among(pairs["rows"], rows)
    for name in ("rows", "starts", "lengths", "marks"):
        sink.array(name, pairs[name][keep])
    for reason in pairs.facts["dropped"]:
        sink.array(f"dropped_{reason}", pairs[f"dropped_{reason}"])


def count_oddities(pairs: Pairs, cut_lengths: Array, max_pos: int) -> OddityFacts:
    rows, lengths = pairs["rows"], pairs["lengths"]
    identical, unknown = pairs["marks"].T
    source_lengths, target_lengths = np.minimum(lengths, 2 * max_pos - 1).T
    return {
        "identical": tallied(rows, identical),
        "unknown": tallied(rows, unknown),
        "truncated": tallied(rows, np.logical_or(*(cut_lengths < lengths).T)),
        "ratio": tallied(rows, exceeds_ratio(lengths, EXTREME_RATIO)),
        "uncut_tokens": int(lengths.sum()),
        "source": Bins.of(source_lengths).stored(),
        "target": Bins.of(target_lengths).stored(),
    }
