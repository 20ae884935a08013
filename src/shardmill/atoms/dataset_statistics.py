"""statistics.json, from partial sums over each shard's training frames. They add up, whatever the sharding."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np

from shardmill.errors import InputError
from shardmill.frames.batch import Frames, symbols
from shardmill.ragged import Array

# A rounded sum, and what the rounding lost.
ExactSum = list[float]
_Count = Literal["frames", "with_energy", "with_forces", "force_components", "pairs", "connected"]


class Sums(TypedDict):
    """A list has one entry for each of `elements`. All but `occurring` is over the training frames."""

    elements: list[int]
    # Those of them that are in train or in validation.
    occurring: list[int]
    frames: int
    with_energy: int
    with_forces: int
    # The normal equations of the E0 fit.
    gram: list[list[float]]
    moments: list[ExactSum]
    # Energy per atom, and each element's share of the atoms, summed over the frames.
    energy_per_atom: ExactSum
    shares: list[ExactSum]
    force_squares: ExactSum
    force_components: int
    # Directed pairs of neighbours, and the atoms that are in any.
    pairs: int
    connected: int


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


class StatisticsFacts(TypedDict):
    content: StatisticsFile
    warnings: list[str]
    fit: DeficientFit | None


@dataclass(frozen=True)
class StatisticsRule:
    r_max: float
    elements: list[int] | None
    energies: dict[int, float] | None
    fit_energies: bool


def partial_sums(frames: Frames, train: Array, valid: Array, neighbours: dict[str, Array] | None) -> Sums:
    """`train` and `valid` are masks. A frame without an energy, or forces, stays out of the sums of those."""
    elements, counts = frames.compositions
    atoms = frames.atoms
    with_energy, with_forces = train & frames.has("energy"), train & frames.has("forces")
    energies, sizes, rows = frames.energies[with_energy], atoms[with_energy], counts[with_energy].astype(float)
    squares = np.add.reduceat(np.square(frames.forces).ravel(), 3 * frames.offsets[:-1]) if len(frames) else np.zeros(0)
    return {
        "elements": elements.tolist(),
        "occurring": elements[counts[train | valid].any(axis=0)].tolist(),
        "frames": int(train.sum()),
        "with_energy": len(energies),
        "with_forces": int(with_forces.sum()),
        # Counts are whole, so their products are exact.
        "gram": (rows.T @ rows).tolist(),
        "moments": [_exact_sum(column * energies) for column in rows.T],
        "energy_per_atom": _exact_sum(energies / sizes),
        "shares": [_exact_sum(column / sizes) for column in rows.T],
        "force_squares": _exact_sum(squares[with_forces]),
        "force_components": 3 * int(atoms[with_forces].sum()),
        "pairs": 0 if neighbours is None else int(neighbours["pairs"][train].sum()),
        "connected": 0 if neighbours is None else int(neighbours["connected"][train].sum()),
    }


def _exact_sum(values: Array) -> ExactSum:
    """Keeping what rounding lost makes the total independent of where shards are cut."""
    terms = values[values != 0].tolist()
    rounded = math.fsum(terms)
    return [rounded, math.fsum([*terms, -rounded])]


def _total(sums: Iterable[ExactSum]) -> float:
    return math.fsum(term for pair in sums for term in pair)


def statistics_of(shards: Sequence[Sums], isolated: dict[int, float], rule: StatisticsRule) -> StatisticsFacts:
    occurring = {element for sums in shards for element in sums["occurring"]}
    elements = sorted(occurring) if rule.elements is None else rule.elements
    if left_out := sorted(occurring - set(elements)):
        raise InputError(f"--atomic_numbers leaves out {symbols(left_out)}, which the data has. Add {left_out}.")
    energies, warnings = _isolated_energies(shards, elements, isolated, rule)

    def summed(name: _Count) -> int:
        return sum(sums[name] for sums in shards)

    interaction = math.fsum(
        [_total(sums["energy_per_atom"] for sums in shards)]
        + [-energies[element] * _by_element(shards, "shares", element) for element in elements]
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
        "std": math.sqrt(_total(sums["force_squares"] for sums in shards) / max(1, summed("force_components"))),
        "atomic_numbers": str(elements),
        "r_max": rule.r_max,
    }
    fit: DeficientFit | None = None
    if rule.fit_energies and not isolated:
        free = _fit_energies(shards, elements)[1]
        if unsettled := [element for element, row in zip(elements, free, strict=True) if np.linalg.norm(row) > 1e-6]:
            fit = {"rank": len(elements) - free.shape[1], "of": len(elements), "unsettled": unsettled}
    return {"content": content, "warnings": warnings, "fit": fit}


def _fit_energies(shards: Sequence[Sums], elements: list[int]) -> tuple[Array, Array]:
    """The least-squares E0s of smallest norm, as `numpy.linalg.lstsq` gives them, and the directions left free."""
    gram = np.zeros((256, 256))
    for sums in shards:
        gram[np.ix_(*[np.array(sums["elements"], int)] * 2)] += np.reshape(sums["gram"], [len(sums["elements"])] * 2)
    gram = gram[np.ix_(elements, elements)]
    moments = np.array([_by_element(shards, "moments", element) for element in elements])
    # Scaled to a unit diagonal, a rare element is not mistaken for a missing direction.
    scale = np.sqrt(np.maximum(gram.diagonal(), 1))
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    is_settled = values > 1e-13 * len(elements)
    vectors /= scale[:, None]
    energies = vectors[:, is_settled] @ (vectors[:, is_settled].T @ moments / values[is_settled])
    free = np.linalg.qr(vectors[:, ~is_settled]).Q
    return energies - free @ (free.T @ energies), free


def _by_element(shards: Sequence[Sums], name: Literal["moments", "shares"], element: int) -> float:
    return _total(sums[name][sums["elements"].index(element)] for sums in shards if element in sums["elements"])


def _isolated_energies(
    shards: Sequence[Sums], elements: list[int], isolated: dict[int, float], rule: StatisticsRule
) -> tuple[dict[int, float], list[str]]:
    warnings = []
    if isolated and (rule.energies is not None or rule.fit_energies):
        warnings.append("The training file has isolated atoms, so their energies are the E0s and --E0s is ignored.")
    given = isolated or rule.energies or {}
    if not isolated and rule.fit_energies:
        if not any(sums["with_energy"] for sums in shards):
            raise InputError("--E0s average needs energies, and no training frame has one.")
        given = dict(zip(elements, _fit_energies(shards, elements)[0].tolist(), strict=True))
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
