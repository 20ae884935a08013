"""The steps and checks for pairs of sentences."""

from typing import TYPE_CHECKING

from shardmill.tables import Table

if TYPE_CHECKING:
    from shardmill.steps.base import Step

PAIR_STEPS: "Table[Step]" = Table(
    "shardmill.pair_steps",
    "shardmill.steps",
    {
        "length": "pairs.length:Length",
        "duplicate": "duplicate:Duplicate",
        "ratio": "pairs.ratio:Ratio",
    },
)
