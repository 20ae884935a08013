"""The findings of the atoms flow, from the shards' surveys."""

from collections.abc import Iterator

from shardmill.atoms.checks.measures import OVERLAP
from shardmill.atoms.checks.structures import NEAR
from shardmill.atoms.facts import Flagged, Leaks, Order, Scattered, StatisticsFacts
from shardmill.atoms.literals import symbols
from shardmill.atoms.places import Places
from shardmill.storage.cache import Receipt

_MOST_NAMED = 20


def findings(
    places: Places, order: Order, surveys: list[Scattered], statistics: Receipt[StatisticsFacts] | None
) -> Iterator[str]:
    norms = order.facts["norms"]
    first_with = {each["element"]: each["first"] for shard in reversed(surveys) for each in shard.facts["elements"]}
    if leaks := order.facts["leaks"].get("leaks"):
        yield (
            f"Structures that are also in train: {_held_out(leaks)}. "
            f"The first is at {places.of(leaks['first'])}, and equals {places.of(leaks['original'])}. "
            "To remove them from validation and test, add --drop leaks."
        )
    if leaks := order.facts["leaks"].get("near_copies"):
        yield (
            f"Near copies of training frames, within {NEAR} Å RMSD: {_held_out(leaks)}. The first is at "
            f"{places.of(leaks['first'])}, close to {places.of(leaks['original'])}. Errors on such frames look "
            "better than they are. To remove them from validation and test, add --drop near_copies."
        )
    if zeros := order.facts["other_zeros"]:
        names = [f"{places.file_of(frame)} ({offset:+g})" for frame, offset in zeros[:_MOST_NAMED]]
        others = f" and {len(zeros) - len(names):,} more" if len(zeros) > len(names) else ""
        yield (
            f"Files whose energies have another zero than the rest, in eV per atom: {', '.join(names)}{others}. "
            "They may come from another code, functional or pseudopotential. Leave them out, or give each level of "
            "theory a head of its own."
        )
    if found := flagged_in(surveys, "untrained"):
        yield (
            f"Elements missing from train: {symbols(sorted(first_with.keys() - norms['trained']))}, in "
            f"{_counted(found['count'], 'validation or test frame')}. The first is at {places.of(found['first'])}."
        )
    if statistics and (fit := statistics.facts["fit"]):
        firsts = [first_with[element] for element in fit["unsettled"] if element in first_with]
        place = f"The first frame with such an element is at {places.of(min(firsts))}" if firsts else "No frame has one"
        yield (
            f"The E0 fit is rank-deficient, with rank {fit['rank']} for {_counted(fit['of'], 'element')}: the "
            f"training compositions do not determine the E0s of {symbols(fit['unsettled'])}. {place}. "
            "Give --E0s or isolated atoms if you will use the model on other compositions."
        )
    if found := flagged_in(surveys, "overlap"):
        yield (
            f"Overlapping atoms, closer than {OVERLAP} Å: {_counted(found['count'])}. "
            f"The first is at {places.of(found['first'])}, with {round(found['value'], 9):.2f} Å. "
            "To remove such frames, add --drop overlaps."
        )
    if found := flagged_in(surveys, "unconverged"):
        change = f", whose last iteration changed the energy by {found['value']:.2g} eV" if found["value"] else ""
        yield (
            f"Unconverged SCF loops: {_counted(found['count'])}. The first is at {places.of(found['first'])}{change}. "
            "To remove such frames, add --drop unconverged."
        )
    if found := flagged_in(surveys, "energy"):
        yield (
            f"Outlying energies: {_counted(found['count'])}. The first is at {places.of(found['first'])}, "
            f"{abs(found['value']):.4g} eV per atom {'above' if found['value'] > 0 else 'below'} the energy expected "
            f"for its composition. The threshold is {found['limit']:.3g} eV per atom. "
            "To remove such frames, add --drop energy_outliers."
        )
    if found := flagged_in(surveys, "force"):
        yield (
            f"Outlying forces, above {norms['force_limit']:.4g} eV/Å: {_counted(found['count'])}. The first is at "
            f"{places.of(found['first'])}, with {found['value']:.4g} eV/Å. "
            "To remove such frames, set --max_force or add --drop force_outliers."
        )
    if found := flagged_in(surveys, "net_force"):
        yield (
            f"Forces that leave a net force, or a net torque on a molecule: {_counted(found['count'])}. The first is "
            f"at {places.of(found['first'])}, with {found['value']:.3g} eV/Å. The forces on fixed atoms may have been "
            "set to zero, or the forces may be in other axes than the positions. Export them again without "
            "constraints, or add --drop net_forces."
        )


def _held_out(leaks: Leaks) -> str:
    sides = [(leaks["valid"], "validation frame"), (leaks["test"], "test frame")]
    return " and ".join(_counted(*side) for side in sides if side[0])


def flagged_in(surveys: list[Scattered], check: str) -> Flagged | None:
    """The first frame that a check flags in any shard, with the count over all shards."""
    found = [flagged for shard in surveys if (flagged := shard.facts["flagged"][check])]
    return {**found[0], "count": sum(flagged["count"] for flagged in found)} if found else None


def _counted(count: int, noun: str = "frame") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
