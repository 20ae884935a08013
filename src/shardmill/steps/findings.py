"""What the text flows count in every shard, and how a count becomes a finding."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np

from shardmill.arrange.repeats import Repeats
from shardmill.ragged import Array
from shardmill.storage.inputs.shards import Span, where

# Every real corpus has a few duplicates and oddities. Below this share they are only counted.
NOTABLE_SHARE = 0.01


class Tally(TypedDict):
    """How often something occurs in one shard."""

    count: int
    # The first row that has it, or nothing.
    first: list[int]


def tallied(rows: Array, times: Array) -> Tally:
    """`times` says how often each of the `rows` has it."""
    return {"count": int(times.sum()), "first": rows[np.flatnonzero(times)[:1]].tolist()}


@dataclass(frozen=True)
class Found:
    """How often something occurs in the whole input, and the file and line where it first does."""

    count: int = 0
    first: str = ""

    @classmethod
    def in_shards(cls, tallies: Iterable[Tally], spans: Sequence[list[Span]]) -> Self:
        """`spans` has the lines of each tally's shard."""
        located = list(zip(tallies, spans, strict=True))
        places = (where(lines, row) for tally, lines in located for row in tally["first"])
        return cls(sum(tally["count"] for tally, _ in located), next(places, ""))

    @classmethod
    def among(cls, repeats: Repeats, spans: Sequence[list[Span]], original_spans: Sequence[list[Span]]) -> Self:
        if not repeats.count:
            return cls()
        (shard, row), (original_shard, original_row) = repeats.first
        original = where(original_spans[original_shard], original_row)
        return cls(repeats.count, f"{where(spans[shard], row)}, which repeats {original}")

    def finding(self, whole: int, what: str, remedy: str = "", least_share: float = NOTABLE_SHARE) -> list[str]:
        if not self.count or self.count < least_share * whole:
            return []
        share = f"{self.count:,} of {whole:,} ({100 * self.count / whole:.3g}%)"
        return [f"{what}: {share}. The first is at {self.first}. {remedy}".rstrip()]

    def unknown_finding(self, tokens: int) -> list[str]:
        return self.finding(tokens, "Unknown tokens", "Check that the tokenizer covers this language.")
