"""The checks of each input file's keys and columns. Files that fare alike share one message."""

import re
from collections import defaultdict
from collections.abc import Iterator

from shardmill.atoms.facts import ParsedShard
from shardmill.atoms.labels import LABELS, FileFacts, check_keys, label_findings, unused_keys
from shardmill.atoms.plan import AtomsPlan, default_keys
from shardmill.errors import InputError
from shardmill.frames.units import ENERGIES

_CELL_KEYS = ("cell", "unit_cell", "box")
# CP2K's trajectories have these header keys, and a `time` if they are dynamics.
_CP2K_KEYS = {"i", "E"}


def key_warnings(plan: AtomsPlan, parsed: list[ParsedShard]) -> list[str]:
    """Raises where a file has nothing to learn from."""
    keys, defaults, stored, warnings = plan.keys.chosen(), default_keys(), _stored_labels(parsed), []
    _check_cp2k(plan, parsed)
    for name, parts in _similar_files(plan, parsed):
        needed = [label for label in LABELS if any(part["lacking"][label] for part in parts)]
        warnings += check_keys(name, parts, keys, defaults, stored=stored, needed=needed)
    return warnings


def _check_cp2k(plan: AtomsPlan, parsed: list[ParsedShard]) -> None:
    """Such a file looks like any other xyz, but its energies are in Hartree, and its columns may not be positions."""
    for each, shard in zip(plan.inputs, parsed, strict=True):
        is_cp2k = [set(facts["header_keys"]) - {"time"} == _CP2K_KEYS for facts in shard.facts["file_facts"]]
        located = zip(each.shard.pieces, shard.facts["piece_facts"], strict=True)
        for name in (piece.source.name for piece, index in located if is_cp2k[index]):
            if re.search(r"-(frc|vel)-\d+\.xyz[^/]*$", name):
                raise InputError(f"{name}: CP2K wrote forces or velocities here, not positions. Leave the file out.")
            if plan.units.energy != ENERGIES["Hartree"]:
                raise InputError(
                    f"{name}: CP2K wrote this file, so its energy E is in Hartree, and it has no forces and no cell. "
                    "To train on that, pass --energy_key E --energy_unit Hartree. For a periodic system, first convert "
                    "the run to extended xyz with its cell and forces."
                )


def file_findings(plan: AtomsPlan, parsed: list[ParsedShard], writes_unlabelled: bool = True) -> Iterator[str]:
    is_all_xyz = not any(each.ase_name for each in plan.inputs)
    for name, parts in _similar_files(plan, parsed):
        if not writes_unlabelled:
            parts = [{**part, "unlabelled": 0} for part in parts]
        yield from label_findings(name, parts, plan.keys.chosen(), _stored_labels(parsed))
        if count := sum(part["with_undeclared"] for part in parts):
            columns, frames = max(part["undeclared"] for part in parts), sum(part["frames"] for part in parts)
            yield (
                f"{name} has {columns} unread {'column' if columns == 1 else 'columns'} in {count:,} of {frames:,} "
                "frames. Name every column in the header, as in "
                f"Properties=species:S:1:pos:R:3:{plan.keys.forces}:R:3 for forces after the positions."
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


def _stored_labels(parsed: list[ParsedShard]) -> set[str]:
    return {label for shard in parsed for label, count in shard.facts["labelled"].items() if count}


def _similar_files(plan: AtomsPlan, parsed: list[ParsedShard]) -> Iterator[tuple[str, list[FileFacts]]]:
    """A name for each group of files, and the facts of all their parts."""
    # A file that is given for two roles is counted for the first.
    files: dict[str, list[FileFacts]] = defaultdict(list)
    roles: dict[str, str] = {}
    for each, shard in zip(plan.inputs, parsed, strict=True):
        for piece, index in zip(each.shard.pieces, shard.facts["piece_facts"], strict=True):
            facts = shard.facts["file_facts"][index]
            if facts["frames"] and roles.setdefault(piece.source.name, each.role) == each.role:
                files[piece.source.name].append(facts)
    keys, groups = plan.keys.chosen(), defaultdict(list)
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
    unused = {label: unused_keys(label, parts, keys) for label in lacking}
    buried = sorted({key for part in parts for key in part["buried_keys"]})
    undeclared, unlabelled = max(part["undeclared"] for part in parts), any(part["unlabelled"] for part in parts)
    return repr((labelled, unused, buried, undeclared, unlabelled, _unread_cell(parts)))
