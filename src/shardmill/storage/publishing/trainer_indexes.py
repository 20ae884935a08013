"""The indexes that trainers derive from our files and store beside them.

A trainer finds such an index again by its data set's path, and never looks whether the data has changed.
fairseq and MACE store nothing beside the data.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from shardmill.storage import files


@dataclass(frozen=True)
class Index:
    """Patterns for a kind of index. `<set>` stands for the data file's name without its suffix."""

    # Each step of the path from the output.
    path: tuple[str, ...]
    # Where data sets share the folder: the suffix of the file that describes the index whose name starts with the
    # group `key`, and what that file says if the index is of this data set.
    description: tuple[str, str] | None = None


@dataclass(frozen=True)
class Trainer:
    # The suffix of the files that it derives its indexes from.
    derives_from: str
    indexes: tuple[Index, ...]
    # What to tell the user about indexes that are out of our reach.
    advice: str


_SPLIT = "(train|valid|test)"
_INDEX_MAP = rf"<set>_{_SPLIT}(_\d+)?_indexmap"
_THREE_MAPS = r"_(doc|sample|shuffle)_idx\.npy"
_PACKING = "(_(packed|pack_until_overflow|unpacked)pi)?(_ac)?"
_CORE_FILE = rf"[0-9a-f]{{32}}-\w+(-{_SPLIT})?-(description\.txt|(document|sample|shuffle)_index\.npy)"

TRAINERS = {
    "megatron": Trainer(
        derives_from=".idx",
        indexes=(
            # megatron-core
            Index(("<set>", "cache", r"\w+_indices", _CORE_FILE)),
            # Megatron-LM of 2023, and Megatron-DeepSpeed
            Index(
                ("index-cache", rf"(?P<key>[0-9a-f]{{32}})({_THREE_MAPS}|\.dsc)"),
                description=(".dsc", r"(?m)^Data prefix (.*/)?<set>$"),
            ),
            # GPT-NeoX, and earlier Megatron-LM for GPT
            Index((rf"{_INDEX_MAP}_(\d+|None)ns_\d+sl_\d+s{_PACKING}{_THREE_MAPS}",)),
            # Earlier Megatron-LM for BERT and T5
            Index((rf"{_INDEX_MAP}(_\d+ep)?(_\d+mns)?_\d+msl_\d\.\d\dssp_\d+s\.npy",)),
        ),
        advice="If you give Megatron a --data-cache-path, clear that folder, or it will reuse the old indexes.",
    ),
}


def sources(trainer: Trainer, names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name.endswith(trainer.derives_from))


def derived_from(trainer: Trainer, prefix: str, names: Iterable[str]) -> list[str]:
    """The names of the index files that the trainer has made from these files of an output."""
    data_sets = [re.escape(name.removesuffix(trainer.derives_from)) for name in sources(trainer, names)]
    return sorted(name for each in data_sets for index in trainer.indexes for name in _find(index, prefix, each))


def _find(index: Index, prefix: str, data_set: str) -> list[str]:
    *folder_patterns, file_pattern = (step.replace("<set>", data_set) for step in index.path)
    folders = [""]
    for pattern in folder_patterns:
        folders = [f"{folder}{match[0]}/" for folder in folders for match in _matches(prefix + folder, pattern)]
    return [
        folder + match[0]
        for folder in folders
        for match in _matches(prefix + folder, file_pattern)
        if not index.description or _describes(prefix + folder + match["key"], index.description, data_set)
    ]


def _matches(folder: str, pattern: str) -> list[re.Match[str]]:
    filesystem, path = files.locate(folder)
    try:
        listed = filesystem.ls(path, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [match for each in listed if (match := re.fullmatch(pattern, each.rstrip("/").rpartition("/")[2]))]


def _describes(stem: str, description: tuple[str, str], data_set: str) -> bool:
    suffix, pattern = description
    text = files.read_bytes(stem + suffix).decode(errors="replace") if files.exists(stem + suffix) else ""
    return bool(re.search(pattern.replace("<set>", data_set), text))
