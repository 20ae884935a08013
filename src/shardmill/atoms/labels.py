"""Whether the chosen keys are the ones that the files have."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from shardmill.errors import InputError

# What a key that holds each label tends to have in its name.
_HINTS = {
    "energy": "energ",
    "forces": "force",
    "stress": "stress",
    "virials": "virial",
    "dipole": "dipol",
    "charges": "charge",
    "polarizability": "polarizab",
}
_COLUMNS = ("forces", "charges")
LABELS = tuple(_HINTS)


class KeyFacts(TypedDict):
    """The keys that a shard's frames have, and how many frames have each label under its chosen key."""

    header_keys: list[str]
    column_keys: list[str]
    labelled: dict[str, int]


def check_keys(
    name: str, shards: Sequence[KeyFacts], keys: Mapping[str, str], defaults: Mapping[str, str]
) -> list[str]:
    """Warnings for the files called `name`, or an error where a key is plainly wrong."""
    header_keys = list(dict.fromkeys(key for shard in shards for key in shard["header_keys"]))
    column_keys = list(dict.fromkeys(key for shard in shards for key in shard["column_keys"]))
    listing = f"Its header keys are: {', '.join(header_keys) or 'none'}. Its columns are: {', '.join(column_keys)}."
    absent = [label for label in LABELS if not any(shard["labelled"][label] for shard in shards)]
    if len(absent) == len(LABELS):
        raise InputError(
            f"{name} has neither {keys['energy']} nor {keys['forces']}, nor any other chosen key. {listing} "
            "Choose among them with --energy_key and --forces_key."
        )
    chosen = {key.lower() for key in keys.values()}
    warnings = []
    for label in absent:
        candidates = column_keys if label in _COLUMNS else header_keys
        unused = [key for key in candidates if _HINTS[label] in key.lower() and key.lower() not in chosen]
        # CASTEP's `calculate_stress` is a setting.
        unused = [key for key in unused if not key.lower().endswith("_weight") and not key.startswith("calculate_")]
        if unused and keys[label] != defaults[label]:
            raise InputError(f"--{label}_key: {name} has no {keys[label]}. {listing}")
        if unused:
            warnings.append(f"{name} has {unused[0]}, which is not used. To store it, pass --{label}_key {unused[0]}.")
        elif keys[label] != defaults[label] or label == "energy":
            warnings.append(f"{name} has no {keys[label]}, so no frame has {label}. {listing}")
    return warnings
