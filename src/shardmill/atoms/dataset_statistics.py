"""statistics.json, from the shards' partial sums."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np

from shardmill.atoms.literals import symbols
from shardmill.atoms.tally import Sums, total
from shardmill.errors import InputError
from shardmill.ragged import Array

Tallies = Sequence[Sums]
_Count = Literal["frames", "with_energy", "with_forces", "force_components", "pairs", "connected"]


class StatisticsFile(TypedDict):
    """What mace_run_train reads. It expects the dict of energies and the list of elements as text."""

    atomic_energies: str
    avg_num_neighbors: float
    mean: float
    std: float
    atomic_numbers: str
    r_max: float


class DeficientFit(TypedDict):
    """An E0 fit of this rank, for so many elements, which leaves the E0s of the `unsettled` ones open."""

    rank: int
    of: int
    unsettled: list[int]


@dataclass(frozen=True)
class StatisticsRule:
    r_max: float
    elements: list[int] | None
    energies: dict[int, float] | None
    fit_energies: bool


def elements_in(tallies: Tallies, *sets: Literal["train", "valid"]) -> list[int]:
    found: set[int] = set()
    for tally in tallies:
        for name in sets:
            atoms = tally["train_atoms"] if name == "train" else tally["valid_atoms"]
            found.update(element for element, count in zip(tally["elements"], atoms, strict=True) if count)
    return sorted(found)


def statistics(tallies: Tallies, isolated: dict[int, float], rule: StatisticsRule) -> tuple[StatisticsFile, list[str]]:
    """The file's content, and warnings."""
    occurring, elements = elements_in(tallies, "train", "valid"), _elements(tallies, rule)
    if left_out := sorted(set(occurring) - set(elements)):
        raise InputError(f"--atomic_numbers leaves out {symbols(left_out)}, which the data has. Add {left_out}.")
    energies, warnings = _isolated_energies(tallies, elements, isolated, rule)

    def summed(name: _Count) -> int:
        return sum(tally[name] for tally in tallies)

    interaction = math.fsum(
        [total(tally["energy_an_atom"] for tally in tallies)]
        + [-energies[element] * _by_element(tallies, "shares", element) for element in elements]
    )
    for label, labelled, statistic in (
        ("energy", summed("with_energy"), "mean"),
        ("forces", summed("with_forces"), "std"),
    ):
        if 0 < (lacking := summed("frames") - labelled) < summed("frames"):
            warnings.append(f"{lacking:,} training frames have no {label}, and are left out of `{statistic}`.")
    if not summed("with_energy"):
        warnings.append("No training frame has an energy, so `mean` is 0.")
    if not summed("with_forces"):
        warnings.append(
            "No training frame has forces, so `std` is 0. mace_run_train scales the model's output by it, and would "
            "learn nothing: pass it --scaling no_scaling."
        )
    if not summed("connected"):
        warnings.append(f"No two atoms are closer than --r_max {rule.r_max}, so `avg_num_neighbors` is 0.")
    content: StatisticsFile = {
        "atomic_energies": str(energies),
        "avg_num_neighbors": summed("pairs") / max(1, summed("connected")),
        "mean": interaction / max(1, summed("with_energy")),
        "std": math.sqrt(total(tally["force_squares"] for tally in tallies) / max(1, summed("force_components"))),
        "atomic_numbers": str(elements),
        "r_max": rule.r_max,
    }
    return content, warnings


def fit_energies(tallies: Tallies, elements: list[int]) -> tuple[Array, Array]:
    """The least-squares E0s of smallest norm, as `numpy.linalg.lstsq` gives them, and the directions left free."""
    gram = np.zeros((256, 256))
    for tally in tallies:
        gram[np.ix_(*[np.array(tally["elements"], int)] * 2)] += np.reshape(tally["gram"], [len(tally["elements"])] * 2)
    gram = gram[np.ix_(elements, elements)]
    moments = np.array([_by_element(tallies, "moments", element) for element in elements])
    # Scaled to a unit diagonal, a rare element is not mistaken for a missing direction.
    scale = np.sqrt(np.maximum(gram.diagonal(), 1))
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    is_settled = values > 1e-13 * len(elements)
    vectors /= scale[:, None]
    energies = vectors[:, is_settled] @ (vectors[:, is_settled].T @ moments / values[is_settled])
    free = np.linalg.qr(vectors[:, ~is_settled]).Q
    return energies - free @ (free.T @ energies), free


def fit_rank(tallies: Tallies, isolated: dict[int, float], rule: StatisticsRule) -> DeficientFit | None:
    """Where the E0s are fitted and the data does not settle them: the rank, and the elements that are left open."""
    if isolated or not rule.fit_energies:
        return None
    elements = _elements(tallies, rule)
    free = fit_energies(tallies, elements)[1]
    unsettled = [element for element, row in zip(elements, free, strict=True) if np.linalg.norm(row) > 1e-6]
    return {"rank": len(elements) - free.shape[1], "of": len(elements), "unsettled": unsettled} if unsettled else None


def _elements(tallies: Tallies, rule: StatisticsRule) -> list[int]:
    return elements_in(tallies, "train", "valid") if rule.elements is None else rule.elements


def _by_element(tallies: Tallies, name: Literal["moments", "shares"], element: int) -> float:
    return total(tally[name][tally["elements"].index(element)] for tally in tallies if element in tally["elements"])


def _isolated_energies(
    tallies: Tallies, elements: list[int], isolated: dict[int, float], rule: StatisticsRule
) -> tuple[dict[int, float], list[str]]:
    warnings = []
    if isolated and (rule.energies is not None or rule.fit_energies):
        warnings.append("The training file has isolated atoms, so their energies are the E0s and --E0s is ignored.")
    given = isolated or rule.energies or {}
    if not isolated and rule.fit_energies:
        if not any(tally["with_energy"] for tally in tallies):
            raise InputError("--E0s average needs energies, and no training frame has one.")
        given = dict(zip(elements, fit_energies(tallies, elements)[0].tolist(), strict=True))
    if missing := [element for element in elements if element not in given]:
        remedy = (
            "Add a frame with config_type=IsolatedAtom for each"
            if isolated
            else "Pass --E0s average, or give the energies in --E0s"
        )
        raise InputError(f"The statistics need an E0 for {symbols(missing)}. {remedy}.")
    if removed := [element for element in given if element not in elements]:
        warnings.append(f"The E0s of {symbols(removed)} are left out. To keep them, list them in --atomic_numbers.")
    return {element: energy for element, energy in given.items() if element in elements}, warnings
