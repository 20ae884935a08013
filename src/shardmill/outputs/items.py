"""What `inspect` says of an item beyond its ids: the documents in it, and the tokens that are learned."""

from collections.abc import Sequence
from itertools import groupby, pairwise, zip_longest
from typing import TypedDict

from shardmill.formats.tokens.base import IGNORED


class Document(TypedDict):
    """The part of one document that lies in a packed item. `source` is empty if the record of it is gone."""

    start: int
    tokens: int
    source: str


def documents_in(position_ids: Sequence[int], sources: Sequence[str]) -> list[Document]:
    edges = [*(at for at, position in enumerate(position_ids) if position == 0), len(position_ids)]
    return [
        {"start": start, "tokens": stop - start, "source": source or ""}
        for (start, stop), source in zip_longest(pairwise(edges), sources[: len(edges) - 1])
    ]


def learned_runs(labels: Sequence[int]) -> list[list[int]]:
    return [list(run) for is_learned, run in groupby(labels, lambda label: label != IGNORED) if is_learned]
