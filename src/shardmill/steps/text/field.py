"""The step `field`."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, Rule, step

# A longer value equals none that a user would list.
_LONGEST_VALUE = 100


@step(version=2)
class Field(Measure[TextBatch]):
    """Drops a document whose field `key`, such as a quality score, is missing or outside `min`, `max` or `values`."""

    key: str
    min: float | None = None
    max: float | None = None
    values: tuple[str, ...] = ()

    reads_fields = True
    verdict_settings = ("values",)

    def __post_init__(self) -> None:
        if self.min is None and self.max is None and not self.values:
            raise ValueError("give min, max or values, as in field,key=score,min=3")

    def measure(self, batch: TextBatch) -> Columns:
        found = batch.values_of(self.key)
        numbers = np.array(list(map(_number, found)))
        return {
            "field": numbers,
            "value": np.array(list(map(_spelt, found))),
            "is_number": ~np.isnan(numbers),
            "is_missing": np.array([each is None for each in found]),
        }

    def rules(self, columns: Columns) -> list[Rule]:
        listed = (
            [Rule("values", columns["value"], ~np.isin(columns["value"], list(map(_spelt, self.values))))]
            if self.values
            else []
        )
        return [*super().rules(columns), *listed]

    def objection(self, means: Mapping[str, float]) -> str:
        if means["is_missing"] == 1:
            return f"no record has the field `{self.key}`"
        needs_numbers = self.min is not None or self.max is not None
        return f"the field `{self.key}` holds no numbers" if needs_numbers and not means["is_number"] else ""


def _spelt(value: object) -> str:
    """Alike for a table's text and JSON's own values, so that `True` equals true, and 2.0 equals 2."""
    text = (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]
    if text.lower() in ("true", "false"):
        return text.lower()
    return re.sub(r"(?<=\d)\.0+$", "", text)


def _number(value: object) -> float:
    """A table holds its numbers as text."""
    with suppress(ValueError, OverflowError):
        return float(value) if isinstance(value, int | float | str) else math.nan
    return math.nan
