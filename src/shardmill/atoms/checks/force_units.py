"""Findings about the sign and the unit of forces, by the energies of neighbouring frames or else by the bonds."""

import numpy as np

from shardmill.atoms.checks.unit_bonds import Springs
from shardmill.frames.units import ENERGIES, FORCES, Units, force_unit
from shardmill.ragged import Array

_FEWEST_SLOPES = 8
_MOST = 0.8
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


def slope_finding(name: str, slopes: Array, units: Units) -> str | None:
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


def spring_finding(springs: Springs | None, of_hydrogen: Springs | None, units: Units) -> str | None:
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
    return " ".join(findings) or None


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
