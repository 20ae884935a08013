"""The result of mixing: its record counts, and each source's figures for the summary."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from shardmill.datasets.mixing import Draw, MixingRule, Portion, bytes_of
from shardmill.options.mixture import UNNAMED_SOURCE
from shardmill.report.plots import Bars, Plot
from shardmill.report.summary import Counts

# Models gain little from text that they have seen more often than this.
_MOST_PASSES = 4
_SHARE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Mixture:
    rule: MixingRule
    portions: list[Portion]

    @property
    def draws(self) -> list[Draw]:
        """The output before any shuffle: one source after another."""
        return [draw for portion in self.portions for draw in portion.draws(self.rule)]

    @property
    def size_in_bytes(self) -> int:
        return sum(bytes_of(portion.taken) for portion in self.portions)

    def counted(self, before: Counts) -> Counts:
        changes = [portion.taken["records"] - portion.held["records"] for portion in self.portions]
        not_sampled = -sum(change for change in changes if change < 0)
        repeated = sum(change for change in changes if change > 0)
        dropped = Counter(before.dropped) + Counter(not_sampled=not_sampled)
        return Counts(before.read, before.kept + sum(changes), dict(dropped), repeated)

    def details(self) -> dict[str, Any]:
        if self._is_trivial:
            return {}
        sources = {
            portion.name: {
                "records": portion.taken["records"],
                "tokens": portion.taken["tokens"],
                "share": self._share(portion),
                "passes": portion.passes,
            }
            for portion in self.portions
        }
        return {"sources": sources}

    @property
    def takes_each_once(self) -> bool:
        return all(portion.taken == portion.held for portion in self.portions)

    def plots(self) -> list[Plot]:
        taken = {portion.name: portion.taken["tokens"] for portion in self.portions}
        return [Bars("Sources", "tokens", taken, whole=sum(taken.values()))] if len(taken) > 1 else []

    def warnings(self) -> list[str]:
        warnings = []
        remedy = (
            "More text would need fewer for --match."
            if self.rule.least_items
            else "Lower its weight or --total_tokens."
        )
        wanted_tokens = sum(portion.tokens for portion in self.portions)
        for portion in self.portions:
            if portion.passes > _MOST_PASSES:
                warnings.append(
                    f"The output holds {portion.passes:,.1f} passes over the source `{portion.name}`. Models gain "
                    f"little from more than {_MOST_PASSES}. {remedy}"
                )
            wanted = portion.tokens / wanted_tokens
            if abs(self._share(portion) - wanted) > _SHARE_TOLERANCE * wanted:
                warnings.append(
                    f"The source `{portion.name}` has {self._share(portion):.2%} of the tokens, but {wanted:.2%} was "
                    "requested. Records are never split, and this output holds too few of them to come closer."
                )
        return warnings

    @property
    def _is_trivial(self) -> bool:
        return self.portions[0].name == UNNAMED_SOURCE and not self.rule.total_tokens and not self.rule.least_items

    def _share(self, portion: Portion) -> float:
        return portion.taken["tokens"] / sum(each.taken["tokens"] for each in self.portions)
