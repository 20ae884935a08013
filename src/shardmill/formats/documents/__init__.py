"""The formats that documents are written in as text. An item is one record, as the bytes of a line of JSON."""

from typing import TYPE_CHECKING

from shardmill.tables import Table

if TYPE_CHECKING:
    from shardmill.formats.tokens.base import TokenFormat

DOCUMENT_FORMATS: "Table[TokenFormat]" = Table(
    "shardmill.document_formats", __name__, {"jsonl": "jsonl:Jsonl", "parquet": "parquet:Parquet"}
)
