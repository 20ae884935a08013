"""Finding a set of tokens in an output, and reading it as tensors."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from shardmill.errors import InputError
from shardmill.formats.frame_sets import format_of
from shardmill.formats.token_parquet import ParquetItems
from shardmill.formats.token_sets import Columns, TokenSet, files_of_set, open_set
from shardmill.loaders.outputs import Location, Stamped, published
from shardmill.outputs.locating import data_sets
from shardmill.storage import files

Tensors = dict[str, torch.Tensor]

_STEMS = {"train": ["corpus", "train", "train.0"], "valid": ["valid", "val", "valid.0"], "val": ["val", "valid"]}


def stems_of(split: str) -> list[str]:
    """What the formats call a split."""
    return _STEMS.get(split, [split])


def find_set(source: Location, stems: Sequence[str]) -> list[str]:
    """The files of the pair that `source` is the stem of, or of the first of `stems` that the folder `source` holds."""
    stem = files.absolute(os.fspath(source))
    if files.exists(f"{stem}.idx"):
        return files_of_set([f"{stem}.idx"], files.exists)
    prefix, record = published(source)
    names = set(record["files"]) if record else _unlisted_names(prefix, stems)
    sets = data_sets(name for name in names if not format_of(name))
    for stem in stems:
        if stem in sets:
            return [prefix + name for name in files_of_set(sets[stem], names.__contains__)]
    others = ", ".join(sorted(each[0] for each in sets.values()))
    if not any(each[0].endswith((".parquet", ".jsonl")) for each in sets.values()):
        wanted = " or ".join(f"{stem}.idx" for stem in stems)
        raise InputError(f"{prefix} has no {wanted}" + (f", only {others}." if others else "."))
    raise InputError(f"{prefix} has no data set {' or '.join(stems)}, only {', '.join(sets)}.")


def _unlisted_names(prefix: str, stems: Sequence[str]) -> set[str]:
    in_folders = {f"{stem}/{name}" for stem in stems for name in files.list_files(prefix + stem, recursive=False)}
    return in_folders | set(files.list_files(prefix, recursive=False))


class StampedSet:
    """A set that refuses to be read once a later run has replaced its files."""

    def __init__(self, urls: Sequence[str]) -> None:
        self._stamps = files.in_threads(Stamped, urls)
        self.unchecked = open_set(urls)
        # A map holds on to the file that it was made of. Any other file is opened anew for each read.
        self._reopened = [stamp for stamp in self._stamps if stamp.url.endswith((".jsonl", ".doclens"))]
        if isinstance(self.unchecked, ParquetItems):
            self._stamps, self.unchecked.before_reading = [], partial(_check_one, self._stamps)
        self._is_checked = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_is_checked": False}

    def checked(self) -> TokenSet:
        for stamp in self._reopened if self._is_checked else self._stamps:
            stamp.check()
        self._is_checked = True
        return self.unchecked


def _check_one(stamps: Sequence[Stamped], number: int) -> None:
    stamps[number].check()


def as_tensors(columns: Columns) -> Tensors:
    return {name: torch.from_numpy(values.astype(np.int64)) for name, values in columns.items()}
