"""The names of the output's data files."""

import re
from collections.abc import Collection, Mapping, Sequence

from shardmill.formats.frames import FRAME_FORMATS
from shardmill.storage.blobs import Files
from shardmill.storage.cache import Receipt
from shardmill.storage.publishing.output import Claim

# For each format, one receipt per shard.
Written = Mapping[str, Sequence[Receipt]]


def data_files(shard_sets: Sequence[str], written: Written) -> Files:
    """`shard_sets` has the set of each shard."""
    files: Files = {}
    for kind, receipts in ((FRAME_FORMATS.load(name), receipts) for name, receipts in written.items()):
        shards = list(zip(shard_sets, receipts, strict=True))
        by_set: dict[str, list[Receipt]] = {}
        # Test sets are joined in the order of their names, in which a loader takes their folders.
        for name, receipt in shards if kind.divides_tests else sorted(shards, key=lambda shard: shard[0]):
            by_set.setdefault(name if kind.divides_tests else split_of(name), []).append(receipt)
        for name, of_set in by_set.items():
            for number, receipt in enumerate(of_set):
                files.setdefault(kind.name_of(name, number, len(of_set)), []).append(receipt.blobs["part"])
    return files


def split_of(set_name: str) -> str:
    return set_name.partition("/")[0]


def claim_of(formats: Collection[str], splits: Sequence[str]) -> Claim:
    sets = [(FRAME_FORMATS.load(name), split) for name in formats for split in splits]
    folders = {kind.path_of(split): kind.loaded_names for kind, split in sets if kind.loaded_names}
    loads = "|".join(re.escape(folder) + names for folder, names in folders.items())
    return Claim("|".join(kind.pattern_of(split) for kind, split in sets), loads or "(?!)", tuple(folders))
