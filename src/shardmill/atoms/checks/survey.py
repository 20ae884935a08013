"""A survey is one shard's share of the checks and plots, over its frames that are written. Surveys add up."""

import numpy as np

from shardmill.atoms.checks.measures import OVERLAP
from shardmill.atoms.checks.outliers import EnergyFit
from shardmill.atoms.facts import Flagged, ParsedShard, Survey
from shardmill.atoms.labels import LABELS
from shardmill.atoms.parsing import compositions_of
from shardmill.atoms.shard_order import ShardOrder
from shardmill.formats.frames import Frames
from shardmill.ragged import Array
from shardmill.report.bins import Bins


def survey_of(frames: Frames, parsed: ParsedShard, order: ShardOrder) -> Survey:
    norms, rows = order.norms, np.flatnonzero(order.slots() >= 0)
    numbers = rows + order.first
    elements, counts = parsed["elements"], compositions_of(parsed)[rows]
    energies, forces, overlaps = (parsed[name][rows] for name in ("energies_an_atom", "largest_forces", "overlaps"))
    weights = frames.headers["weight"][rows]
    untrained_atoms = counts[:, ~np.isin(elements, norms["trained"])].sum(axis=1)
    residuals, energy_limits = np.full((2, len(rows)), np.nan)
    for head, stored in norms["energy_fits"].items():
        fit, of_head = EnergyFit(**stored), frames.heads[rows] == head.encode()
        residuals[of_head] = fit.residuals(elements, counts[of_head], energies[of_head])
        energy_limits[of_head] = fit.limit

    def flagged(marks: Array, values: Array, limits: Array | float) -> Flagged | None:
        if not marks.any():
            return None
        first = marks.argmax()
        limit = float(np.broadcast_to(limits, marks.shape)[first])
        return {"count": int(marks.sum()), "first": int(numbers[first]), "value": float(values[first]), "limit": limit}

    return {
        "labelled": {label: int(frames.has(label)[rows].sum()) for label in LABELS},
        "config_types": [name.decode() for name in np.unique(frames.config_types[rows])],
        "elements": [
            {"element": element, "atoms": int(column.sum()), "first": int(numbers[(column > 0).argmax()])}
            for element, column in zip(elements.tolist(), counts.T, strict=True)
            if column.any()
        ],
        "flagged": {
            "untrained": flagged(untrained_atoms > 0, untrained_atoms, 0),
            "overlap": flagged(np.isfinite(overlaps), overlaps, OVERLAP),
            "energy": flagged(np.abs(residuals) > energy_limits, residuals, energy_limits),
            "force": flagged(forces > norms["force_limit"], forces, norms["force_limit"]),
            "zero_energy": flagged(energies == 0, energies, 0),
            "zero_forces": flagged(forces == 0, forces, 0),
            "weightless": flagged(weights <= 0, weights, 0),
        },
        "bins": {
            "sizes": Bins.of(frames.headers["atoms"][rows]).stored(),
            "energies": Bins.of(energies).stored(),
            "residuals": Bins.of(residuals).stored(),
            "forces": Bins.of(np.log2(forces[forces > 0])).stored(),
        },
    }
