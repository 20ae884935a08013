"""What the text flows count in every shard, and how a count becomes a finding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardmill.ragged import Array, Ragged, Texts
from shardmill.report.bins import Bins
from shardmill.report.plots import Histogram
from shardmill.storage.cache.receipts import Facts, Receipt
from shardmill.storage.inputs.line_map import Span, where
from shardmill.tasks.repeats import Repeats
from shardmill.text.frozen import FrozenTokenizer

# Every real corpus has a few duplicates and oddities. Below this share they are only counted.
NOTABLE_SHARE = 0.01


def tallied(rows: Array, times: Array) -> Facts:
    """A shard's count of something, and the first row that has it."""
    return {"count": int(times.sum()), "first": rows[np.flatnonzero(times)[:1]].tolist()}


@dataclass(frozen=True)
class Found:
    count: int = 0
    first: str = ""

    @classmethod
    def total(cls, shards: Sequence[Receipt], name: str, spans: Sequence[list[Span]]) -> "Found":
        """The sum of what the shards have `tallied` under a name."""
        tallies = [shard.facts[name] for shard in shards]
        places = (where(own, row) for tally, own in zip(tallies, spans, strict=True) for row in tally["first"])
        return cls(sum(tally["count"] for tally in tallies), next(places, ""))

    @classmethod
    def among(cls, repeats: Repeats, spans: Sequence[list[Span]], known: Sequence[list[Span]]) -> "Found":
        if not repeats.count:
            return cls()
        (shard, row), (known_shard, known_row) = repeats.first
        return cls(repeats.count, f"{where(spans[shard], row)}, which repeats {where(known[known_shard], known_row)}")

    def finding(self, whole: int, what: str, remedy: str = "", least_share: float = NOTABLE_SHARE) -> list[str]:
        if not self.count or self.count < least_share * whole:
            return []
        share = f"{self.count:,} of {whole:,} ({100 * self.count / whole:.3g}%)"
        return [f"{what}: {share}. The first is at {self.first}. {remedy}".rstrip()]

    def unknown_finding(self, tokens: int) -> list[str]:
        return self.finding(tokens, "Tokens that are unknown", "Does the tokenizer cover this language?")


def unknown_id(tokenizer: FrozenTokenizer) -> int | None:
    """None where it is also the end of text, as in GPT-2, whose every byte is known."""
    return None if tokenizer.unk_id == tokenizer.eos_id else tokenizer.unk_id


def density(texts: Texts, tokens: Ragged) -> Facts:
    filled = (tokens.lengths > 0) & (texts.lengths > 0)
    return vars(Bins.of(tokens.lengths[filled] / texts.lengths[filled]))


def density_plot(title: str, unit: str, shards: Sequence[Receipt]) -> Histogram:
    return Histogram(title, "tokens per byte", unit, Bins.total(shard.facts["density"] for shard in shards))
