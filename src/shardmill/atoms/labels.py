"""Whether the chosen keys are the ones that the files have."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict

from shardmill.errors import InputError

# What the name of a key that holds each label tends to look like.
_HINTS = {
    "energy": r"energ|(^|_)e(tot|pot)?$|^e_|^(tote|toten|u0)$",
    "forces": r"force|grad|frc|(^|_)f[xyz]?$|^f_",
    "stress": "stress",
    "virials": "virial",
    "dipole": "dipol",
    "charges": "charge",
    "polarizability": "polarizab",
}
_COLUMNS = ("forces", "charges")
# Two labels for one quantity. A file needs only one of them.
_SAME_QUANTITY = {"stress": "virials", "virials": "stress"}
# A potential is trained on these, so to leave one behind is a finding.
_MAIN_LABELS = ("energy", "forces")
LABELS = tuple(_HINTS)


class KeyFacts(TypedDict):
    """The keys that some frames have, and how many of them have each label under its chosen key."""

    header_keys: list[str]
    column_keys: list[str]
    labelled: dict[str, int]


class FileFacts(KeyFacts):
    """Of the sound frames of one file in one shard."""

    frames: int
    # How many lack each label. An isolated atom needs only an energy.
    lacking: dict[str, int]
    unlabelled: int
    # How many have columns that Properties does not declare, and the most such columns.
    with_undeclared: int
    undeclared: int
    buried_keys: list[str]


def check_keys(
    name: str,
    shards: Sequence[KeyFacts],
    keys: Mapping[str, str],
    defaults: Mapping[str, str],
    stored: Collection[str] = (),
    needed: Collection[str] = LABELS,
) -> list[str]:
    """Warnings for the files called `name`, or an error where a key is plainly wrong.

    `stored` has the labels that any file of the run gives. Only the `needed` ones are missed.
    """
    header_keys, column_keys = _keys_of(shards)
    listing = f"Its header keys are: {', '.join(header_keys) or 'none'}. Its columns are: {', '.join(column_keys)}."
    absent = [label for label in LABELS if not any(shard["labelled"][label] for shard in shards)]
    if len(absent) == len(LABELS):
        raise InputError(
            f"{name} has neither {keys['energy']} nor {keys['forces']}, nor any other chosen key. {listing} "
            "Choose among them with --energy_key and --forces_key."
        )
    warnings = []
    for label in (label for label in absent if label in needed):
        unused, is_chosen = unused_keys(label, shards, keys), keys[label] != defaults[label]
        if unused and is_chosen:
            raise InputError(f"--{label}_key: {name} has no {keys[label]}. {listing}")
        if not unused and (is_chosen or label == "energy"):
            warnings.append(f"{name} has no {keys[label]}, so no frame has {label}. {listing}")
        elif unused and not _is_missed(label, stored) and _SAME_QUANTITY.get(label) not in stored:
            warnings.append(f"{name} has {unused[0]}, which is not used. To store it, pass --{label}_key {unused[0]}.")
    return warnings


def label_findings(
    name: str, parts: Sequence[FileFacts], keys: Mapping[str, str], stored: Collection[str]
) -> list[str]:
    """Labels that the files called `name` seem to have, and that their frames are written without."""
    frames, findings = sum(part["frames"] for part in parts), []
    own = {label for label in LABELS if any(part["labelled"][label] for part in parts)}
    for label in LABELS:
        lacking, unused = sum(part["lacking"][label] for part in parts), unused_keys(label, parts, keys)
        # Only some frames of a file may have a stress or a dipole, whatever other keys it has.
        is_covered = label not in _MAIN_LABELS and not own.isdisjoint({label, _SAME_QUANTITY.get(label)})
        if lacking and unused and _is_missed(label, stored) and not is_covered:
            remedy = f"To store it, pass --{label}_key {unused[0]}."
            findings.append(
                f"{name} has {', '.join(unused)}, which {'is' if len(unused) == 1 else 'are'} not used, while "
                f"{lacking:,} of {frames:,} frames have no {keys[label]} and are written without {label}. "
                + ("If that is the same label, give it one name in all frames." if label in stored else remedy)
            )
    if not findings and (unlabelled := sum(part["unlabelled"] for part in parts)):
        findings.append(
            f"{name} has no label at all in {unlabelled:,} of {frames:,} frames. "
            "Label them, or remove them with --drop unlabelled."
        )
    return findings


def unused_keys(label: str, shards: Sequence[KeyFacts], keys: Mapping[str, str]) -> list[str]:
    """The keys that may hold the label and that no option chooses, the plainest name first."""
    header_keys, column_keys = _keys_of(shards)
    chosen = {key.lower() for key in keys.values()}
    candidates = column_keys if label in _COLUMNS else header_keys
    unused = [key for key in candidates if re.search(_HINTS[label], key.lower()) and key.lower() not in chosen]
    # CASTEP's `calculate_stress` is a setting.
    unused = [key for key in unused if not key.lower().endswith("_weight") and not key.startswith("calculate_")]
    # These are tensors, so they cannot be stored as charges.
    unused = [key for key in unused if key != "born_effective_charges"]
    return sorted(unused, key=lambda key: (label[:5] not in key.lower(), len(key)))


def _is_missed(label: str, stored: Collection[str]) -> bool:
    return label in _MAIN_LABELS or label in stored


def _keys_of(shards: Sequence[KeyFacts]) -> tuple[list[str], list[str]]:
    header_keys = dict.fromkeys(key for shard in shards for key in shard["header_keys"])
    return list(header_keys), list(dict.fromkeys(key for shard in shards for key in shard["column_keys"]))
