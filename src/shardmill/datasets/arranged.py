"""What the summary says of sets whose items were mixed, shuffled or packed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from shardmill.arrange.mixing import Mixture
from shardmill.arrange.packing import Packing
from shardmill.datasets.parts import part_totals
from shardmill.datasets.writing import WrittenFacts
from shardmill.report.summary import Counts
from shardmill.storage.cache import Receipt
from shardmill.storage.inputs.shards import Span
from shardmill.storage.publishing.origins import Trace


@dataclass(frozen=True)
class Arranged:
    mixture: Mixture
    # The parts of each set, training first.
    parts: Mapping[str, Sequence[Receipt[WrittenFacts]]]
    packing: Packing | None = None

    def counted(self, before: Counts) -> Counts:
        return self.mixture.counted(before).dropping(packing_tail=sum(each["tail_documents"] for each in self._facts))

    def details(self) -> dict[str, Any]:
        if not self.packing:
            return self.mixture.details()
        totals = part_totals(list(chain(*self.parts.values())))
        packing: dict[str, Any] = {"method": self.packing.method, "seq_len": self.packing.seq_len}
        packing["fill"] = totals["tokens"] / max(1, totals["items"] * self.packing.seq_len)
        if self.packing.method == "concat":
            packing["dropped_tokens"] = sum(each["tail_tokens"] for each in self._facts)
        else:
            packing["cut_documents"] = sum(each["cut_documents"] for each in self._facts)
        return {**self.mixture.details(), "packing": packing}

    def traces(self, sides: Sequence[Sequence[Span]]) -> dict[str, Trace]:
        return {
            name: Trace(
                sides,
                parts=[(0, part.blobs["rows"]) for part in parts],
                offsets=[part.blobs["rows_offsets"] for part in parts if self.packing],
            )
            for name, parts in self.parts.items()
        }

    @property
    def _facts(self) -> list[WrittenFacts]:
        return [part.facts for part in chain(*self.parts.values())]
