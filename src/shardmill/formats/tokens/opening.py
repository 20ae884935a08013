"""Finding the sets of tokens among an output's files."""

from collections.abc import Collection
from typing import NamedTuple

from shardmill.errors import InputError
from shardmill.formats.tokens import TOKEN_FORMATS
from shardmill.formats.tokens.base import TokenFormat, TokenSet
from shardmill.formats.tokens.binary import BinaryFormat
from shardmill.storage import files
from shardmill.storage.publishing.manifest import Manifest


class StoredSet(NamedTuple):
    format: TokenFormat
    # Its main file comes first.
    names: list[str]

    def open(self, prefix: str) -> TokenSet:
        return self.format.open([prefix + name for name in self.names])


def token_sets(names: Collection[str], manifest: Manifest | None = None) -> dict[str, StoredSet]:
    """By stem. Unless the manifest names another package's format, the files' names tell the format."""
    named = manifest["options"].get("format") if manifest else None
    is_added = bool(manifest and manifest["flow"] == "corpus" and named not in TOKEN_FORMATS.built_in)
    if is_added and named not in TOKEN_FORMATS.names:
        raise InputError(f"This output is in the format `{named}`. Install the package that adds it.")
    formats = [TOKEN_FORMATS.load(name)() for name in ([str(named)] if is_added else TOKEN_FORMATS.built_in)]
    return {stem: StoredSet(each, found) for each in formats for stem, found in each.sets_in(names).items()}


def pair_at(prefix: str, stem: str) -> StoredSet:
    """A .bin/.idx pair that may be another tool's, with the files that lie beside it."""
    index, *others = (stem + ending for ending in BinaryFormat().endings())
    return StoredSet(BinaryFormat(), [index, *(name for name in others if files.exists(prefix + name))])
