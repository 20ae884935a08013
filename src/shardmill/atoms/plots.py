"""The plots of the atoms flow, from the shards' surveys."""

from collections import Counter
from typing import Literal

from shardmill.atoms.facts import Order, Scattered, TallyFacts
from shardmill.atoms.labels import LABELS
from shardmill.atoms.literals import symbols
from shardmill.report.bins import Bins
from shardmill.report.plots import Bars, Histogram, Plot
from shardmill.storage.cache.receipts import Receipt


def label_counts(surveys: list[Scattered]) -> dict[str, int]:
    return {label: sum(shard.facts["labelled"][label] for shard in surveys) for label in LABELS}


def plots(order: Order, surveys: list[Scattered], tallies: list[Receipt[TallyFacts]], r_max: float) -> list[Plot]:
    atoms: Counter[int] = Counter()
    for shard in surveys:
        atoms.update({each["element"]: each["atoms"] for each in shard.facts["elements"]})

    def bins(name: Literal["sizes", "energies", "residuals", "forces"]) -> Bins:
        return Bins.total(shard.facts["bins"][name] for shard in surveys)

    neighbours = Bins.total(shard.facts["neighbours"] for shard in tallies)
    histograms = [
        Histogram("Size of a frame", "atoms", "frames", bins("sizes")),
        Histogram("Energy", "eV per atom", "frames", bins("energies")),
        Histogram("Energy, less a fit to composition", "eV per atom", "frames", bins("residuals")),
        Histogram("Largest force in a frame", "eV/Å", "frames", bins("forces"), is_log2=True),
        Histogram(f"Neighbours within {r_max:g} Å", "mean neighbours per atom", "training frames", neighbours),
    ]
    return [
        Bars("Elements", "atoms", {symbols([element]): count for element, count in sorted(atoms.items())}),
        Bars("Label coverage", "frames", label_counts(surveys), whole=sum(order.facts["sets"].values())),
        *(histogram for histogram in histograms if histogram.bins.counts),
    ]
