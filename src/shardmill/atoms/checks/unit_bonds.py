"""What bonds tell of units. Their lengths are known, and so is the force with which a stretched one pulls back."""

from itertools import product
from typing import TypedDict

import numpy as np
from ase.data import covalent_radii

from shardmill.atoms.checks.unit_sample import Frame
from shardmill.ragged import Array

# Element 0 and the noble gases form no bonds.
_RADII = np.where(np.isin(np.arange(len(covalent_radii)), [0, 2, 10, 18, 36, 54, 86]), np.nan, covalent_radii)
_CENTRES = 8
# Only in a cell with so few atoms may the nearest neighbour be another image than the one that rounding finds.
_SMALL_CELL = 16
_IMAGES = [np.array(list(product((0, -1, 1), repeat=count)), float) for count in range(4)]
# Relative to the sum of the covalent radii. A longer bond may be breaking, and then pulls less as it grows.
_LONGEST_SPRING = 1.15
# In ångströms. Bonds whose lengths vary less are those of relaxed or rigid molecules.
_LEAST_SPREAD = 0.005
_FEWEST_OF_A_KIND = 8

# From an atom to its nearest neighbour. `ratio` is the length over the sum of the covalent radii, and `pull` the
# force on the atom towards the neighbour, or NaN in a frame without forces.
BOND = np.dtype([("elements", "u1", 2), ("length", "f8"), ("ratio", "f8"), ("pull", "f8")])


class Springs(TypedDict):
    """How the pull of bonds goes with their length, among bonds of the same two elements."""

    bonds: int
    correlation: float
    # The pull per length of stretch, in eV/Å².
    stiffness: float


def bonds_of(frame: Frame) -> Array:
    """Of a few atoms, spread over the frame."""
    atoms = len(frame.numbers)
    radii, centres = _RADII[frame.numbers], np.arange(0, atoms, -(-atoms // _CENTRES))
    gaps = frame.wrapped(frame.positions - frame.positions[centres, None])
    images = _IMAGES[len(frame.lattice)] @ frame.lattice if atoms <= _SMALL_CELL else np.zeros((1, 3))
    gaps = (gaps[:, None] + images[:, None]).reshape(len(centres), -1, 3)
    lengths = np.sqrt(np.einsum("...i,...i", gaps, gaps))
    ratios = lengths / (np.tile(radii, len(images)) + radii[centres, None])
    ratios[~(ratios > 0)] = np.inf
    nearest = np.arange(len(centres)), ratios.argmin(axis=1)
    bonds = np.zeros(len(centres), BOND)
    bonds["elements"] = frame.numbers[np.column_stack([centres, nearest[1] % atoms])]
    bonds["length"], bonds["ratio"] = lengths[nearest], ratios[nearest]
    pulls = np.einsum("ij,ij->i", frame.forces[centres], gaps[nearest]) / lengths[nearest]
    bonds["pull"] = pulls if frame.forces.any() else np.nan
    return bonds


def is_stiffness_known(bonds: Array) -> Array:
    """Hydrogen on carbon, nitrogen or oxygen has one bond, which is about equally stiff in every molecule."""
    known: Array = (bonds["elements"][:, 0] == 1) & np.isin(bonds["elements"][:, 1], [6, 7, 8])
    return known


def springs_of(bonds: Array) -> Springs | None:
    # Copies of a frame are no further evidence.
    bonds = np.unique(bonds[(bonds["ratio"] < _LONGEST_SPRING) & np.isfinite(bonds["pull"])])
    kinds = (bonds[(bonds["elements"] == pair).all(axis=1)] for pair in np.unique(bonds["elements"], axis=0))
    varied = [kind for kind in kinds if len(kind) >= _FEWEST_OF_A_KIND and kind["length"].std() > _LEAST_SPREAD]
    if not varied:
        return None
    stretches, pulls = (np.concatenate([kind[of] - kind[of].mean() for kind in varied]) for of in ("length", "pull"))
    stiffness = stretches @ pulls / (stretches @ stretches)
    if not np.isfinite(correlation := stiffness * stretches.std() / pulls.std()):
        return None
    return {"bonds": len(pulls), "correlation": round(float(correlation), 6), "stiffness": float(f"{stiffness:.6g}")}
