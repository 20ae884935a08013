"""Whether the input can be trained on, and whether the chosen keys are the ones that its files have.

Files that fare alike share one message.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardmill.atoms.inputs import Locator
from shardmill.atoms.parsed import BROKEN, FileFacts, ParsedShard, isolated_atoms
from shardmill.atoms.plan import Head
from shardmill.errors import InputError
from shardmill.frames.batch import LABELS, symbols
from shardmill.frames.units import ENERGIES, Units
from shardmill.readers.frames.builder import NOT_BROKEN
from shardmill.readers.frames.keys import Keys
from shardmill.readers.frames.xyz.header import header_roles
from shardmill.steps.frames.empty_labels import Unlabelled
from shardmill.storage.inputs.finding import listed
from shardmill.storage.inputs.shards import Shard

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
# The names that other programs give to what MACE would read under another key.
_HEADER_HINTS = {
    "total_charge": "(ref_|net_)?charge",
    "total_spin": "(ref_)?spin|(spin_)?multiplicity",
    "elec_temp": "(ref_)?electron(ic)?_temp(erature)?",
    "weight": "weight",
}
_OPTIONAL = (*_HEADER_HINTS, "magmom", "magforces")
_GEOMETRY = ("species", "symbols", "z", "numbers", "pos", "positions")
_CELL_KEYS = ("cell", "unit_cell", "box")
# CP2K's trajectories have these header keys, and a `time` if they are dynamics.
_CP2K_KEYS = {"i", "E"}


def are_candidates(head: Head, parsed: list[ParsedShard]) -> bool:
    """Whether --select is to choose frames that have yet to be labelled."""
    return bool(head.options.select) and not _labels_in(parsed)


def settled_by_labels(head: Head, parsed: list[ParsedShard]) -> Head:
    """Candidates are no training set yet, so none is held out, and to lack labels is no fault."""
    if not are_candidates(head, parsed):
        return head
    checks = [check for check in head.checks if not isinstance(check, Unlabelled)]
    return replace(head, split=replace(head.split, valid_fraction=0), checks=checks)


def check_parsed(head: Head, parsed: list[ParsedShard], locator: Locator, has_other_heads: bool) -> list[str]:
    """Raises where a role or a file has nothing to learn from. Returns the warnings."""
    warnings = []
    for role in dict.fromkeys(head.roles):
        shards = [each.shard for each in head.inputs if each.role == role]
        own = [shard for each, shard in zip(head.inputs, parsed, strict=True) if each.role == role]
        facts = [shard.facts for shard in own]
        names = list(dict.fromkeys(piece.source.name for shard in shards for piece in shard.pieces))
        name = names[0] if len(names) == 1 else f"--{role}_file ({names[0]} and {len(names) - 1} more)"
        if not any(found["frames"] for found in facts):
            if (reasons := {reason for found in facts for reason in found["dropped"]}) <= NOT_BROKEN.keys():
                raise InputError(f"{name} {NOT_BROKEN[min(reasons)]}.")
            raise InputError(
                f"Nothing is left of {name}: every frame is broken. Run without --on_error skip to see why."
            )
        located = zip(shards, facts, strict=True)
        if skipped := [locator.where(shard, row) for shard, found in located for row in found["first_dropped"]]:
            count = sum(n for found in facts for reason, n in found["dropped"].items() if reason not in NOT_BROKEN)
            damaged = _damaged_files(shards, own)
            others = f" They are in these files: {listed(damaged)}." if len(damaged) > 1 else ""
            subject = "1 broken frame was" if count == 1 else f"{count:,} broken frames were"
            warnings.append(
                f"{subject} skipped. The first is at {skipped[0]}.{others} dropped_{BROKEN}.tsv lists them all."
            )
    _check_cp2k(head, parsed)
    stored = _labels_in(parsed)
    for name, parts in _similar_files(head, parsed):
        warnings += _check_keys(name, parts, head.keys.chosen(), stored, needs_labels=not head.options.select)
    if are_candidates(head, parsed) and "extxyz" not in head.options.format:
        warnings.append("The selected frames have no labels. To compute those, add --format extxyz, which ASE reads.")
    warnings += _further_key_warnings(head.keys, parsed)
    absent = list(absent_labels(head.keys, parsed).values())
    # A chosen key that these files lack may be meant for another head.
    if absent and not has_other_heads:
        raise InputError(absent[0])
    warnings += absent
    if unlabelled := [atom["element"] for atom in isolated_atoms(parsed[head.training]) if not atom["has_energy"]]:
        warnings.append(f"The isolated atoms of {symbols(unlabelled)} have no energy. As in MACE, it is taken as 0.")
    return warnings


def _damaged_files(shards: list[Shard], parsed: list[ParsedShard]) -> set[str]:
    return {
        shard.pieces[piece].source.name
        for shard, found in zip(shards, parsed, strict=True)
        for reason in found.facts["dropped"].keys() - NOT_BROKEN
        for piece in np.cumsum(found.facts["piece_frames"]).searchsorted(found[f"dropped_{reason}"], "right")
    }


def _check_cp2k(head: Head, parsed: list[ParsedShard]) -> None:
    """Such a file looks like any other xyz, but its energies are in Hartree, and its columns may not be positions."""
    for each, shard in zip(head.inputs, parsed, strict=True):
        is_cp2k = [set(facts["header_keys"]) - {"time"} == _CP2K_KEYS for facts in shard.facts["file_facts"]]
        located = zip(each.shard.pieces, shard.facts["piece_facts"], strict=True)
        for name in (piece.source.name for piece, index in located if is_cp2k[index]):
            if re.search(r"-(frc|vel)-\d+\.xyz[^/]*$", name):
                raise InputError(f"{name}: CP2K wrote forces or velocities here, not positions. Leave the file out.")
            if Units.of(head.options).energy != ENERGIES["Hartree"]:
                raise InputError(
                    f"{name}: CP2K wrote this file, so its energy E is in Hartree, and it has no forces and no cell. "
                    "Give the run's folder or its log instead. To train on this file alone, pass --energy_key E "
                    "--energy_unit Hartree."
                )


def file_findings(head: Head, parsed: list[ParsedShard], writes_unlabelled: bool) -> Iterator[str]:
    is_all_xyz = all(each.shard.unit != "frame" for each in head.inputs)
    for name, parts in _similar_files(head, parsed):
        if not writes_unlabelled:
            parts = [{**part, "unlabelled": 0} for part in parts]
        if not are_candidates(head, parsed):
            yield from _label_findings(name, parts, head.keys.chosen(), _labels_in(parsed))
        if count := sum(part["with_undeclared"] for part in parts):
            columns, frames = max(part["undeclared"] for part in parts), sum(part["frames"] for part in parts)
            yield (
                f"{name} has {columns} unread {'column' if columns == 1 else 'columns'} in {count:,} of {frames:,} "
                "frames. Name every column in the header, as in "
                f"Properties=species:S:1:pos:R:3:{head.keys.forces}:R:3 for forces after the positions."
            )
        if buried := sorted({key for part in parts for key in part["buried_keys"]}):
            yield (
                f"{name} has a header in which {', '.join(f'{key}=' for key in buried)} is part of another key or "
                "value, and so is not read. Check the quotes, and put a space between pairs."
            )
        # Other formats have a cell without any such key.
        if is_all_xyz and (key := _unread_cell(parts)):
            yield f"{name} has {key}= but no Lattice=, so its frames are written without a cell. Rename it to Lattice."


def _unread_cell(parts: list[FileFacts]) -> str:
    """The key that seems to hold the cell of an xyz file that has no Lattice."""
    keys = {key.lower(): key for part in parts for key in part["header_keys"]}
    return "" if "lattice" in keys else next((keys[key] for key in _CELL_KEYS if key in keys), "")


def _labels_in(parsed: list[ParsedShard]) -> set[str]:
    return {label for part in _all_parts(parsed) for label, count in part["labelled"].items() if count}


def _similar_files(head: Head, parsed: list[ParsedShard]) -> Iterator[tuple[str, list[FileFacts]]]:
    """A name for each group of files, and the facts of all their parts."""
    # A file that is given for two roles is counted for the first.
    files: dict[str, list[FileFacts]] = defaultdict(list)
    roles: dict[str, str] = {}
    for each, shard in zip(head.inputs, parsed, strict=True):
        for piece, index in zip(each.shard.pieces, shard.facts["piece_facts"], strict=True):
            facts = shard.facts["file_facts"][index]
            if facts["frames"] and roles.setdefault(piece.source.name, each.role) == each.role:
                files[piece.source.name].append(facts)
    keys, groups = head.keys.chosen(), defaultdict(list)
    traits: dict[tuple[int, ...], str] = {}
    for name, parts in files.items():
        # Small files of one shard share their facts, which need judging only once.
        if (shared := tuple(map(id, parts))) not in traits:
            traits[shared] = _traits(parts, keys)
        groups[traits[shared]].append(name)
    for first, *others in groups.values():
        name = f"{first} (and {len(others):,} more like it)" if others else first
        yield name, [part for member in (first, *others) for part in files[member]]


def _traits(parts: list[FileFacts], keys: dict[str, str]) -> str:
    """All that decides which messages a file gets."""
    labelled = [label for label in LABELS if any(part["labelled"][label] for part in parts)]
    lacking = [label for label in LABELS if any(part["lacking"][label] for part in parts)]
    unused = {label: _unused_keys(label, parts, keys) for label in lacking}
    buried = sorted({key for part in parts for key in part["buried_keys"]})
    undeclared, unlabelled = max(part["undeclared"] for part in parts), any(part["unlabelled"] for part in parts)
    return repr((labelled, unused, buried, undeclared, unlabelled, _unread_cell(parts)))


def _check_keys(
    name: str, parts: Sequence[FileFacts], keys: Mapping[str, str], stored: Collection[str], needs_labels: bool
) -> list[str]:
    """Warnings for the files called `name`, or an error where a key is plainly wrong.

    `stored` has the labels that any file of the run gives.
    """
    header_keys, column_keys = _keys_of(parts)
    listing = f"Its header keys are: {', '.join(header_keys) or 'none'}. Its columns are: {', '.join(column_keys)}."
    absent = [label for label in LABELS if not any(part["labelled"][label] for part in parts)]
    if needs_labels and len(absent) == len(LABELS):
        raise InputError(
            f"{name} has neither {keys['energy']} nor {keys['forces']}, nor any other chosen key. {listing} "
            "Choose among them with --energy_key and --forces_key."
        )
    warnings, defaults = [], Keys().chosen()
    # An empty key leaves a label out on purpose.
    for label in (label for label in absent if keys[label] and any(part["lacking"][label] for part in parts)):
        unused, is_chosen = _unused_keys(label, parts, keys), keys[label] != defaults[label]
        if unused and is_chosen:
            raise InputError(f"--{label}_key: {name} has no {keys[label]}. {listing}")
        if not unused and (is_chosen or (label == "energy" and stored)):
            warnings.append(f"{name} has no {keys[label]}, so its frames have no {label}. {listing}")
        elif unused and not (stored and _is_missed(label, stored)) and _SAME_QUANTITY.get(label) not in stored:
            warnings.append(f"{name} has {unused[0]}, which is not used. To store it, pass --{label}_key {unused[0]}.")
    return warnings


def _label_findings(
    name: str, parts: Sequence[FileFacts], keys: Mapping[str, str], stored: Collection[str]
) -> list[str]:
    """Labels that the files called `name` seem to have, and that their frames are written without."""
    frames, findings = sum(part["frames"] for part in parts), []
    own = {label for label in LABELS if any(part["labelled"][label] for part in parts)}
    for label in LABELS:
        lacking, unused = sum(part["lacking"][label] for part in parts), _unused_keys(label, parts, keys)
        # Only some frames of a file may have a stress or a dipole, whatever other keys it has.
        is_covered = label not in _MAIN_LABELS and not own.isdisjoint({label, _SAME_QUANTITY.get(label)})
        if lacking and unused and keys[label] and _is_missed(label, stored) and not is_covered:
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


def _unused_keys(label: str, parts: Sequence[FileFacts], keys: Mapping[str, str]) -> list[str]:
    """The keys that may hold the label and that no option chooses, the plainest name first."""
    header_keys, column_keys = _keys_of(parts)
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


def _keys_of(parts: Sequence[FileFacts]) -> tuple[list[str], list[str]]:
    header_keys = dict.fromkeys(key for part in parts for key in part["header_keys"])
    return list(header_keys), list(dict.fromkeys(key for part in parts for key in part["column_keys"]))


def _all_parts(parsed: Sequence[ParsedShard]) -> list[FileFacts]:
    return [part for shard in parsed for part in shard.facts["file_facts"]]


def label_details(keys: Keys, parsed: Sequence[ParsedShard]) -> dict[str, Any]:
    header_keys, columns = _unread_keys(keys, parsed)
    return {
        "frames_read_with": dict(_further_counts(parsed)),
        "keys_left_behind": header_keys,
        "columns_left_behind": columns,
    }


def absent_labels(keys: Keys, parsed: Sequence[ParsedShard]) -> dict[str, str]:
    """A message for each further label whose key the user chose, and that no frame has."""
    header_keys, columns = _keys_of(_all_parts(parsed))
    chosen, defaults, stored = keys.chosen(), Keys().chosen(), further_labels_stored(keys, parsed)
    flags = {name: f"--{name}_key" for name in _OPTIONAL if chosen[name] not in (defaults[name], "")}
    flags |= {name: "--keep_keys" for name, _ in keys.kept}
    listing = f"The header keys are: {', '.join(header_keys) or 'none'}. The columns are: {', '.join(columns)}."
    return {
        name: f"{flag}: no frame has {chosen[name]}. {listing}" for name, flag in flags.items() if name not in stored
    }


def further_labels_stored(keys: Keys, parsed: Sequence[ParsedShard]) -> set[str]:
    has_weight = keys.weight.lower() in map(str.lower, _keys_of(_all_parts(parsed))[0])
    return set(_further_counts(parsed)) | ({"weight"} if has_weight else set())


def _further_key_warnings(keys: Keys, parsed: Sequence[ParsedShard]) -> list[str]:
    chosen, stored = keys.chosen(), further_labels_stored(keys, parsed)
    return [
        f"The input has {key}, which is not used. To store it, pass --{name}_key {key}."
        for name, hint in _HEADER_HINTS.items()
        for key in _unread_keys(keys, parsed)[0]
        if name not in stored and chosen[name] and re.fullmatch(hint, key.lower())
    ]


def _further_counts(parsed: Sequence[ParsedShard]) -> Counter[str]:
    return sum((Counter(shard.facts["further"]) for shard in parsed), Counter[str]())


def _unread_keys(keys: Keys, parsed: Sequence[ParsedShard]) -> tuple[list[str], list[str]]:
    header_keys, columns = _keys_of(_all_parts(parsed))
    # Outside xyz, an array with a row per atom may stand among the frame's values.
    in_header = [*header_roles(keys).values(), *(key for key in keys.per_atom().values() if key in columns)]
    in_columns = [*_GEOMETRY, *keys.per_atom().values(), *(["charge"] if keys.charges == "charges" else [])]
    return _without(header_keys, in_header), _without(columns, in_columns)


def _without(names: list[str], used: Iterable[str]) -> list[str]:
    """A key in another letter case is read only where the exact one is missing."""
    exact = set(used)
    folded = {key.lower() for key in exact if key not in names}
    return [name for name in names if name not in exact and name.lower() not in folded]
