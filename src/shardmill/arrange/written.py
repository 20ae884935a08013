"""The sets that a flow has written, and what its summary says of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

from shardmill.arrange.packing import PackFacts, Packing
from shardmill.formats.tokens.base import ItemFacts, part_totals
from shardmill.storage.blobs import Files
from shardmill.storage.cache import Receipt
from shardmill.storage.inputs.shards import Span
from shardmill.storage.publishing.origins import Trace


class WrittenFacts(ItemFacts, PackFacts):
    # For conversations, how many tokens count towards the loss.
    labels: int


@dataclass(frozen=True)
class Written:
    # By the stem of each set, training first.
    parts: Mapping[str, Sequence[Receipt[WrittenFacts]]]
    files: Files

    @property
    def every_part(self) -> list[Receipt[WrittenFacts]]:
        return list(chain(*self.parts.values()))

    @property
    def totals(self) -> dict[str, ItemFacts]:
        return {stem: part_totals(parts) for stem, parts in self.parts.items()}

    def total(self, fact: Literal["cut_documents", "tail_tokens", "tail_documents"]) -> int:
        return sum(part.facts[fact] for part in self.every_part)

    def packing_details(self, packing: Packing) -> dict[str, Any]:
        totals = part_totals(self.every_part)
        fill = totals["tokens"] / max(1, totals["items"] * packing.seq_len)
        details = {"method": packing.method, "seq_len": packing.seq_len, "fill": fill}
        if packing.method == "concat":
            return details | {"dropped_tokens": self.total("tail_tokens")}
        return details | {"cut_documents": self.total("cut_documents")}

    def traces(self, sides: Sequence[Sequence[Span]]) -> dict[str, Trace]:
        """`sides` are the lines of the whole input."""
        return {
            stem: Trace(
                sides,
                parts=[(0, part.blobs["rows"]) for part in parts],
                offsets=[part.blobs["rows_offsets"] for part in parts if "rows_offsets" in part.blobs],
            )
            for stem, parts in self.parts.items()
        }
