"""Labels and weights that are well-formed, but from which a model learns nothing or the wrong thing."""

from collections.abc import Iterator

from shardmill.atoms.checks.findings import flagged_in
from shardmill.atoms.facts import Flagged, Scattered
from shardmill.atoms.places import Places
from shardmill.report.losses import SMALLEST_INPUT

# Relative energies have a zero or two, and a few frames may be masked or partly labelled on purpose.
_NOTABLE_SHARE = 0.1
PLACEHOLDERS = ("zero_energy", "zero_forces", "weightless")


def notable_placeholders(surveys: list[Scattered], frames: int) -> dict[str, Flagged]:
    """By check, those that are common enough to be a finding."""
    flagged = {check: found for check in PLACEHOLDERS if (found := flagged_in(surveys, check))}
    # Symmetry cancels the forces in a perfect crystal, so only a set without any force is suspect.
    if "zero_forces" in flagged and flagged["zero_forces"]["count"] < _labelled(surveys, "forces"):
        del flagged["zero_forces"]
    return {check: found for check, found in flagged.items() if _is_notable(found["count"], frames)}


def placeholder_findings(places: Places, surveys: list[Scattered], frames: int) -> Iterator[str]:
    notable = notable_placeholders(surveys, frames)
    if found := notable.get("zero_energy"):
        yield (
            f"Energies of exactly 0: {found['count']:,} of {frames:,} frames. The first is at "
            f"{places.of(found['first'])}. If 0 stands for a failed calculation, leave the key out of those frames."
        )
    if found := notable.get("zero_forces"):
        yield (
            f"Every force is exactly 0, in all {found['count']:,} frames that have forces. The first is at "
            f"{places.of(found['first'])}. If they were not computed, leave the column out."
        )
    if found := notable.get("weightless"):
        yield (
            f"A config_weight of 0 or less: {found['count']:,} of {frames:,} frames. The first is at "
            f"{places.of(found['first'])}. The trainer does not fit such frames."
        )


def coverage_warnings(surveys: list[Scattered], frames: int, type_weights: dict[str, float]) -> Iterator[str]:
    for label in ("energy", "forces"):
        if (labelled := _labelled(surveys, label)) and _is_notable(frames - labelled, frames):
            yield f"{frames - labelled:,} of {frames:,} frames are written without {label}."
    present = {name for shard in surveys for name in shard.facts["config_types"]}
    if unmatched := [name for name, weight in type_weights.items() if weight != 1 and name not in present]:
        yield (
            f"--config_type_weights has no effect for {', '.join(unmatched)}: no frame in the output has that "
            f"config_type. The types include: {', '.join(sorted(present)[:20])}."
        )


def selection_warnings(surveys: list[Scattered], config_types: list[str]) -> Iterator[str]:
    present = {name for shard in surveys for name in shard.facts["config_types"]}
    if unmatched := [name for name in config_types if name not in present]:
        yield f"--config_types names {', '.join(unmatched)}, but no frame in the output has that config_type."


def _labelled(surveys: list[Scattered], label: str) -> int:
    return sum(shard.facts["labelled"][label] for shard in surveys)


def _is_notable(count: int, frames: int) -> bool:
    return count > _NOTABLE_SHARE * max(frames, SMALLEST_INPUT)
