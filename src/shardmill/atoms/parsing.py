"""A shard's frames as the parse stage stores them, and as later stages read them back."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from shardmill.atoms.checks.measures import measure
from shardmill.atoms.facts import IsolatedAtom, LoneAtoms, ParsedShard, ParseFacts
from shardmill.atoms.file_facts import facts_by_piece
from shardmill.atoms.labels import LABELS
from shardmill.atoms.reading import Parsed, xyz
from shardmill.atoms.reading.faults import PREDICTED
from shardmill.frames.batch import FURTHER_PROPERTIES, Frames
from shardmill.options.common import Engine
from shardmill.ragged import Array, offsets_of
from shardmill.storage import files
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.shards import Shard

# In ångströms. No crystal has its atoms this far apart.
_EMPTY_SPACE = 7.0
# Where heads share a file, this array of a parsed shard marks the frames that one of them leaves to the others.
OTHER_HEADS = "other_heads"
# The frames that --on_error skip drops also share one listing of this name, whatever their reasons.
BROKEN = "broken"
ISOLATED = "isolated_atom"


def store_frames(sink: Sink, parsed: Parsed) -> None:
    frames = parsed.frames
    for name, column in frames.columns().items():
        sink.array(name, column)
    sink.array("atoms", frames.headers["atoms"])
    sink.array("lines", frames.headers["line"])
    sink.array("ordinals", parsed.ordinals)
    skipped = np.delete(np.arange(sum(parsed.piece_frames)), parsed.ordinals)
    reasons = np.array([reason for _, reason in parsed.dropped])
    for reason in np.unique(reasons):
        sink.array(f"dropped_{reason}", skipped[reasons == reason])
    if parsed.unconverged:
        changes = [parsed.unconverged.get(line, np.nan) for line in frames.headers["line"].tolist()]
        sink.array("unconverged", np.array(changes, float))


def store_measures(sink: Sink, frames: Frames, shard: Shard, engine: Engine) -> None:
    # A shard too small for the parser's kernels does not load numba for this either.
    is_small = sum(piece.stop - piece.start for piece in shard.pieces) < xyz.TUNED_FROM_BYTES
    for name, column in measure(frames, "reference" if is_small else engine).items():
        sink.array(name, column)


def parse_facts(parsed: Parsed, isolated_types: Sequence[str] = ()) -> ParseFacts:
    frames = parsed.frames
    is_single = frames.headers["atoms"] == 1
    is_isolated = is_single & np.isin(
        frames.config_types, [name.encode() for name in ("IsolatedAtom", *isolated_types)]
    )
    file_facts, piece_facts = facts_by_piece(parsed, is_isolated)
    return {
        "frames": len(frames),
        "piece_frames": parsed.piece_frames,
        "dropped": Counter(reason for _, reason in parsed.dropped),
        "first_dropped": [row for row, reason in parsed.dropped if reason != PREDICTED][:1],
        "header_keys": parsed.header_keys,
        "column_keys": parsed.column_keys,
        "labelled": {label: int(frames.has(label).sum()) for label in LABELS},
        "further": _further_counts(frames),
        "isolated": _isolated_atoms(frames, np.flatnonzero(is_isolated)),
        "lone": _lone_atoms(frames, np.flatnonzero(is_single & ~is_isolated)),
        "file_facts": file_facts,
        "piece_facts": piece_facts,
    }


def _further_counts(frames: Frames) -> dict[str, int]:
    counts = Counter({name: int(frames.has(name).sum()) for name in FURTHER_PROPERTIES})
    for label, values in frames.further.items():
        counts[label.name] += int(values.present.sum())
    return +counts


def _isolated_atoms(frames: Frames, rows: Array) -> list[IsolatedAtom]:
    return [
        {
            "row": row,
            "element": int(frames.numbers[frames.offsets[row]]),
            "energy": float(frames.energies[row]),
            "labels": [label for label in LABELS if frames.take(np.array([row])).has(label)[0]],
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


def compositions_of(parsed: ParsedShard) -> Array:
    """A shard with no sound frame has no column, and such an array cannot be read back."""
    return parsed["compositions"] if parsed.facts["frames"] else np.zeros((0, 0), np.uint8)


def input_places(parsed: Sequence[ParsedShard]) -> Array:
    """Each frame's place in the whole input, with the broken ones counted."""
    starts = offsets_of([sum(shard.facts["piece_frames"]) for shard in parsed])[:-1]
    places: Array = column_of(parsed, "ordinals") + np.repeat(starts, [shard.facts["frames"] for shard in parsed])
    return places


def skipped_by_reason(parsed: ParsedShard) -> dict[str, Array]:
    """The places in the shard of the frames that the parser dropped."""
    skipped = {reason: parsed[f"dropped_{reason}"] for reason in parsed.facts["dropped"]}
    if broken := [places for reason, places in skipped.items() if reason != PREDICTED]:
        skipped[BROKEN] = np.sort(np.concatenate(broken))
    return skipped


def column_of(shards: Sequence[Receipt], name: str) -> Array:
    return np.concatenate(files.in_threads(lambda shard: shard[name], shards))
