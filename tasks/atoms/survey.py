"""One shard's share of the atoms checks and plots, over the frames that are written. Surveys merge by addition."""

import numpy as np

from shardmill.atoms.checks.outliers import EnergyFit
from shardmill.atoms.labels import LABELS
from shardmill.formats.frames import Frames
from shardmill.ragged import Array
from shardmill.report.bins import Bins
from shardmill.storage.cache.receipts import Facts, Receipt
from shardmill.tasks.atoms.norms import compositions_of
from shardmill.tasks.atoms.split import slots_of


def survey(frames: Frames, parsed: Receipt, order: Receipt, number: int) -> Facts:
    """A frame is named by its number over all shards."""
    norms, rows = order.facts["norms"], np.flatnonzero(slots_of(order, number) >= 0)
    numbers = rows + order.facts["firsts"][number]
    elements, counts = parsed["elements"], compositions_of(parsed)[rows]
    energies, forces, overlaps = (parsed[name][rows] for name in ("energies_an_atom", "largest_forces", "overlaps"))
    residuals, energy_limits = np.full((2, len(rows)), np.nan)
    for head, stored in norms["energy_fits"].items():
        fit, own = EnergyFit(**stored), frames.heads[rows] == head.encode()
        residuals[own], energy_limits[own] = fit.residuals(elements, counts[own], energies[own]), fit.limit

    def flagged(marks: Array, **values: Array) -> Facts | None:
        if not marks.any():
            return None
        first = marks.argmax()
        shown = {name: float(column[first]) for name, column in values.items()}
        return {"count": int(marks.sum()), "first": int(numbers[first]), **shown}

    return {
        "labelled": {label: int(frames.has(label)[rows].sum()) for label in LABELS},
        "elements": [
            {"element": element, "atoms": int(column.sum()), "first": int(numbers[(column > 0).argmax()])}
            for element, column in zip(elements.tolist(), counts.T, strict=True)
            if column.any()
        ],
        "flagged": {
            "untrained": flagged(counts[:, ~np.isin(elements, norms["trained"])].sum(axis=1) > 0),
            "overlap": flagged(np.isfinite(overlaps), distance=overlaps),
            "energy": flagged(np.abs(residuals) > energy_limits, residual=residuals, limit=energy_limits),
            "force": flagged(forces > norms["force_limit"], force=forces),
        },
        "bins": {
            "sizes": vars(Bins.of(frames.headers["atoms"][rows])),
            "energies": vars(Bins.of(energies)),
            "residuals": vars(Bins.of(residuals)),
            "forces": vars(Bins.of(np.log2(forces[forces > 0]))),
        },
    }
