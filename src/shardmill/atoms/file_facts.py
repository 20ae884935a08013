"""The keys and labels of each file in a shard. Files are judged one by one, so that none hides behind another."""

import numpy as np

from shardmill.atoms.labels import LABELS, FileFacts
from shardmill.atoms.reading import Parsed
from shardmill.ragged import Array, offsets_of


def facts_by_piece(parsed: Parsed, is_isolated: Array) -> tuple[list[FileFacts], list[int]]:
    """The distinct facts, and which of them each piece has."""
    pieces = np.searchsorted(offsets_of(parsed.piece_frames), parsed.ordinals, side="right") - 1

    def counted(marks: Array) -> list[int]:
        counts: list[int] = np.bincount(pieces[marks], minlength=len(parsed.piece_frames)).tolist()
        return counts

    has = {label: parsed.frames.has(label) for label in LABELS}
    labelled = {label: counted(marks) for label, marks in has.items()}
    lacking = {label: counted(~marks if label == "energy" else ~marks & ~is_isolated) for label, marks in has.items()}
    frames = counted(np.ones(len(pieces), bool))
    unlabelled = counted(~np.any([is_isolated, *has.values()], axis=0))
    undeclared = np.broadcast_to(parsed.undeclared, pieces.shape)
    with_undeclared, most_undeclared = counted(undeclared > 0), np.zeros(len(frames), np.int64)
    np.maximum.at(most_undeclared, pieces, undeclared)

    distinct: dict[str, tuple[int, FileFacts]] = {}
    indices = []
    for piece, seen in enumerate(parsed.piece_keys):
        facts: FileFacts = {
            "header_keys": list(seen.header),
            "column_keys": list(seen.columns),
            "labelled": {label: labelled[label][piece] for label in LABELS},
            "frames": frames[piece],
            "lacking": {label: lacking[label][piece] for label in LABELS},
            "unlabelled": unlabelled[piece],
            "with_undeclared": with_undeclared[piece],
            "undeclared": int(most_undeclared[piece]),
            "buried_keys": sorted(seen.buried),
        }
        indices.append(distinct.setdefault(repr(facts), (len(distinct), facts))[0])
    return [facts for _, facts in distinct.values()], indices
