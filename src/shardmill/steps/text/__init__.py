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
        "language": "text.language:Language",
        "gopher_repetition": "text.gopher_repetition:GopherRepetition",
        "gopher_quality": "text.gopher_quality:GopherQuality",
        "c4": "text.c4:C4",
        "fineweb_quality": "text.fineweb_quality:FinewebQuality",
        "url": "text.url:Url",
        "field": "text.field:Field",
        "classifier": "text.classifier:Classifier",
        "pii": "text.pii:Pii",
        "duplicate": "duplicate:Duplicate",
        "near_duplicate": "text.near_duplicate:NearDuplicate",
        "fineweb": "text.fineweb:Fineweb",
    },
)
