"""Lengths and forces in the wrong unit or with the wrong sign. Each finding names the option that probably fixes it."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from shardmill.frames.units import ENERGIES, FORCES, Units, force_unit
from shardmill.ragged import Array
from shardmill.steps.base import step
from shardmill.steps.frames.base import Comparison, Flags, Found, Sets, no_flags
from shardmill.steps.frames.selection import Stride
from shardmill.steps.frames.unit_measures import Springs, unit_measures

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
