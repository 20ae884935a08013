"""What is usual in a data set, judged from a sample, by measures that the outliers themselves cannot move.

A limit is a multiple of the 90th percentile. The median would be sturdier, but real sets are mixtures: beside
many near-perfect crystals, every liquid would stand out. Each limit also has a floor, for very uniform sets.
"""

from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np

from shardmill.ragged import Array

SAMPLE_SIZE = 8192
_FEWEST_FRAMES = 10
_TIMES_USUAL = 10
_ENERGY_FLOOR = 0.5  # eV per atom
_FORCE_FLOOR = 10.0  # eV/Å
# A composition is judged where about four sampled frames, or more, vouch for it.
_MOST_LEVERAGE = 0.3
_ROUNDS = 50
_SETTLED = 1e-3  # eV per atom
_LARGEST_ENERGY = 1e12


def sample_of(frames: Array) -> Array:
    """The same frames, however they are sharded."""
    return np.sort(np.random.default_rng(0).choice(frames, min(len(frames), SAMPLE_SIZE), replace=False))


def force_limit(largest_forces: Array) -> float:
    return _limit(largest_forces[~np.isnan(largest_forces)], _FORCE_FLOOR)


def _limit(sizes: Array, floor: float) -> float:
    if len(sizes) < _FEWEST_FRAMES:
        return np.inf
    return max(floor, _TIMES_USUAL * float(np.quantile(sizes, 0.9, method="lower")))


class StoredFit(TypedDict):
    elements: list[int]
    energies: list[float]
    gram: list[list[float]]
    limit: float


@dataclass(frozen=True)
class EnergyFit:
    """Energy per atom as a linear function of the elements' shares, by least absolute deviations."""

    elements: list[int]
    energies: list[float]
    gram: list[list[float]]
    limit: float

    @classmethod
    def of(cls, elements: Array, counts: Array, energies_an_atom: Array) -> Self:
        present = counts.any(axis=0)
        shares = counts[:, present] / counts.sum(axis=1, keepdims=True)
        residuals = np.clip(energies_an_atom, -_LARGEST_ENERGY, _LARGEST_ENERGY)
        energies, weights = np.zeros(shares.shape[1]), np.ones(len(shares))
        for _ in range(_ROUNDS):
            weighted = shares.T * weights
            step = np.linalg.lstsq(weighted @ shares, weighted @ residuals, rcond=1e-12)[0]
            change = shares @ step
            energies, residuals = energies + step, residuals - change
            if np.abs(change).max() < _SETTLED / 10:
                break
            weights = 1 / np.maximum(np.abs(residuals), _SETTLED)
        gram = shares.T @ shares
        # The fit passes through one frame for each unknown, and those say nothing of the scatter.
        scatter = np.sort(np.abs(residuals))[np.linalg.matrix_rank(gram, hermitian=True) :]
        return cls(elements[present].tolist(), energies.tolist(), gram.tolist(), _limit(scatter, _ENERGY_FLOOR))

    def stored(self) -> StoredFit:
        return {"elements": self.elements, "energies": self.energies, "gram": self.gram, "limit": self.limit}

    def residuals(self, elements: Array, counts: Array, energies_an_atom: Array) -> Array:
        """NaN for a frame whose composition the sample says too little about."""
        is_fitted = np.isin(elements, self.elements)
        columns = np.searchsorted(self.elements, elements[is_fitted])
        shares = counts[:, is_fitted] / counts.sum(axis=1, keepdims=True)
        # The ridge gives a huge leverage to any direction that the sample lacks.
        inverse = np.linalg.inv(np.array(self.gram) + 1e-9 * np.eye(len(self.elements)))[np.ix_(columns, columns)]
        leverage = np.einsum("ij,ij->i", shares @ inverse, shares)
        is_judged = (leverage < _MOST_LEVERAGE) & ~counts[:, ~is_fitted].any(axis=1)
        residuals = np.clip(energies_an_atom, -_LARGEST_ENERGY, _LARGEST_ENERGY) - shares @ np.take(
            self.energies, columns
        )
        # A product's last bit varies with the shard's shape, and must not move a frame to another bin.
        return np.where(is_judged, residuals.round(6), np.nan)


def energy_fits(elements: Array, counts: Array, energies_an_atom: Array, heads: Array) -> dict[str, EnergyFit]:
    """One for each head, as each level of theory has its own zero."""
    labelled = ~np.isnan(energies_an_atom)
    names, sizes = np.unique(heads[labelled], return_counts=True)
    members = {name.decode(): labelled & (heads == name) for name in names[sizes >= _FEWEST_FRAMES]}
    return {name: EnergyFit.of(elements, counts[rows], energies_an_atom[rows]) for name, rows in members.items()}


def judged_energies(
    fits: dict[str, StoredFit], elements: Array, counts: Array, energies_an_atom: Array, heads: Array
) -> tuple[Array, Array]:
    """Each frame's distance from the fit of its head, and that fit's limit. NaN for a frame that is not judged."""
    residuals, limits = np.full((2, len(heads)), np.nan)
    for head, stored in fits.items():
        fit, of_head = EnergyFit(**stored), heads == head.encode()
        residuals[of_head] = fit.residuals(elements, counts[of_head], energies_an_atom[of_head])
        limits[of_head] = fit.limit
    return residuals, limits
