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
        "ratio": "pairs.length:Ratio",
        "language": "pairs.language:Language",
        "copied": "pairs.copied:Copied",
        "numbers": "pairs.numbers:Numbers",
        "noise": "pairs.noise:Noise",
        "alignment": "pairs.alignment:Alignment",
        "duplicate": "duplicate:Duplicate",
        "near_duplicates": "pairs.near_duplicates:NearDuplicates",
        "clean": "pairs.clean:Clean",
    },
)
