"""Forces that would move or turn the whole structure, which those of no real calculation do."""

import numpy as np

from shardmill.frames.batch import Frames
from shardmill.steps.base import Columns, step
from shardmill.steps.frames.base import Check, Flags, Found, counted

# A net force counts if it is above both: one in eV/Å, and one relative to the root of the sum of the squared forces.
_LEAST_NET_FORCE = 0.05
_LEAST_NET_SHARE = 0.1


@step(version=1)
class NetForces(Check):
    """Frames whose forces or torques do not add up to zero."""

    @np.errstate(all="ignore")
    def measure(self, batch: Frames) -> Columns:
        """Where it is too large for noise: the net force, or a molecule's net torque over its radius of gyration."""
        atoms, starts, forces = batch.atoms, batch.offsets[:-1], batch.forces.T
        sizes = np.linalg.norm(np.column_stack([np.add.reduceat(axis, starts) for axis in forces]), axis=1)
        if (is_molecule := ~batch.headers["pbc"].any(axis=1) & (atoms > 1)).any():
            arms = [axis - np.repeat(np.add.reduceat(axis, starts) / atoms, atoms) for axis in batch.positions.T]
            planes = [(1, 2), (2, 0), (0, 1)]
            torques = [np.add.reduceat(arms[a] * forces[b] - arms[b] * forces[a], starts) for a, b in planes]
            radii = np.sqrt(np.add.reduceat(arms[0] ** 2 + arms[1] ** 2 + arms[2] ** 2, starts) / atoms)
            sizes = np.fmax(sizes, np.where(is_molecule, np.linalg.norm(torques, axis=0) / radii, 0))
        noise = np.maximum(_LEAST_NET_FORCE, _LEAST_NET_SHARE * np.sqrt(np.add.reduceat(batch.force_squares, starts)))
        return {"size": np.where(sizes > noise, sizes, np.nan)}

    def flags(self, columns: Columns, fit: None) -> Flags:
        return Flags(~np.isnan(columns["size"]), columns["size"])

    def finding(self, found: Found) -> str:
        return (
            f"Forces that leave a net force, or a net torque on a molecule: {counted(found.flagged)}. The first is "
            f"at {found.place}, with {found.value:.3g} eV/Å. The forces on fixed atoms may have been set to zero, or "
            "the forces may be in other axes than the positions. Export them again without constraints, or add "
            "--drop net_forces."
        )
