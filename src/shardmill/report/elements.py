"""MACE's statistics for a person to read. The file and the JSON summary keep MACE's own spelling."""

import ast
from typing import Any


def with_symbols(details: dict[str, Any]) -> dict[str, Any]:
    """The details of a run, with the E0s in a row of their own and each element named by its symbol."""
    if not isinstance(details.get("statistics"), dict) or "atomic_energies" not in details["statistics"]:
        return details
    from ase.data import chemical_symbols

    statistics = dict(details["statistics"])
    energies = ast.literal_eval(statistics.pop("atomic_energies"))
    numbers = ast.literal_eval(statistics.pop("atomic_numbers"))
    return details | {
        "statistics": statistics,
        "elements": [chemical_symbols[number] for number in numbers],
        "E0s (eV)": {chemical_symbols[number]: f"{energies[number]:.4f}" for number in numbers},
    }
