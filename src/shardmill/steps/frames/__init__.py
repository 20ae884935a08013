"""The filters and checks of frames. `base` says how to write one."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from shardmill.tables import Table

if TYPE_CHECKING:
    from shardmill.steps.base import Step

_FILTERS = {
    "missing_labels": "empty_labels:MissingLabels",
    "stride": "subsets:Stride",
    "other_elements": "subsets:OtherElements",
    "other_config_types": "subsets:OtherConfigTypes",
    "max_force": "subsets:MaxForce",
}
_FAULTS = {
    "overlaps": "overlaps:Overlaps",
    "energy_outliers": "energy_outliers:EnergyOutliers",
    "force_outliers": "force_outliers:ForceOutliers",
    "stress_outliers": "stress_outliers:StressOutliers",
    "net_forces": "net_forces:NetForces",
    "unconverged": "unconverged:Unconverged",
    "unlabelled": "empty_labels:Unlabelled",
}
# To drop frames would not mend what these find.
_FINDINGS_ONLY = {
    "zero_energy": "empty_labels:ZeroEnergy",
    "zero_forces": "empty_labels:ZeroForces",
    "no_weight": "empty_labels:NoWeight",
    "elements_not_in_train": "elements_not_in_train:ElementsNotInTrain",
    "wrong_units": "wrong_units:WrongUnits",
    "large_stresses": "stress_outliers:LargeStresses",
    "energy_offsets": "energy_offsets:EnergyOffsets",
}
_COPIES = {
    "leaks": "copies:Leaks",
    "near_copies": "copies:NearCopies",
    "duplicates": "copies:Duplicates",
}

# What --steps can name.
FRAME_STEPS: "Table[Step]" = Table("shardmill.frame_steps", __name__, _FILTERS | _FAULTS | _COPIES)
# Every run makes all of these. In flagged.tsv, frames that are equally bad come in this order.
FRAME_CHECKS: "Table[Step]" = Table("shardmill.frame_checks", __name__, _FAULTS | _FINDINGS_ONLY | _COPIES)


def drop_kinds(checks: Iterable[str]) -> list[str]:
    """Those that --drop can name, the copies first."""
    return sorted(_COPIES) + [name for name in checks if name not in _FINDINGS_ONLY | _COPIES]
