"""The steps for documents and conversations."""

from typing import TYPE_CHECKING

from shardmill.tables import Table

if TYPE_CHECKING:
    from shardmill.steps.base import Step

TEXT_STEPS: "Table[Step]" = Table(
    "shardmill.text_steps",
    "shardmill.steps",
    {
        "length": "text.length:Length",
        "duplicate": "duplicate:Duplicate",
        "near_duplicate": "text.near_duplicate:NearDuplicate",
    },
)
