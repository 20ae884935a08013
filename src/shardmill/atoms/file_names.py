"""The names of the output's files in each format. A shard of the output is known by the name of its HDF5 file."""

import re
from collections.abc import Collection, Mapping, Sequence

from shardmill.errors import InputError
from shardmill.formats.ase_keys import is_taken
from shardmill.formats.aselmdb import require_lmdb
from shardmill.storage.blobs import Files
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.publishing.output import Claim

# For each format, one receipt per shard.
Written = Mapping[str, Sequence[Receipt]]


def check_formats(formats: Collection[str], kept_names: Sequence[str]) -> None:
    if "aselmdb" in formats:
        require_lmdb("--format aselmdb")
    if set(formats) != {"hdf5"} and (name := next(filter(is_taken, kept_names), None)):
        raise InputError(
            f"--keep_keys: {name} has a meaning of its own in extxyz and aselmdb. "
            f"Store the label under another name, as NAME={name}."
        )


def data_files(hdf5_names: Sequence[str], written: Written) -> Files:
    files: Files = {}
    for name, receipt in zip(hdf5_names, written.get("hdf5", ()), strict=False):
        files[name] = [receipt.blobs["h5"]]
    for split, receipts in _by_split(hdf5_names, written.get("extxyz", ())).items():
        files[f"{split}.xyz"] = [receipt.blobs["xyz"] for receipt in receipts]
    for split, receipts in _by_split(hdf5_names, written.get("aselmdb", ())).items():
        # Trainers sort these names as text.
        stem, digits = f"{split}_lmdb/{split.rpartition('/')[2]}", max(4, len(str(len(receipts) - 1)))
        files |= {f"{stem}_{at:0{digits}}.aselmdb": [each.blobs["aselmdb"]] for at, each in enumerate(receipts)}
    return files


def split_of(folder: str) -> str:
    """Only HDF5 keeps the test sets of each config_type apart."""
    return re.sub(r"(^|/)test/[^/]+$", r"\1test", folder)


def _by_split(hdf5_names: Sequence[str], receipts: Sequence[Receipt]) -> dict[str, list[Receipt]]:
    """The test sets are joined in the order of their names, in which a loader takes their HDF5 folders."""
    splits: dict[str, list[Receipt]] = {}
    folders = (name.rpartition("/")[0] for name in hdf5_names)
    for folder, receipt in sorted(zip(folders, receipts, strict=False), key=lambda pair: pair[0]):
        splits.setdefault(split_of(folder), []).append(receipt)
    return splits


def claim_of(formats: Collection[str], splits: Sequence[str]) -> Claim:
    """The data files. A trainer opens every visible file in a folder of HDF5, and every database in one of aselmdb."""
    any_split, writes, loads = "|".join(splits), [], []
    folders: list[str] = []
    if "hdf5" in formats:
        writes.append(r"train/train_\d+\.h5|val/val_\d+\.h5|test/(?P<set>[^/]+)/(?P=set)_\d+\.h5")
        loads.append(rf"({any_split})(/[^./][^/]*)+")
        folders += splits
    if "extxyz" in formats:
        writes.append(rf"({any_split})\.xyz")
    if "aselmdb" in formats:
        writes += [rf"{split}_lmdb/{split}_\d+\.aselmdb" for split in splits]
        loads.append(rf"({any_split})_lmdb/[^./][^/]*\.(aselmdb|lmdb|db|json)")
        folders += [f"{split}_lmdb" for split in splits]
    return Claim("|".join(writes), "|".join(loads) or "(?!)", tuple(folders))
