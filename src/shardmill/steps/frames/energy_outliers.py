"""Energies that are far from a fit to the composition."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shardmill.ragged import Array
from shardmill.steps.base import Columns, step
from shardmill.steps.frames.base import Axes, Check, Flags, Found, counted
from shardmill.steps.frames.force_outliers import FEWEST_FRAMES, outlier_limit

_ENERGY_FLOOR = 0.5  # eV per atom
# A composition is judged where about four sampled frames, or more, vouch for it.
_MOST_LEVERAGE = 0.3
_ROUNDS = 50
_SETTLED = 1e-3  # eV per atom
_LARGEST_ENERGY = 1e12


@step(version=1)
class EnergyOutliers(Check):
    """Frames whose energy is far from that of frames of the same composition."""

    axes = Axes("Energy minus a fit to composition", "eV per atom")

    def fit(self, sample: Columns) -> dict[str, Any]:
        """One for each head, as each level of theory has its own zero."""
        energies, heads = sample["energy_per_atom"], sample["heads"]
        names, sizes = np.unique(heads[~np.isnan(energies)], return_counts=True)
        members = {name.decode(): ~np.isnan(energies) & (heads == name) for name in names[sizes >= FEWEST_FRAMES]}
        return {
            name: vars(EnergyFit.of(sample["elements"], sample["compositions"][rows], energies[rows]))
            for name, rows in members.items()
        }

    def flags(self, columns: Columns, fit: dict[str, Any]) -> Flags:
        """The value is NaN for a frame that is not judged."""
        counts, energies, heads = columns["compositions"], columns["energy_per_atom"], columns["heads"]
        residuals, limits = np.full((2, len(heads)), np.nan)
        for head, fields in fit.items():
            of_head, rows = EnergyFit(**fields), heads == head.encode()
            residuals[rows] = of_head.residuals(columns["elements"], counts[rows], energies[rows])
            limits[rows] = of_head.limit
        return Flags(np.abs(residuals) > limits, residuals, limits, np.abs(residuals) / limits)

    def finding(self, found: Found) -> str:
        return (
            f"Outlying energies: {counted(found.flagged)}. The first is at {found.place}, "
            f"{abs(found.value):.4g} eV per atom {'above' if found.value > 0 else 'below'} the energy expected "
            f"for its composition. The threshold is {found.limit:.3g} eV per atom. "
            "To remove such frames, add --drop energy_outliers."
        )


@dataclass(frozen=True)
class EnergyFit:
    """Energy per atom as a linear function of the elements' shares, by least absolute deviations."""

    elements: list[int]
    energies: list[float]
    gram: list[list[float]]
    limit: float

    @classmethod
    def of(cls, elements: Array, counts: Array, energy_per_atom: Array) -> Self:
        present = counts.any(axis=0)
        shares = counts[:, present] / counts.sum(axis=1, keepdims=True)
        residuals = np.clip(energy_per_atom, -_LARGEST_ENERGY, _LARGEST_ENERGY)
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
        return cls(elements[present].tolist(), energies.tolist(), gram.tolist(), outlier_limit(scatter, _ENERGY_FLOOR))

    def residuals(self, elements: Array, counts: Array, energy_per_atom: Array) -> Array:
        """NaN for a frame whose composition the sample says too little about."""
        is_fitted = np.isin(elements, self.elements)
        columns = np.searchsorted(self.elements, elements[is_fitted])
        shares = counts[:, is_fitted] / counts.sum(axis=1, keepdims=True)
        # The ridge gives a huge leverage to any direction that the sample lacks.
        inverse = np.linalg.inv(np.array(self.gram) + 1e-9 * np.eye(len(self.elements)))[np.ix_(columns, columns)]
        leverage = np.einsum("ij,ij->i", shares @ inverse, shares)
        is_judged = (leverage < _MOST_LEVERAGE) & ~counts[:, ~is_fitted].any(axis=1)
        expected = shares @ np.take(self.energies, columns)
        residuals = np.clip(energy_per_atom, -_LARGEST_ENERGY, _LARGEST_ENERGY) - expected
        # A product's last bit varies with the shard's shape, and must not move a frame to another bin.
        return np.where(is_judged, residuals.round(6), np.nan)
