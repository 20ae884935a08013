"""The filters that choose frames by their place in the file, their elements, their config_type or their forces."""

from typing import Annotated

import numpy as np
from pydantic import Field

from shardmill.frames.batch import symbols
from shardmill.steps.base import Columns, Mask, step
from shardmill.steps.frames.base import Filter
from shardmill.storage.inputs.finding import listed


@step(version=1)
class Stride(Filter):
    """Drop all but every Nth frame of each file, as --stride does."""

    is_loss = False
    every: Annotated[int, Field(ge=1, lt=2**62)]

    def keep(self, columns: Columns) -> Mask:
        kept: Mask = (columns["number_in_file"] - 1) % self.every == 0
        return kept

    def remedy(self, dropped: Columns) -> str:
        return "Use a smaller stride."


@step(version=1)
class OtherElements(Filter):
    """Drop frames that have an element besides the allowed atomic numbers, as --elements does."""

    is_loss = False
    allowed: list[int]

    def keep(self, columns: Columns) -> Mask:
        return np.logical_not(columns["compositions"][:, ~np.isin(columns["elements"], self.allowed)].any(axis=1))

    def remedy(self, dropped: Columns) -> str:
        present = dropped["elements"][dropped["compositions"].any(axis=0)]
        return f"A frame is kept only if all its elements are listed. These frames have: {symbols(present)}."


@step(version=1)
class OtherConfigTypes(Filter):
    """Drop frames whose config_type is not one of the allowed ones, as --config_types does."""

    is_loss = False
    allowed: list[str]

    def keep(self, columns: Columns) -> Mask:
        return np.isin(columns["config_types"], [name.encode(errors="surrogateescape") for name in self.allowed])

    def remedy(self, dropped: Columns) -> str:
        return f"Their types are: {listed([name.decode() for name in np.unique(dropped['config_types']).tolist()])}."


@step(version=1)
class MaxForce(Filter):
    """Drop frames in which the force on an atom is above a limit, as --max_force does."""

    limit: float

    def keep(self, columns: Columns) -> Mask:
        return ~(columns["largest_force"] > self.limit)

    def remedy(self, dropped: Columns) -> str:
        return "Raise the limit."
