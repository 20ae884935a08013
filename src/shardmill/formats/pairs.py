"""The formats of a translation model's data that `corpus` does not have."""

from collections.abc import Collection, Sequence
from typing import IO

import numpy as np

from shardmill.formats.documents.jsonl import RecordSet
from shardmill.formats.tokens.base import Items, TokenFormat
from shardmill.formats.tokens.parquet import Parquet, ParquetItems
from shardmill.ragged import join


class Lines(TokenFormat):
    """One side of a set as text, in a file such as train.en. Its tokens are those of the `bytes` tokenizer."""

    suffix = ""

    def write(self, stream: IO[bytes], items: Items) -> None:
        # Many programs would end a line at a CR, and so misalign all later pairs.
        stream.write(join([items.ids, ord("\n")]).values.astype(np.uint8).tobytes().replace(b"\r", b" "))

    def sets_in(self, names: Collection[str]) -> dict[str, list[str]]:
        return {name: [name] for name in names if name.startswith(("train.", "valid."))}

    def open(self, urls: Sequence[str]) -> RecordSet:
        return RecordSet(lambda stream: ({"text": line.decode().removesuffix("\n")} for line in stream), urls)


class Seq2Seq(Parquet):
    """The source is a row's `input_ids`, and the target its `labels`."""

    def open(self, urls: Sequence[str]) -> ParquetItems:
        return ParquetItems(urls, has_label_per_token=False)
