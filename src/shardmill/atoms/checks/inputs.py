"""Faults of the input that a stage can only note, because it does not know which file its shard came from."""

from shardmill.atoms.checks.files import key_warnings
from shardmill.atoms.facts import GroupFacts, IsolatedAtom, NeighbourFacts, ParsedShard, ParseFacts
from shardmill.atoms.left_behind import absent_labels, further_key_warnings
from shardmill.atoms.literals import symbols
from shardmill.atoms.parsing import BROKEN
from shardmill.atoms.places import Places
from shardmill.atoms.plan import AtomsPlan
from shardmill.atoms.reading.faults import PREDICTED
from shardmill.errors import InputError
from shardmill.storage.cache import Receipt
from shardmill.storage.inputs.finding import listed
from shardmill.storage.inputs.shards import LineMap, Shard


def check_parsed(plan: AtomsPlan, parsed: list[ParsedShard], lines: LineMap) -> list[str]:
    """Raises where a role or a file has nothing to learn from. Returns the warnings."""
    warnings, places = [], Places(plan, parsed, lines)
    for role in dict.fromkeys(plan.roles):
        shards = [each.shard for each in plan.inputs if each.role == role]
        facts = [shard.facts for each, shard in zip(plan.inputs, parsed, strict=True) if each.role == role]
        names = list(dict.fromkeys(piece.source.name for shard in shards for piece in shard.pieces))
        name = names[0] if len(names) == 1 else f"--{role}_file ({names[0]} and {len(names) - 1} more)"
        if not any(found["frames"] for found in facts):
            if {reason for found in facts for reason in found["dropped"]} == {PREDICTED}:
                raise InputError(f"{name} has no DFT step: a machine-learned force field predicted all of them.")
            raise InputError(
                f"Nothing is left of {name}: every frame is broken. Run without --on_error skip to see why."
            )
        located = zip(shards, facts, strict=True)
        if skipped := [places.where(shard, row) for shard, found in located for row in found["first_dropped"]]:
            count = sum(n for found in facts for reason, n in found["dropped"].items() if reason != PREDICTED)
            damaged = _damaged_files(shards, facts)
            others = f" They are in these files: {listed(damaged)}." if len(damaged) > 1 else ""
            subject = "1 broken frame was" if count == 1 else f"{count:,} broken frames were"
            warnings.append(
                f"{subject} skipped. The first is at {skipped[0]}.{others} dropped_{BROKEN}.tsv lists them all."
            )
    warnings += key_warnings(plan, parsed) + further_key_warnings(plan.keys, parsed)
    absent = list(absent_labels(plan.keys, parsed).values())
    if absent and not plan.has_other_heads:
        raise InputError(absent[0])
    warnings += absent
    if unlabelled := [atom["element"] for atom in isolated_atoms(plan, parsed) if "energy" not in atom["labels"]]:
        warnings.append(f"The isolated atoms of {symbols(unlabelled)} have no energy. As in MACE, it is taken as 0.")
    return warnings


def _damaged_files(shards: list[Shard], facts: list[ParseFacts]) -> set[str]:
    return {
        piece.source.name
        for shard, found in zip(shards, facts, strict=True)
        for piece, frames, index in zip(shard.pieces, found["piece_frames"], found["piece_facts"], strict=True)
        if found["file_facts"][index]["frames"] < frames
    }


def check_neighbours(plan: AtomsPlan, counted: list[Receipt[NeighbourFacts]], lines: LineMap | Places) -> None:
    for each, shard in zip(plan.inputs, counted, strict=False):
        if refused := shard.facts.get("refused"):
            raise InputError(f"{lines.where(each.shard, refused['row'])}: {refused['cause']}")


def check_groups(key: str, grouped: list[Receipt[GroupFacts]], places: Places) -> None:
    for number, shard in enumerate(grouped):
        if missing := shard.facts.get("missing"):
            raise InputError(
                f"{places.in_shard(number, missing['row'])}: the frame has no {key}, which --split_by needs. "
                f"Its keys are: {', '.join(missing['keys']) or 'none'}. Give every training frame the key, or "
                "choose another."
            )


def isolated_atoms(plan: AtomsPlan, parsed: list[ParsedShard]) -> list[IsolatedAtom]:
    """Only those of the training files count as such, as in MACE."""
    return [atom for shard in parsed[: plan.training_shards] for atom in shard.facts["isolated"]]


def isolated_energies(plan: AtomsPlan, parsed: list[ParsedShard]) -> dict[int, float]:
    return {atom["element"]: atom["energy"] for atom in isolated_atoms(plan, parsed)}
