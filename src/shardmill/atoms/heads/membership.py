"""Which frames of a head's files are its own, by the head that each frame names."""

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from shardmill.atoms.facts import ParsedShard
from shardmill.atoms.parsing import OTHER_HEADS
from shardmill.errors import InputError
from shardmill.ragged import Array
from shardmill.storage.cache import Receipt

# MACE's name for the head of a frame that names none.
UNNAMED = "Default"


@dataclass(frozen=True)
class Membership:
    head: str
    # All heads that read these very files.
    readers: list[str]
    # Under `heads:`, a frame that names no head belongs to each head that reads it.
    takes_unnamed: bool


class UnknownHeadError(InputError):
    """The fault is in the frame, not in the head that happened to read it first."""


class Stranger(TypedDict):
    row: int
    head: str


class MembershipFacts(TypedDict):
    others: int
    # The first frame that belongs to no head.
    stranger: Stranger | None


def of_other_heads(heads: Array, rule: Membership) -> tuple[Array, MembershipFacts]:
    names = np.where(heads == b"", UNNAMED.encode(), heads)
    is_own = (names == rule.head.encode()) | ((names == UNNAMED.encode()) & rule.takes_unnamed)
    strangers = np.flatnonzero(~is_own & ~np.isin(names, [name.encode() for name in rule.readers]))
    first: list[Stranger] = [{"row": row, "head": heads[row].decode()} for row in strangers[:1].tolist()]
    return ~is_own, {"others": int((~is_own).sum()), "stranger": first[0] if first else None}


def stranger_message(stranger: Stranger, rule: Membership) -> str:
    known, named = ", ".join(f"`{name}`" for name in rule.readers), stranger["head"]
    if rule.takes_unnamed:
        return (
            f"unknown head `{named}`. The heads that read this file are: {known}. Correct the frame, list the file "
            f"under a head named {named} too, or pass --head_key '' to ignore the frames' own heads, as MACE does."
        )
    cause = f"unknown head `{named}`" if named else "the frame names no head"
    if any(named in name.split(",") for name in rule.readers):
        return f"{cause}. --head_names has: {known}. Separate the names with spaces, not commas."
    return f"{cause}. --head_names has: {known}. Correct the frame, or add {named or UNNAMED} to --head_names."


def as_seen_by(rule: Membership, parsed: ParsedShard, marked: Receipt[MembershipFacts]) -> ParsedShard:
    """The shard with the other heads' frames marked, and without their isolated atoms."""
    facts = parsed.facts.copy()
    if rule.head != rule.readers[0] and (marked.facts["others"] or not rule.takes_unnamed):
        # A broken frame's head is not known, so the first head counts it.
        facts["dropped"], facts["first_dropped"] = {}, []
    is_other = marked[OTHER_HEADS]
    facts["isolated"] = [{**atom, "head": rule.head} for atom in facts["isolated"] if not is_other[atom["row"]]]
    return replace(parsed, facts=facts, blobs=parsed.blobs | (marked.blobs if marked.facts["others"] else {}))
