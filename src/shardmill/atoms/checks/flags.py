"""Which frames of a shard each check flags. The findings, flagged.tsv and --drop all go by these."""

from typing import NamedTuple

import numpy as np

from shardmill.atoms.checks.measures import OVERLAP
from shardmill.atoms.checks.outliers import judged_energies
from shardmill.atoms.checks.unit_measures import STRESS_LIMIT
from shardmill.atoms.facts import Flagged, Norms, ParsedShard
from shardmill.atoms.parsing import compositions_of
from shardmill.atoms.shard_order import ShardOrder
from shardmill.frames.batch import Frames
from shardmill.ragged import Array
from shardmill.storage.cache import Sink

# What flagged.tsv and --drop call each check. Frames that are equally bad are listed in this order.
FINDING_NAMES = {
    "overlap": "overlaps",
    "energy": "energy_outliers",
    "force": "force_outliers",
    "stress": "stress_outliers",
    "net_force": "net_forces",
    "unconverged": "unconverged",
    "unlabelled": "unlabelled",
    "zero_energy": "zero_energy",
    "zero_forces": "zero_forces",
    "weightless": "no_weight",
    "untrained": "elements_not_in_train",
}
# In eV. It ranks an unconverged frame among the others, since EDIFF may be far smaller than matters.
_NOTABLE_CHANGE = 0.01


class Flag(NamedTuple):
    """Each array has one entry per frame of the shard."""

    marks: Array
    # NaN where the check measures nothing.
    values: Array
    limits: Array | float = 0.0
    # By what factor each value passes its limit.
    excess: Array | float = 1.0

    def summary(self, first_frame: int) -> Flagged | None:
        if not self.marks.any():
            return None
        row = int(self.marks.argmax())
        value, limit = float(self.values[row]), float(np.broadcast_to(self.limits, self.marks.shape)[row])
        value = 0.0 if np.isnan(value) else value
        return {"count": int(self.marks.sum()), "first": first_frame + row, "value": value, "limit": limit}


def faults_of(parsed: ParsedShard, norms: Norms) -> dict[str, Flag]:
    """The flags that do not depend on the split."""
    energies, forces, overlaps = (parsed[name] for name in ("energies_an_atom", "largest_forces", "overlaps"))
    residuals, limits = judged_energies(
        norms["energy_fits"], parsed["elements"], compositions_of(parsed), energies, parsed["heads"]
    )
    nothing, force_limit = np.full(len(energies), np.nan), norms["force_limit"]
    stresses, net_forces = parsed["largest_stresses"], parsed["net_forces"]
    last_changes = parsed["unconverged"] if "unconverged" in parsed.blobs else nothing
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        return {
            "overlap": Flag(np.isfinite(overlaps), overlaps, OVERLAP, OVERLAP / overlaps),
            "energy": Flag(np.abs(residuals) > limits, residuals, limits, np.abs(residuals) / limits),
            "force": Flag(forces > force_limit, forces, force_limit, forces / force_limit),
            "stress": Flag(stresses > STRESS_LIMIT, stresses, STRESS_LIMIT, stresses / STRESS_LIMIT),
            "net_force": Flag(~np.isnan(net_forces), net_forces),
            "unconverged": Flag(~np.isnan(last_changes), last_changes, excess=1 + last_changes / _NOTABLE_CHANGE),
            "unlabelled": Flag(parsed["unlabelled"], nothing),
        }


def flags_of(frames: Frames, parsed: ParsedShard, order: ShardOrder) -> dict[str, Flag]:
    """Only frames that are written are marked."""
    energies, forces, weights = parsed["energies_an_atom"], parsed["largest_forces"], frames.headers["weight"]
    untrained_atoms = compositions_of(parsed)[:, ~np.isin(parsed["elements"], order.norms["trained"])].sum(axis=1)
    flags = faults_of(parsed, order.norms) | {
        "zero_energy": Flag(energies == 0, energies),
        "zero_forces": Flag(forces == 0, forces),
        "weightless": Flag(weights <= 0, weights),
        "untrained": Flag(untrained_atoms > 0, untrained_atoms),
    }
    is_written = order.slots() >= 0
    return {check: flag._replace(marks=flag.marks & is_written) for check, flag in flags.items()}


def flag_rows(frames: Array, values: Array, excess: Array | float = 1.0) -> Array:
    """As flags are stored: a row of frame number, value and excess for each flagged frame."""
    return np.column_stack(np.broadcast_arrays(frames, values, excess)).astype(float)


def store_flags(sink: Sink, flags: dict[str, Flag], first_frame: int) -> None:
    for check, flag in flags.items():
        if len(rows := np.flatnonzero(flag.marks)):
            excess = np.broadcast_to(flag.excess, flag.marks.shape)[rows]
            # Rounded, since a last bit that varies with the engine must not change the order.
            stored = flag_rows(first_frame + rows, flag.values[rows], excess.clip(max=1e30).astype(np.float32))
            sink.array(f"flagged_{FINDING_NAMES[check]}", stored)
