"""Which inputs the unit options reach, and what a user is told about those that they do not."""

from collections.abc import Mapping

from shardmill.errors import InputError
from shardmill.frames.units import AS_GIVEN, Units, has_free_units
from shardmill.options.atoms import AtomsOptions


def unit_warnings(options: AtomsOptions, ase_names: Mapping[str, str]) -> list[str]:
    """`ase_names` is by file. Raises where the options would change nothing."""
    if Units.of(options) == AS_GIVEN:
        return []
    warnings = []
    if fixed := [file for file, name in ase_names.items() if not has_free_units(name)]:
        files = fixed[0] + (f" and {len(fixed) - 1:,} more" if len(fixed) > 1 else "")
        cause = f"The unit and sign options do not apply to {files}, which ASE already reads in eV and ångströms."
        if len(fixed) == len(ase_names):
            raise InputError(f"{cause} Leave the options out.")
        warnings.append(cause)
    if options.energy_unit != "eV" and (options.E0s.lstrip().startswith("{") or options.E0s.endswith(".json")):
        warnings.append(f"--E0s is read as eV, not {options.energy_unit}: --energy_unit converts only the frames.")
    return warnings
