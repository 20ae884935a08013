"""Finding the files and sets of an output, and noticing when a later run has replaced them."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from shardmill.errors import InputError
from shardmill.formats.tokens.base import Item, TokenSet
from shardmill.formats.tokens.parquet import ParquetItems
from shardmill.options.keywords import Location
from shardmill.outputs.locating import StoredSet, as_folder, find_output, interruption, pair_at, token_sets
from shardmill.storage import files
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.output import Output

Tensors = dict[str, torch.Tensor]
_STEMS = {"train": ["corpus", "train", "train.0"], "valid": ["valid", "val", "valid.0"], "val": ["val", "valid"]}


def published(output: Location) -> tuple[str, manifest.Manifest | None]:
    """The prefix of the output's files, and its manifest. A folder written by another tool has no manifest."""
    path = os.fspath(output)
    found = find_output(path) or Output.at(as_folder(path))
    if fault := interruption(found):
        raise InputError(fault)
    return found.prefix, found.manifest()


class Stamped:
    """A file's state when the dataset was made, so that a worker that opens it later notices a replacement."""

    def __init__(self, url: str) -> None:
        self.url = url
        try:
            self._stamp = files.stat(url)[1]
        except FileNotFoundError:
            raise InputError(f"{url} is missing.") from None

    def check(self) -> None:
        if Stamped(self.url)._stamp != self._stamp:
            raise InputError(f"{self.url} was replaced after the dataset was made. Make the dataset again.")


def stems_of(split: str) -> list[str]:
    """What the formats call a split."""
    return _STEMS.get(split, [split])


def find_set(source: Location, stems: Sequence[str]) -> "StampedSet":
    """The pair that `source` is the stem of, or the first of `stems` that the folder `source` holds."""
    stem = files.absolute(os.fspath(source))
    if files.exists(f"{stem}.idx"):
        return StampedSet("", pair_at("", stem))
    prefix, record = published(source)
    if record and "fields" in record["details"]:
        raise InputError(f"{prefix} holds text, and no tokens. Write it with --tokenizer.")
    sets = token_sets(record["files"] if record else _unlisted_names(prefix, stems), record)
    for stem in stems:
        if stem in sets:
            return StampedSet(prefix, sets[stem])
    others = sorted(each.names[0] for each in sets.values())
    if all(name.endswith(".idx") for name in others):
        wanted = " or ".join(f"{stem}.idx" for stem in stems)
        raise InputError(f"{prefix} has no {wanted}" + (f", only {', '.join(others)}." if others else "."))
    raise InputError(f"{prefix} has no data set {' or '.join(stems)}, only {', '.join(sorted(sets))}.")


def _unlisted_names(prefix: str, stems: Sequence[str]) -> set[str]:
    in_folders = {f"{stem}/{name}" for stem in stems for name in files.list_files(prefix + stem, recursive=False)}
    return in_folders | set(files.list_files(prefix, recursive=False))


class StampedSet:
    """A set that refuses to be read once a later run has replaced its files."""

    def __init__(self, prefix: str, found: StoredSet) -> None:
        self.url = prefix + found.names[0]
        self._stamps = files.in_threads(Stamped, [prefix + name for name in found.names])
        self.unchecked = found.open(prefix)
        # A map holds on to the file that it was made of. Any other file is opened anew for each read.
        self._reopened = [stamp for stamp in self._stamps if not stamp.url.endswith((".idx", ".bin"))]
        if isinstance(self.unchecked, ParquetItems):
            self.unchecked.before_reading = partial(_check_one, self._stamps)
            self._stamps = self._reopened = []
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


def as_tensors(columns: Item) -> Tensors:
    return {name: torch.from_numpy(values.astype(np.int64)) for name, values in columns.items()}
