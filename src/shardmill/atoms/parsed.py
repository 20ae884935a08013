"""A shard's frames as the parse stage stores them, and as later stages read them back."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, TypedDict

import numpy as np

from shardmill.frames.batch import FURTHER_PROPERTIES, LABELS, Frames
from shardmill.options.common import Engine
from shardmill.ragged import Array, offsets_of
from shardmill.readers.frames import xyz
from shardmill.readers.frames.base import Parsed
from shardmill.readers.frames.builder import NOT_BROKEN
from shardmill.steps.base import Measure
from shardmill.steps.frames.all_frames import common_measures
from shardmill.steps.frames.base import Check, Filter
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.shards import Shard

# In ångströms. No crystal has its atoms this far apart.
_EMPTY_SPACE = 7.0
# Where heads share a file, this array of a parsed shard marks the frames that one of them leaves to the others.
OTHER_HEADS = "other_heads"
# The frames that --on_error skip drops also share one listing of this name, whatever their reasons.
BROKEN = "broken"
ISOLATED = "isolated_atom"


class IsolatedAtom(TypedDict):
    row: int
    element: int
    energy: float
    has_energy: bool
    head: str


class LoneAtoms(TypedDict):
    """The frames of one config_type that are a single atom in empty space, and are not taken as isolated atoms."""

    config_type: str
    count: int
    # The first of them.
    row: int


class FileFacts(TypedDict):
    """Of the sound frames of one file in one shard. Files are judged one by one, so that none hides behind another."""

    frames: int
    header_keys: list[str]
    column_keys: list[str]
    # How many frames have each label under its chosen key, and how many lack it. An isolated atom needs only an energy.
    labelled: dict[str, int]
    lacking: dict[str, int]
    unlabelled: int
    # How many have columns that Properties does not declare, and the most such columns.
    with_undeclared: int
    undeclared: int
    buried_keys: list[str]


class ParseFacts(TypedDict):
    # The sound frames, and for each piece of the shard all of its frames, broken ones too.
    frames: int
    piece_frames: list[int]
    dropped: dict[str, int]
    # The line of the first frame that was skipped, or nothing.
    first_dropped: list[int]
    # How many frames have each label that is stored only where the input has it.
    further: dict[str, int]
    isolated: list[IsolatedAtom]
    lone: list[LoneAtoms]
    # Small files tend to be alike, so each piece of the shard has only an index into the distinct `file_facts`.
    file_facts: list[FileFacts]
    piece_facts: list[int]


class Refusal(TypedDict, total=False):
    """The first frame that a stage cannot go on with, if any. The stage does not know which file that is in."""

    row: int
    cause: str


# It has the columns of the shard's `Frames`, and the measures of each frame.
ParsedShard = Receipt[ParseFacts]


def store_frames(sink: Sink, parsed: Parsed) -> None:
    frames, lines = parsed.frames, parsed.frames.headers["line"]
    last_changes = np.full(len(frames), np.nan)
    if parsed.unconverged:
        last_changes[:] = [parsed.unconverged.get(line, np.nan) for line in lines.tolist()]
    columns = frames.columns() | {"lines": lines, "ordinals": parsed.ordinals, "unconverged": last_changes}
    if parsed.groups:
        columns["groups"] = np.array([parsed.groups.get(line, 0) for line in lines.tolist()], np.uint64)
    skipped = np.delete(np.arange(sum(parsed.piece_frames)), parsed.ordinals)
    reasons = np.array([reason for _, reason in parsed.dropped])
    columns |= {f"dropped_{reason}": skipped[reasons == reason] for reason in np.unique(reasons)}
    for name, column in columns.items():
        sink.array(name, column)


def store_measures(sink: Sink, frames: Frames, shard: Shard, checks: Sequence[Check], engine: Engine) -> None:
    # A shard too small for the parser's kernels does not load numba for this either.
    size = max(sum(piece.stop - piece.start for piece in shard.pieces), frames.positions.nbytes + frames.forces.nbytes)
    is_small = size < xyz.TUNED_FROM_BYTES
    for name, column in common_measures(frames, "reference" if is_small else engine).items():
        sink.array(name, column)
    for check in checks:
        store_own_measures(sink, frames, check)


def has_own_measures(step: Measure[Frames]) -> bool:
    return type(step).measure is not Filter.measure


def store_own_measures(sink: Sink, frames: Frames, step: Measure[Frames]) -> None:
    if has_own_measures(step):
        with step.explaining_errors(lambda: "Measuring the frames"):
            for name, column in step.columns_of(frames, len(frames)).items():
                sink.array(f"{step.name}/{name}", column)


def parse_facts(parsed: Parsed, isolated_types: Sequence[str]) -> ParseFacts:
    frames, isolated_names = parsed.frames, [name.encode() for name in ("IsolatedAtom", *isolated_types)]
    is_isolated = (frames.atoms == 1) & np.isin(frames.config_types, isolated_names)
    further = Counter({name: int(frames.has(name).sum()) for name in FURTHER_PROPERTIES})
    for label, values in frames.further.items():
        further[label.name] += int(values.present.sum())
    file_facts, piece_facts = _facts_by_piece(parsed, is_isolated)
    return {
        "frames": len(frames),
        "piece_frames": parsed.piece_frames,
        "dropped": Counter(reason for _, reason in parsed.dropped),
        "first_dropped": [row for row, reason in parsed.dropped if reason not in NOT_BROKEN][:1],
        "further": +further,
        "isolated": _isolated_atoms(frames, np.flatnonzero(is_isolated)),
        "lone": _lone_atoms(frames, np.flatnonzero((frames.atoms == 1) & ~is_isolated)),
        "file_facts": file_facts,
        "piece_facts": piece_facts,
    }


def _facts_by_piece(parsed: Parsed, is_isolated: Array) -> tuple[list[FileFacts], list[int]]:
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


def _isolated_atoms(frames: Frames, rows: Array) -> list[IsolatedAtom]:
    has_energy = frames.has("energy")
    return [
        {
            "row": row,
            "element": int(frames.numbers[frames.offsets[row]]),
            "energy": float(frames.energies[row]),
            "has_energy": bool(has_energy[row]),
            "head": frames.heads[row].decode(),
        }
        for row in rows.tolist()
    ]


def _lone_atoms(frames: Frames, single_atoms: Array) -> list[LoneAtoms]:
    headers = frames.headers[single_atoms]
    is_apart = (np.hypot.reduce(headers["cell"], axis=2) >= _EMPTY_SPACE) | ~headers["pbc"]
    is_named = np.array([b"isolated" in name.lower() for name in frames.config_types[single_atoms]], bool)
    rows = single_atoms[is_apart.all(axis=1) | is_named]
    names, firsts, counts = np.unique(frames.config_types[rows], return_index=True, return_counts=True)
    return [
        {"config_type": names[at].decode(), "count": int(counts[at]), "row": int(rows[firsts[at]])}
        for at in np.argsort(firsts)
    ]


def frames_of(parsed: ParsedShard) -> Frames:
    return Frames.load(parsed.__getitem__, parsed.blobs)


def own_rows(parsed: ParsedShard) -> Array:
    """The frames that are not left to other heads."""
    return np.flatnonzero(~parsed[OTHER_HEADS]) if OTHER_HEADS in parsed.blobs else np.arange(parsed.facts["frames"])


def rows_without_isolated_atoms(parsed: ParsedShard) -> Array:
    rows = own_rows(parsed)
    return np.delete(rows, np.searchsorted(rows, [atom["row"] for atom in parsed.facts["isolated"]]))


def skipped_by_reason(parsed: ParsedShard) -> dict[str, Array]:
    """The places in the shard of the frames that the parser dropped."""
    skipped = {reason: parsed[f"dropped_{reason}"] for reason in parsed.facts["dropped"]}
    if broken := [places for reason, places in skipped.items() if reason not in NOT_BROKEN]:
        skipped[BROKEN] = np.sort(np.concatenate(broken))
    return skipped


def isolated_atoms(training: Sequence[ParsedShard]) -> list[IsolatedAtom]:
    """Only those of the training files count as such, as in MACE."""
    return [atom for shard in training for atom in shard.facts["isolated"]]


def isolated_energies(training: Sequence[ParsedShard]) -> dict[int, float]:
    return {atom["element"]: atom["energy"] for atom in isolated_atoms(training)}


def groups_of(shards: Sequence[Receipt[Any]], sizes: Sequence[int]) -> Array | None:
    """The hash of each frame's group, and 0 for a frame in none. `shards` may end before `sizes` does."""
    if not any("groups" in shard.blobs for shard in shards):
        return None
    stored = [shard["groups"] if "groups" in shard.blobs else None for shard in shards]
    return np.concatenate([np.zeros(n, np.uint64) if own is None else own for own, n in zip_longest(stored, sizes)])
