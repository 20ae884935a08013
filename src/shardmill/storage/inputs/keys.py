"""The keys that a user gives for the fields of a record: names, dotted paths, or column numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

# A list of sentences is one document, with a sentence per line.
SENTENCE_SEPARATOR = "\n"


@dataclass(frozen=True)
class Keys:
    names: tuple[str, ...]
    # The option that gave them, for messages.
    flag: str
    # Whether a list of strings counts as text.
    joins_lists: bool = False


def column_index(name: str) -> int | None:
    """Users count columns from 1."""
    return int(name) - 1 if name.isdecimal() and len(name) < 10 and int(name) else None


def splits(key: str) -> Iterator[tuple[str, str]]:
    """Each way to read a key as an outer name and a key within it. A name may hold dots, so the longest is first."""
    return ((key[:at], key[at + 1 :]) for at in reversed(range(len(key))) if key[at] == ".")


def some_names(names: Iterable[str]) -> str:
    """For a message."""
    return ", ".join(name[:40] for name in islice(names, 30)).encode(errors="replace").decode()
