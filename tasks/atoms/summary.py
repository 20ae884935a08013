"""What the atoms flow makes of its receipts: errors that span shards, counts, and the summary."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from shardmill.atoms.labels import check_keys
from shardmill.atoms.literals import symbols
from shardmill.errors import InputError
from shardmill.report.summary import Counts
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.line_map import LineMap
from shardmill.tasks.atoms.places import Places
from shardmill.tasks.atoms.plan import AtomsPlan, default_keys
from shardmill.tasks.atoms.report import label_counts


def check_parsed(plan: AtomsPlan, parsed: list[Receipt], lines: LineMap) -> list[str]:
    warnings = []
    for role in dict.fromkeys(plan.roles):
        own = [(each.shard, shard.facts) for each, shard in zip(plan.inputs, parsed, strict=True) if each.role == role]
        names = list(dict.fromkeys(piece.source.name for shard, _ in own for piece in shard.pieces))
        name = names[0] if len(names) == 1 else f"--{role}_file ({names[0]} and {len(names) - 1} more)"
        skipped = [lines.where(shard, row) for shard, facts in own for row in facts["first_dropped"]]
        if not any(facts["frames"] for _, facts in own):
            raise InputError(f"Nothing is left of {name}: every frame is broken. Drop --on_error skip to see why.")
        if skipped:
            count = sum(sum(facts["dropped"].values()) for _, facts in own)
            warnings.append(f"{count:,} broken frames were skipped. The first is at {skipped[0]}.")
        warnings += check_keys(name, [facts for _, facts in own], asdict(plan.keys), default_keys())
    if unlabelled := [atom["element"] for atom in _isolated(plan, parsed) if "energy" not in atom["labels"]]:
        warnings.append(f"The isolated atoms of {symbols(unlabelled)} have no energy. As in MACE, it is taken as 0.")
    return warnings


def check_neighbours(plan: AtomsPlan, counted: list[Receipt], lines: LineMap) -> None:
    for each, shard in zip(plan.inputs, counted, strict=False):
        if refused := shard.facts.get("refused"):
            raise InputError(f"{lines.where(each.shard, refused['row'])}: {refused['cause']}")


def check_groups(key: str, grouped: list[Receipt], places: Places) -> None:
    for number, shard in enumerate(grouped):
        if missing := shard.facts.get("missing"):
            raise InputError(
                f"{places.in_shard(number, missing['row'])}: the frame has no {key}, which --split_by needs. "
                f"Its keys are: {', '.join(missing['keys']) or 'none'}. Give every training frame the key, or "
                "choose another."
            )


def isolated_energies(plan: AtomsPlan, parsed: list[Receipt]) -> dict[int, float]:
    return {atom["element"]: atom["energy"] for atom in _isolated(plan, parsed)}


def _isolated(plan: AtomsPlan, parsed: list[Receipt]) -> list[dict[str, Any]]:
    return [atom for shard in parsed[: plan.roles.count("train")] for atom in shard.facts["isolated"]]


def describe_atoms(
    plan: AtomsPlan, parsed: list[Receipt], order: Receipt, surveys: list[Receipt], statistics: Receipt | None
) -> tuple[Counts, dict[str, Any]]:
    isolated = _isolated(plan, parsed)
    broken = sum((Counter(shard.facts["dropped"]) for shard in parsed), Counter[str]())
    read = sum(shard.facts["frames"] for shard in parsed) + broken.total()
    dropped = broken + Counter(isolated_atom=len(isolated), max_force=order.facts["filtered"])
    counts, labelled = Counts(read, sum(order.facts["sets"].values()), dict(dropped)), label_counts(surveys)
    details = {"frames": order.facts["sets"], "shards": len(order.facts["files"]), "frames_with_label": labelled}
    return counts, details | ({"statistics": statistics.facts["content"]} if statistics else {})
