"""What each shard counts of its written frames, and the report's plots from those counts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, TypedDict

import numpy as np

from shardmill.arrange.exchange import PileFacts
from shardmill.frames.batch import LABELS, Frames, symbols
from shardmill.frames.neighbours import closest_pairs, pair_sample
from shardmill.ragged import Array
from shardmill.report.plots import Bars, Bins, Histogram, Plot, Trimmed, total_tails, trimmed, usual_range
from shardmill.steps.base import Columns
from shardmill.steps.frames.all_frames import LazyColumns, column_of
from shardmill.steps.frames.base import Axes, Check, Comparison, Flags, Sets
from shardmill.storage.cache import Receipt

# The histograms of common measures. A check may add its own.
_AXES = {"atoms": Axes("Atoms per frame", "atoms"), "energy_per_atom": Axes("Energy", "eV per atom")}


class PlotScales(TypedDict):
    """What all shards must agree on before they count."""

    # By histogram, the values that its bins may hold.
    ranges: dict[str, list[float]]
    # The frames that are searched for the closest distances, and their number with their copies.
    pair_sample: list[int]
    pair_sample_covers: int


class ShardCounts(PileFacts):
    # The number of frames with each.
    labelled: dict[str, int]
    config_types: dict[str, int]
    heads: dict[str, int]
    # Each atomic number, with its number of atoms and the first frame that has it.
    elements: list[tuple[int, int, int]]
    histograms: dict[str, Trimmed]
    # Two atomic numbers and their least distance, in the shard's part of the sample.
    closest: list[tuple[int, int, float]]


# A shard's frames as a pile for the exchange, with its counts, flags and dropped frames.
Scattered = Receipt[ShardCounts]


@np.errstate(all="ignore")
def judge(checks: Sequence[Check], fits: dict[str, Any], columns: LazyColumns) -> tuple[dict[str, Flags], Columns]:
    """The flags of some frames, and their values for each histogram."""
    flags, plotted = {}, {name: columns[name] for name in _AXES}
    for check in (check for check in checks if not isinstance(check, Comparison)):
        own = columns.of_step(check)
        with check.explaining_errors(lambda: "Checking the frames"):
            flags[check.name] = check.flags(own, fits[check.name])
            if check.axes:
                plotted[check.name] = check.plotted(own, flags[check.name])
    return flags, plotted


def plot_scales(sets: Sets, sample: LazyColumns, checks: Sequence[Check], fits: dict[str, Any]) -> PlotScales:
    frames, written = sets.frames, np.flatnonzero(sets.is_kept)
    _, plotted = judge([check for check in checks if check.axes], fits, sample)
    searched, covered = pair_sample(frames["hashes"][written], frames["overlap"][written], frames.atoms[written])
    ranges = {name: usual_range(values) for name, values in plotted.items()}
    return {"ranges": ranges, "pair_sample": written[searched].tolist(), "pair_sample_covers": covered}


def count_frames(
    frames: Frames, columns: Columns, first: int, rows: Array, plotted: Columns, scales: PlotScales, pile: PileFacts
) -> ShardCounts:
    """Of these `rows` of a shard, whose first frame has the number `first`."""
    elements, counts = columns["elements"], columns["compositions"]
    searched = [number - first for number in scales["pair_sample"] if first <= number < first + len(frames)]
    return {
        **pile,
        "labelled": {label: int(frames.has(label)[rows].sum()) for label in LABELS},
        "config_types": _counted(frames.config_types[rows]),
        "heads": _counted(frames.heads[rows]),
        "elements": [
            (element, int(column.sum()), first + int(rows[(column > 0).argmax()]))
            for element, column in zip(elements.tolist(), counts[rows].T, strict=True)
            if column.any()
        ],
        "histograms": {name: trimmed(values[rows], scales["ranges"][name]) for name, values in plotted.items()},
        "closest": closest_pairs(frames.take(np.array(searched))) if searched else [],
    }


def _counted(texts: Array) -> dict[str, int]:
    names, counts = np.unique(texts, return_counts=True)
    return {name.decode(): count for name, count in zip(names.tolist(), counts.tolist(), strict=True)}


def label_counts(shards: list[Scattered]) -> dict[str, int]:
    return {label: sum(shard.facts["labelled"][label] for shard in shards) for label in LABELS}


def plots(shards: list[Scattered], checks: Sequence[Check], frames: int, scales: PlotScales) -> list[Plot]:
    atoms: Counter[int] = Counter()
    for shard in shards:
        atoms.update({element: count for element, count, _ in shard.facts["elements"]})
    bars = [
        Bars("Elements", "number of atoms", {symbols([element]): count for element, count in sorted(atoms.items())}),
        Bars("Label coverage", "frames", label_counts(shards), whole=frames),
        Bars("Frames by config_type", "frames", _breakdown(shards, "config_types")),
        Bars("Frames by head", "frames", _breakdown(shards, "heads")),
        _closest_distances(shards, frames, sampled=scales["pair_sample_covers"]),
    ]
    found: list[Plot] = [plot for plot in bars if plot.values]
    for name, axes in (_AXES | {check.name: check.axes for check in checks if check.axes}).items():
        found += _histogram(axes, [shard.facts["histograms"][name] for shard in shards])
    return found


def neighbour_plots(sums: Sequence[Receipt], r_max: float) -> list[Plot]:
    """The other histograms get their ranges from the split, which comes before neighbours are counted."""
    values = column_of(sums, "neighbours_per_atom") if sums else np.zeros(0)
    axes = Axes(f"Neighbours within {r_max:g} Å", "mean neighbours per atom", "training frames")
    return _histogram(axes, [trimmed(values, usual_range(values))])


def _histogram(axes: Axes, parts: list[Trimmed]) -> list[Plot]:
    """Nothing where there is no value."""
    bins, (below, above) = Bins.total(part["bins"] for part in parts), total_tails(parts)
    plot = Histogram(axes.title, axes.x_label, axes.y_label, bins, axes.is_log2, below=below, above=above)
    return [plot] if bins.counts else []


def _breakdown(shards: list[Scattered], key: Literal["config_types", "heads"]) -> dict[str, int]:
    """The commonest first. Nothing where no frame has the key."""
    counts: Counter[str] = Counter()
    for shard in shards:
        for name, count in shard.facts[key].items():
            counts[name or "Default"] += count
    return {} if counts.keys() == {"Default"} else dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _closest_distances(shards: list[Scattered], frames: int, sampled: int) -> Bars:
    least: dict[str, float] = {}
    for distance, one, other in sorted(
        (far, one, other) for shard in shards for one, other, far in shard.facts["closest"]
    ):
        least.setdefault(f"{symbols([one])}–{symbols([other])}", distance)
    unit = "Å" if sampled == frames else f"Å, in a sample of {sampled:,} of {frames:,} frames"
    return Bars("Closest distance by element pair", unit, least, decimals=2)
