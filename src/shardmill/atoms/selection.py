"""Choosing frames by their place in the file, their elements and their config_type."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardmill.atoms.facts import ParsedShard
from shardmill.atoms.parsing import compositions_of
from shardmill.ragged import Array
from shardmill.storage.inputs.shards import Span, locate


@dataclass(frozen=True)
class Selection:
    """An empty list selects all."""

    stride: int
    elements: list[int]
    config_types: list[str]

    @property
    def reasons(self) -> list[str]:
        """Those for which it may drop a frame."""
        given = {"stride": self.stride > 1, "other_elements": self.elements, "other_config_types": self.config_types}
        return [reason for reason, value in given.items() if value]


def unselected(parsed: ParsedShard, spans: Sequence[Span], selection: Selection) -> dict[str, Array]:
    """For each of the selection's reasons, which frames of the shard it drops."""
    _, numbers_in_file = locate(spans, parsed["ordinals"])
    marks = {
        "stride": (numbers_in_file - 1) % selection.stride != 0,
        "other_elements": compositions_of(parsed)[:, ~np.isin(parsed["elements"], selection.elements)].any(axis=1),
        "other_config_types": ~np.isin(
            parsed["config_types"], [name.encode(errors="surrogateescape") for name in selection.config_types]
        ),
    }
    return {reason: marks[reason] for reason in selection.reasons}
