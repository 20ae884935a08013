"""The readers of text: documents, conversations and pairs. `base` says how to write one."""

from typing import TYPE_CHECKING

from shardmill.tables import Table

if TYPE_CHECKING:
    from shardmill.readers.text.base import Reader

# They are asked from the last to the first whether they recognise a file, so those of other packages come first.
READERS: "Table[Reader]" = Table(
    "shardmill.text_readers",
    __name__,
    {
        "text": "plain:PlainText",
        "paragraphs": "paragraphs:Paragraphs",
        "tsv": "delimited:Tsv",
        "csv": "delimited:Csv",
        "jsonl": "jsonl:Jsonl",
        "json": "json_array:JsonArray",
        "tmx": "tmx:Tmx",
        "file": "whole_files:WholeFile",
        "html": "pages:Html",
        "warc": "warc:Warc",
        "parquet": "parquet:Parquet",
        "arrow": "arrow:Arrow",
    },
)
