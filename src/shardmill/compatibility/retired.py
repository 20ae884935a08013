"""Released functions that the product no longer needs, as thin adapters over what replaced them."""

from collections.abc import Sequence
from typing import Any

from shardmill.datasets.dropped import listing_files
from shardmill.datasets.findings import Found
from shardmill.datasets.parts import bin_and_idx
from shardmill.datasets.repeats import Repeats
from shardmill.formats.indexed import Flavour
from shardmill.formats.token_lines import TokenLines
from shardmill.ragged import Ragged, Texts
from shardmill.runtime.flow.outcome import Files
from shardmill.runtime.stages.run import Run
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.line_map import Span
from shardmill.storage.inputs.parquet import shards_of_groups, stored_groups
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.sources import Source
from shardmill.tasks.dropped import list_drops
from shardmill.tasks.indexed import index_sets
from shardmill.tasks.repeats import find_overlap, find_repeats
from shardmill.text.engines.checked import encode_on_fastest
from shardmill.text.frozen import FrozenTokenizer


def listings(run: Run, reasons: Sequence[str], shards: Sequence[Receipt], sides: Sequence[list[list[Span]]]) -> Files:
    """`sides` has one entry per shard, where `list_drops` takes one per side."""
    return listing_files(list_drops(run, reasons, shards, *zip(*sides, strict=True)))


def indexed_files(run: Run, parts: dict[str, list[Receipt[Any]]], flavour: Flavour) -> Files:
    files: Files = {}
    for stem, index in index_sets(run, parts, flavour).items():
        files |= bin_and_idx(stem, parts[stem], index)
    return files


def encode_checked(tokenizer: FrozenTokenizer, texts: Texts) -> tuple[Ragged, list[str]]:
    encoded = encode_on_fastest(tokenizer, texts)
    return encoded.ids, encoded.warnings


def read_token_line(url: str, item: int) -> list[int]:
    ids: list[int] = TokenLines(url)[item]["input_ids"].tolist()
    return ids


def cut_parquet(sources: Sequence[Source], column: str, shard_size: int) -> list[Shard]:
    return shards_of_groups([stored_groups(source, column) for source in sources], shard_size)


class FoundMethods:
    @staticmethod
    def total(shards: Sequence[Receipt[Any]], name: str, spans: Sequence[list[Span]]) -> Found:
        return Found.in_shards((shard.facts[name] for shard in shards), spans)


class RepeatsMethods:
    @staticmethod
    def within(run: Run, shards: list[Receipt], name: str) -> Repeats:
        return find_repeats(run, shards, name)

    @staticmethod
    def of(run: Run, known: list[Receipt], known_name: str, shards: list[Receipt], name: str) -> Repeats:
        return find_overlap(run, originals=known, originals_name=known_name, shards=shards, name=name)
