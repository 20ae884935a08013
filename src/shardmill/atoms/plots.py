"""The plots of the atoms flow, from the shards' surveys."""

from collections import Counter
from typing import Literal

import numpy as np

from shardmill.atoms.facts import Order, Scattered
from shardmill.atoms.labels import LABELS
from shardmill.atoms.literals import symbols
from shardmill.atoms.parsing import column_of
from shardmill.atoms.tally import Sums
from shardmill.report.plots import Bars, Bins, Histogram, Plot, total_tails, trimmed, usual_range
from shardmill.storage.cache import Receipt


def label_counts(surveys: list[Scattered]) -> dict[str, int]:
    return {label: sum(shard.facts["labelled"][label] for shard in surveys) for label in LABELS}


def plots(order: Order, surveys: list[Scattered], tallies: list[Receipt[Sums]], r_max: float) -> list[Plot]:
    frames = sum(order.facts["sets"].values())
    atoms: Counter[int] = Counter()
    for shard in surveys:
        atoms.update({each["element"]: each["atoms"] for each in shard.facts["elements"]})

    def histogram(name: str, title: str, unit: str, counted: str = "frames", is_log2: bool = False) -> Histogram:
        parts = [shard.facts["histograms"][name] for shard in surveys]
        below, above = total_tails(parts)
        bins = Bins.total(part["bins"] for part in parts)
        return Histogram(title, unit, counted, bins, is_log2, below=below, above=above)

    histograms = [
        histogram("sizes", "Atoms per frame", "atoms"),
        histogram("energies", "Energy", "eV per atom"),
        histogram("residuals", "Energy minus a fit to composition", "eV per atom"),
        histogram("forces", "Largest force in a frame", "eV/Å", "frames with nonzero forces", is_log2=True),
        histogram("stresses", "Stress", "mean of the diagonal in GPa; tension is positive"),
        _neighbours(tallies, r_max),
    ]
    bars = [
        Bars("Elements", "number of atoms", {symbols([element]): count for element, count in sorted(atoms.items())}),
        Bars("Label coverage", "frames", label_counts(surveys), whole=frames),
        Bars("Frames by config_type", "frames", _breakdown(surveys, "config_types")),
        Bars("Frames by head", "frames", _breakdown(surveys, "heads")),
        _closest_distances(surveys, frames, sampled=order.facts["norms"]["pair_sample_covers"]),
    ]
    return [*(plot for plot in bars if plot.values), *(plot for plot in histograms if plot.bins.counts)]


def _neighbours(tallies: list[Receipt[Sums]], r_max: float) -> Histogram:
    """The other histograms get their ranges from the split, which comes before neighbours are counted."""
    values = column_of(tallies, "neighbours_per_atom") if tallies else np.zeros(0)
    part = trimmed(values, usual_range(values))
    below, above = total_tails([part])
    title, unit = f"Neighbours within {r_max:g} Å", "mean neighbours per atom"
    return Histogram(title, unit, "training frames", Bins.total([part["bins"]]), below=below, above=above)


def _breakdown(surveys: list[Scattered], key: Literal["config_types", "heads"]) -> dict[str, int]:
    """The commonest first. Nothing where no frame has the key."""
    counts: Counter[str] = Counter()
    for shard in surveys:
        for name, count in shard.facts[key].items():
            counts[name or "Default"] += count
    return {} if counts.keys() == {"Default"} else dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _closest_distances(surveys: list[Scattered], frames: int, sampled: int) -> Bars:
    least: dict[str, float] = {}
    for distance, one, other in sorted(
        (far, one, other) for shard in surveys for one, other, far in shard.facts["closest"]
    ):
        least.setdefault(f"{symbols([one])}–{symbols([other])}", distance)
    unit = "Å" if sampled == frames else f"Å, in a sample of {sampled:,} of {frames:,} frames"
    return Bars("Closest distance by element pair", unit, least, decimals=2)
