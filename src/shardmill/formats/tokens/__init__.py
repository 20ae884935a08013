"""The formats that tokens are written in. `base` says how to write one."""

from typing import TYPE_CHECKING

from shardmill.tables import Table

if TYPE_CHECKING:
    from shardmill.formats.tokens.base import TokenFormat

TOKEN_FORMATS: "Table[TokenFormat]" = Table(
    "shardmill.token_formats",
    __name__,
    {
        "megatron": "megatron:Megatron",
        "fairseq": "fairseq:Fairseq",
        "jsonl": "jsonl:Jsonl",
        "parquet": "parquet:Parquet",
        "nanogpt": "nanogpt:NanoGpt",
        "infoxlm": "infoxlm:InfoXlm",
    },
)
