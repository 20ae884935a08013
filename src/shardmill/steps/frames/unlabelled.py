"""Frames with nothing to learn from."""

import numpy as np

from shardmill.frames.batch import LABELS, Frames
from shardmill.steps.base import Columns, Mask, step
from shardmill.steps.frames.base import Check, Found


@step(version=1)
class Unlabelled(Check):
    """Frames that have none of the chosen labels."""

    drops_first = True

    def measure(self, batch: Frames) -> Columns:
        return {"has_label": np.any([batch.has(label) for label in LABELS], axis=0)}

    def keep(self, columns: Columns) -> Mask:
        return columns["has_label"]

    def finding(self, found: Found) -> str:
        """The check of each file's keys makes it, since that can name a key which was overlooked."""
        return ""
