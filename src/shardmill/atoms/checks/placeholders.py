"""Labels and weights that are well-formed, but from which a model learns nothing or the wrong thing."""

from collections.abc import Iterator

from shardmill.atoms.checks.findings import flagged_in
from shardmill.atoms.facts import Scattered
from shardmill.atoms.places import Places
from shardmill.report.losses import SMALLEST_INPUT

# Relative energies have a zero or two, and a few frames may be masked or partly labelled on purpose.
_NOTABLE_SHARE = 0.1


def placeholder_findings(places: Places, surveys: list[Scattered], frames: int) -> Iterator[str]:
    if (found := flagged_in(surveys, "zero_energy")) and _is_notable(found["count"], frames):
        yield (
            f"Energies of exactly 0: {found['count']:,} of {frames:,} frames. The first is at "
            f"{places.of(found['first'])}. If 0 stands for a failed calculation, leave the key out of those frames."
        )
    # Symmetry cancels the forces in a perfect crystal, so only a set without any force is suspect.
    found = flagged_in(surveys, "zero_forces")
    if found and found["count"] == _labelled(surveys, "forces") and _is_notable(found["count"], frames):
        yield (
            f"Every force is exactly 0, in all {found['count']:,} frames that have forces. The first is at "
            f"{places.of(found['first'])}. If they were not computed, leave the column out."
        )
    if (found := flagged_in(surveys, "weightless")) and _is_notable(found["count"], frames):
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
            f"--config_type_weights has no effect for {', '.join(unmatched)}: no frame that is written has such a "
            f"config_type. The types include: {', '.join(sorted(present)[:20])}."
        )


def _labelled(surveys: list[Scattered], label: str) -> int:
    return sum(shard.facts["labelled"][label] for shard in surveys)


def _is_notable(count: int, frames: int) -> bool:
    return count > _NOTABLE_SHARE * max(frames, SMALLEST_INPUT)
