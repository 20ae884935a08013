"""Lengths and forces in the wrong unit or with the wrong sign. Each finding names the option that probably fixes it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice, pairwise, product
from typing import Any, NamedTuple, TypedDict

import numpy as np
from ase.data import covalent_radii

from shardmill.frames.batch import ABSENT
from shardmill.frames.units import ENERGIES, FORCES, Units, force_unit
from shardmill.ragged import Array
from shardmill.steps.base import step
from shardmill.steps.frames.all_frames import AllFrames
from shardmill.steps.frames.base import Comparison, Flags, Found, Sets, no_flags
from shardmill.steps.frames.subsets import Stride

# The measures: the lengths of a sample's bonds, how they pull back, and how the energy follows the forces.

_RUNS = 16
_RUN_LENGTH = 12
_MOST_ATOMS = 5000
# The root mean square of the atoms' moves, in ångströms, up to which two frames are compared.
_LONGEST_STEP = 0.5
# Relative to the sum of its terms' sizes. Less work than this is lost in the error of the estimate.
_LEAST_WORK = 0.02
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


class Frame(NamedTuple):
    # Over all shards.
    number: int
    head: bytes
    numbers: Array
    positions: Array
    # The periodic vectors only.
    lattice: Array
    # NaN unless the frame has both an energy and forces.
    energy: float
    forces: Array

    def wrapped(self, vectors: Array) -> Array:
        """Less the nearest whole number of each periodic vector."""
        lattice = self.lattice
        return vectors - np.rint(vectors @ np.linalg.pinv(lattice)) @ lattice if len(lattice) else vectors


@np.errstate(all="ignore")
def unit_measures(frames: AllFrames, is_judged: Array) -> dict[str, Any]:
    """`bonds` and `slopes` have sampled frames, each with a value that is near 1 in eV and ångströms."""
    runs = sampled_runs(frames, is_judged)
    by_frame = {frame.number: _bonds_of(frame) for run in runs for frame in run[::3]}
    bonds = np.concatenate([np.zeros(0, BOND), *by_frame.values()])
    # Hydrogen on carbon, nitrogen or oxygen has one bond, which is about equally stiff in every molecule.
    is_stiffness_known = (bonds["elements"][:, 0] == 1) & np.isin(bonds["elements"][:, 1], [6, 7, 8])
    return {
        "bonds": _finite([(frame, found["ratio"].min()) for frame, found in by_frame.items()]),
        "slopes": _finite([(pair[0].number, _slope(*pair)) for run in runs for pair in _consecutive_pairs(run)]),
        "springs": _springs_of(bonds),
        "hydrogen_springs": _springs_of(bonds[is_stiffness_known]),
    }


def sampled_runs(frames: AllFrames, is_judged: Array) -> list[list[Frame]]:
    """Short runs of neighbours among the frames that are marked, the same however the input is sharded."""
    judged = np.flatnonzero(is_judged)
    places = np.linspace(0, len(judged), min(_RUNS, -(-len(judged) // _RUN_LENGTH)), endpoint=False).astype(int)
    spans = pairwise([*judged[places].tolist(), len(is_judged)])
    runs = [np.arange(start, min(start + _RUN_LENGTH, stop)) for start, stop in spans]
    runs = [run[is_judged[run] & (frames.atoms[run] <= _MOST_ATOMS)] for run in runs]
    if not len(sample := np.concatenate(runs)):
        return []
    headers, *columns = frames.atoms_of(sample, "numbers", "positions", "forces")
    numbers, positions, forces = (np.split(column, np.cumsum(headers["atoms"])[:-1]) for column in columns)
    labels, heads = headers["properties"], frames.take(sample)["heads"]
    is_labelled = (labels["energy"]["form"] != ABSENT) & (labels["forces"]["form"] != ABSENT)
    energies = np.where(is_labelled, labels["energy"]["values"][:, 0], np.nan).tolist()
    lattices = (header["cell"][header["pbc"]] for header in headers)
    sampled = map(Frame, sample.tolist(), heads, numbers, positions, lattices, energies, forces)
    return [list(islice(sampled, len(run))) for run in runs]


def _bonds_of(frame: Frame) -> Array:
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


def _springs_of(bonds: Array) -> Springs | None:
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


def _slope(before: Frame, after: Frame) -> float:
    """The change of energy over -F·Δx. With the mean of both frames' forces, it is exactly 1 in a harmonic well."""
    if len(before.lattice):
        moves, forces = before.wrapped(after.positions - before.positions), after.forces
    else:
        start, end = (each.positions - each.positions.mean(axis=0) for each in (before, after))
        turn = _rotation(end, start)
        moves, forces = end @ turn - start, after.forces @ turn
    terms = -(before.forces + forces) / 2 * moves
    is_near = np.square(moves).sum() < _LONGEST_STEP**2 * len(moves)
    if not is_near or not abs(terms.sum()) > _LEAST_WORK * np.abs(terms).sum() or after.energy == before.energy:
        return np.nan
    return float((after.energy - before.energy) / terms.sum())


def _consecutive_pairs(run: list[Frame]) -> Iterator[tuple[Frame, Frame]]:
    """Consecutive frames of one system: the same atoms, cell and head."""
    for before, after in pairwise(frame for frame in run if not np.isnan(frame.energy)):
        is_alike = before.head == after.head and np.array_equal(before.numbers, after.numbers)
        if is_alike and np.array_equal(before.lattice, after.lattice):
            yield before, after


def _rotation(points: Array, target: Array) -> Array:
    """The turn or reflection that brings the points closest to the target. Neither changes an energy."""
    if not np.isfinite(overlap := points.T @ target).all():
        return np.eye(3)
    left, _, right = np.linalg.svd(overlap)
    turn: Array = left @ right
    return turn


def _finite(values: list[tuple[int, float]]) -> list[tuple[int, float]]:
    return [(frame, float(f"{value:.6g}")) for frame, value in values if np.isfinite(value)]


# The verdicts on those measures.

# The shortest bond over the sum of the covalent radii, if the lengths are in ångströms and if they are in other units.
_ANGSTROM_BONDS = (0.7, 1.25)
_BONDS = {"Bohr": (1.45, 2.5), "nm": (0.06, 0.14)}
_FEWEST_BONDS = 3
_MOST = 0.8
_FEWEST_SLOPES = 8
# Two values agree within this factor. A slope is wrong if it is further than the second factor from 1.
_AGREEING = 1.3
_WRONG_SCALE = 1.5
# In eV/Å². A C-H bond has about 32, and an O-H bond about 50. Only a factor beyond `_WRONG_STIFFNESS` is judged.
_HYDROGEN_STIFFNESS = 40.0
_WRONG_STIFFNESS = 10.0
# The units of energy and forces that tend to be mixed in one file.
_MIXTURES = [
    *((energy, "eV/Angstrom") for energy in ENERGIES),
    *(("eV", forces) for forces in FORCES),
    ("Hartree", "Hartree/Bohr"),
    ("Ry", "Ry/Bohr"),
]


@step(version=1)
class WrongUnits(Comparison):
    """Distances or forces that look as if they had another unit or sign."""

    rank = 10

    def compare(self, sets: Sets) -> Flags:
        # The frames that a stride takes out are the nearest neighbours of those that it leaves.
        return no_flags(unit_measures(sets.frames, is_judged=sets.is_kept | sets.is_dropped_by(Stride.name)))

    def finding(self, found: Found) -> str:
        """Forces are judged by lengths, and so only once those are right."""
        for judge, measure in (_length_finding, "bonds"), (_slope_finding, "slopes"):
            for name, values in _whole_then_each_file(found.facts[measure], found.file_of):
                if finding := judge(name, values, found.units):
                    return finding
        return _spring_finding(found.facts["springs"], found.facts["hydrogen_springs"], found.units)


def _whole_then_each_file(
    values: list[tuple[int, float]], file_of: Callable[[int], str]
) -> Iterator[tuple[str, Array]]:
    by_file = defaultdict(list)
    for frame, value in values:
        by_file[file_of(frame)].append(value)
    if len(by_file) > 1:
        yield f"{next(iter(by_file))} and other files", np.array([value for _, value in values])
    yield from ((name, np.array(of_file)) for name, of_file in by_file.items())


def _length_finding(name: str, bonds: Array, units: Units) -> str | None:
    def evidence(low: float, high: float) -> str | None:
        fitting = bonds[(bonds > low) & (bonds < high)]
        if len(fitting) < max(_FEWEST_BONDS, _MOST * len(bonds)):
            return None
        return (
            f"in {len(fitting)} of {len(bonds)} sampled frames, the shortest bond is about {np.median(fitting):.2g} "
            "times the sum of the covalent radii, where about 1 is normal."
        )

    if units.length != 1 and (found := evidence(*(units.length * bound for bound in _ANGSTROM_BONDS))):
        return (
            f"Distances that were already in ångströms before --length_unit converted them, in {name}: {found} "
            "Leave out --length_unit. It applies to every file, so files in different units need converting first."
        )
    for unit, bounds in _BONDS.items():
        if found := evidence(*bounds):
            remedy = f"If the lengths are in {unit}, pass --length_unit {unit}, and check --energy_unit too."
            return f"Distances that look like {unit}, not ångströms, in {name}: {found} " + (
                remedy if units.length == 1 else "Check --length_unit, which applies to every file."
            )
    return None


def _slope_finding(name: str, slopes: Array, units: Units) -> str | None:
    usual = float(np.median(slopes))
    agreeing = int(((slopes * usual > usual**2 / _AGREEING) & (slopes * usual < usual**2 * _AGREEING)).sum())
    if agreeing < max(_FEWEST_SLOPES, _MOST * len(slopes)):
        return None
    faults, remedies = [], []
    if usual < 0:
        faults.append("have the wrong sign")
        remedies.append(_sign_remedy(units))
    if not 1 / _WRONG_SCALE < abs(usual) < _WRONG_SCALE:
        faults.append("are on a different scale from the energy")
        remedies.append(_scale_remedy(abs(usual), units))
    if not faults:
        return None
    return (
        f"Forces that {' and '.join(faults)}, in {name}: the energy changes by {usual:.3g} times what the forces "
        f"predict, in {agreeing} of {len(slopes)} sampled pairs of neighbouring frames. {' '.join(remedies)}"
    )


def _scale_remedy(slope: float, units: Units) -> str:
    misfits = {pair: abs(np.log(slope * ENERGIES[pair[0]] / force_unit(pair[1]))) for pair in _MIXTURES}
    fitting = sorted((pair for pair in _MIXTURES if misfits[pair] < np.log(_AGREEING)), key=misfits.__getitem__)
    if not fitting or _is_rescaled(units):
        return "Check --energy_unit, --forces_unit and --length_unit, and that the energy is the total, not per atom."
    options = [f"--energy_unit {energy} --forces_unit {forces}" for energy, forces in fitting]
    return f"The likely fix is {', or '.join(options)}."


def _spring_finding(springs: Springs | None, of_hydrogen: Springs | None, units: Units) -> str:
    """This needs no energies, and no order among the frames."""
    findings = []
    if reverse := next((each for each in (of_hydrogen, springs) if each and _is_clear(each, -1)), None):
        findings.append(
            f"Forces that have the wrong sign: they push the atoms of a stretched bond further apart "
            f"(a correlation of {-reverse['correlation']:.2f} over {reverse['bonds']} sampled bonds). "
            + _sign_remedy(units)
        )
    if of_hydrogen and (_is_clear(of_hydrogen, 1) or _is_clear(of_hydrogen, -1)):
        stiffness = abs(of_hydrogen["stiffness"])
        if not 1 / _WRONG_STIFFNESS < (factor := _HYDROGEN_STIFFNESS / stiffness) < _WRONG_STIFFNESS:
            findings.append(
                f"Forces that do not look like eV/Å: {of_hydrogen['bonds']} sampled bonds to hydrogen have a "
                f"force constant of {stiffness:.3g} eV/Å², where about {_HYDROGEN_STIFFNESS:.0f} is normal. "
                + _unit_remedy(factor, units)
            )
    return " ".join(findings)


def _is_clear(springs: Springs, sign: int) -> bool:
    """Whether the correlation has this sign, is strong, and is four times what chance would give."""
    return bool(sign * springs["correlation"] > max(0.4, 4 / np.sqrt(springs["bonds"])))


def _unit_remedy(factor: float, units: Units) -> str:
    fitting = [name for name in FORCES if abs(np.log(factor / force_unit(name))) < np.log(_AGREEING)]
    if not fitting or _is_rescaled(units):
        return "Check --energy_unit, --forces_unit and --length_unit."
    options = " or ".join(f"--forces_unit {name}" for name in fitting)
    return f"The likely fix is {options}. The energies probably need --energy_unit too."


def _sign_remedy(units: Units) -> str:
    if units.forces < 0:
        return "Leave out --forces_are_gradients."
    return "If they are energy gradients, pass --forces_are_gradients."


def _is_rescaled(units: Units) -> bool:
    return (units.energy, units.length, abs(units.forces)) != (1, 1, 1)
