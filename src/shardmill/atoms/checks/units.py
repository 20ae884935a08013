"""Findings about units and signs. Each names the option that probably fixes it."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from shardmill.atoms.checks.force_units import slope_finding, spring_finding
from shardmill.atoms.checks.unit_measures import STRESS_LIMIT, Stresses, UnitMeasures
from shardmill.atoms.places import Places
from shardmill.frames.units import STRESSES, Units
from shardmill.ragged import Array

# The shortest bond over the sum of the covalent radii, if the lengths are in ångströms and if they are in other units.
_ANGSTROM_BONDS = (0.7, 1.25)
_BONDS = {"Bohr": (1.45, 2.5), "nm": (0.06, 0.14)}
_FEWEST_BONDS = 3
_MOST = 0.8
# In eV/Å³, which is 160 GPa. Single frames may pass it, but hardly half of a set.
_MEDIAN_STRESS_LIMIT = 1.0
# The medians that a likely unit gives: about 0.05 to 160 GPa.
_USUAL_STRESSES = (3e-4, _MEDIAN_STRESS_LIMIT)


def unit_findings(measures: UnitMeasures, units: Units, places: Places) -> Iterator[str]:
    """`units` has been applied already. Forces are judged by lengths, and so only once those are right."""

    def first(judge: Callable[[str, Array, Units], str | None], values: list[tuple[int, float]]) -> str | None:
        return next(filter(None, (judge(*group, units) for group in _whole_then_each_file(values, places))), None)

    finding = first(_length_finding, measures["bonds"]) or first(slope_finding, measures["slopes"])
    if finding := finding or spring_finding(measures["springs"], measures["hydrogen_springs"], units):
        yield finding
    if measures["stresses"] and (finding := _stress_finding(measures["stresses"], units, places)):
        yield finding


def _whole_then_each_file(values: list[tuple[int, float]], places: Places) -> Iterator[tuple[str, Array]]:
    by_file = defaultdict(list)
    for frame, value in values:
        by_file[places.file_of(frame)].append(value)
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


def _stress_finding(found: Stresses, units: Units, places: Places) -> str | None:
    if found["median"] > _MEDIAN_STRESS_LIMIT:
        low, high = _USUAL_STRESSES
        likely = [unit for unit in ("kbar", "GPa", "bar") if low < found["median"] * STRESSES[unit] < high] or ["bar"]
        remedy = (
            f"The likely fix is {' or '.join(f'--stress_unit {unit}' for unit in likely)}. VASP prints stresses in "
            "kbar and with the opposite sign, so those also need --stress_sign vasp. If the energies are not in eV, "
            "try --energy_unit first, because it converts the stresses too."
        )
        return (
            f"Implausibly large stresses: the median over {found['frames']:,} frames is {_spelt(found['median'])}. "
            f"One is at {places.of(found['first'])}. {remedy if abs(units.stress) == 1 else 'Check --stress_unit.'}"
        )
    if found["beyond"]:
        return (
            f"Implausibly large stresses, above {_spelt(STRESS_LIMIT)}: {found['beyond']:,} of "
            f"{found['frames']:,} frames. The first is at {places.of(found['first'])}, with {_spelt(found['value'])}. "
            "These may be failed calculations, or in a different unit from the rest, such as kbar. "
            "To remove such frames, add --drop stress_outliers."
        )
    return None


def _spelt(stress: float) -> str:
    return f"{stress:.3g} eV/Å³ ({stress / STRESSES['GPa']:,.0f} GPa)"
