"""Findings about the frames that give the E0s, or that look as if they should."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from shardmill.atoms.checks.inputs import isolated_atoms
from shardmill.atoms.facts import ParsedShard
from shardmill.atoms.literals import symbols
from shardmill.atoms.places import Places
from shardmill.atoms.plan import AtomsPlan

# In eV. Two runs of one calculation may differ by this much.
_SAME_ENERGY = 1e-3


def isolated_findings(plan: AtomsPlan, parsed: list[ParsedShard], places: Places) -> Iterator[str]:
    training = parsed[: plan.training_shards]
    yield from _conflicts(training, places)
    # A free atom under any other name may be meant for training, and is a fault only where it skews the fit.
    is_fitted = plan.statistics.fit_energies and not isolated_atoms(plan, parsed)
    missed = [
        (number, lone)
        for number, shard in enumerate(training)
        for lone in shard.facts["lone"]
        if is_fitted or "isolated" in lone["config_type"].lower()
    ]
    if missed:
        (number, first), names = missed[0], list(dict.fromkeys(lone["config_type"] for _, lone in missed))
        yield (
            "Single atoms that give no E0s, because their config_type is not IsolatedAtom: "
            f"{sum(lone['count'] for _, lone in missed):,}. The first is at {places.in_shard(number, first['row'])}. "
            "As in MACE, they are ordinary training frames. To take their energies as the E0s, pass "
            f"--isolated_atom_types {shlex.join(names)}."
        )


def _conflicts(training: list[ParsedShard], places: Places) -> Iterator[str]:
    located = [(number, atom) for number, shard in enumerate(training) for atom in shard.facts["isolated"]]
    last = {atom["element"]: atom["energy"] for _, atom in located}
    overruled = [(n, atom) for n, atom in located if abs(atom["energy"] - last[atom["element"]]) > _SAME_ENERGY]
    elements_by_head: dict[str, set[int]] = defaultdict(set)
    for _, atom in located:
        elements_by_head[atom["head"] or "Default"].add(atom["element"])
    if len(elements_by_head) > 1 and (overruled or any(own != last.keys() for own in elements_by_head.values())):
        number, atom = (overruled or located)[0]
        yield (
            f"Isolated atoms of several heads ({', '.join(elements_by_head)}) share one table of E0s, in which the "
            f"last frame for each element wins. The first is at {places.in_shard(number, atom['row'])}. "
            "--head_names gives each head its own."
        )
    elif overruled:
        number, atom = overruled[0]
        yield (
            f"Isolated atoms with different energies: {symbols(sorted({each['element'] for _, each in overruled}))}. "
            f"The first is at {places.in_shard(number, atom['row'])}, with {atom['energy']} eV. The E0 is taken from "
            f"the element's last frame, which has {last[atom['element']]} eV. Keep one frame for each element."
        )
