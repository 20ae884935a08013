"""A survey is one shard's share of the checks and plots, over its frames that are written. Surveys add up."""

import numpy as np

from shardmill.atoms.checks.flags import Flag
from shardmill.atoms.checks.norms import PLOTTED, plotted_values
from shardmill.atoms.facts import ParsedShard, Survey
from shardmill.atoms.labels import LABELS
from shardmill.atoms.parsing import compositions_of
from shardmill.atoms.shard_order import ShardOrder
from shardmill.frames.batch import Frames
from shardmill.frames.neighbours import closest_pairs
from shardmill.ragged import Array
from shardmill.report.plots import trimmed


def survey_of(frames: Frames, parsed: ParsedShard, order: ShardOrder, flags: dict[str, Flag]) -> Survey:
    rows = np.flatnonzero(order.slots() >= 0)
    elements, counts = parsed["elements"], compositions_of(parsed)[rows]
    plotted = plotted_values({name: parsed[name][rows] for name in PLOTTED}, flags["energy"].values[rows])
    searched = [number - order.first for number in order.norms["pair_sample"] if order.first <= number < order.stop]
    return {
        "labelled": {label: int(frames.has(label)[rows].sum()) for label in LABELS},
        "config_types": _counted(frames.config_types[rows]),
        "heads": _counted(frames.heads[rows]),
        "elements": [
            {"element": element, "atoms": int(column.sum()), "first": order.first + int(rows[(column > 0).argmax()])}
            for element, column in zip(elements.tolist(), counts.T, strict=True)
            if column.any()
        ],
        "flagged": {check: flag.summary(order.first) for check, flag in flags.items()},
        "histograms": {name: trimmed(values, order.norms["ranges"][name]) for name, values in plotted.items()},
        "closest": closest_pairs(frames.take(np.array(searched))) if searched else [],
    }


def _counted(texts: Array) -> dict[str, int]:
    names, counts = np.unique(texts, return_counts=True)
    return {name.decode(): count for name, count in zip(names.tolist(), counts.tolist(), strict=True)}
