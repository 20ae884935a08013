"""A shard of several small files that ASE reads one by one. A frame's "line" is its index over all of them."""

from collections.abc import Iterator, Sequence

from shardmill.atoms.reading.keys import Keys, SeenKeys
from shardmill.atoms.reading.other_formats import parse_with_ase
from shardmill.atoms.reading.table import Parsed
from shardmill.frames.batch import Frames
from shardmill.ragged import offsets_of
from shardmill.storage.inputs.shards import Shard

# Joins the names of a shard's files, in none of which it can occur.
NAME_SEPARATOR = "/"


def named_files(shard: Shard, names: str) -> Iterator[tuple[Shard, str]]:
    return zip(shard.by_piece(), names.split(NAME_SEPARATOR), strict=True)


def parse_files(shard: Shard, names: str, keys: Keys, skip_errors: bool, type_map: Sequence[int] = ()) -> Parsed:
    files = [parse_with_ase(file, name, keys, skip_errors, type_map) for file, name in named_files(shard, names)]
    if len(files) == 1:
        return files[0]
    counts = [file.piece_frames[0] for file in files]
    placed = list(zip(offsets_of(counts).tolist(), files, strict=False))
    for first, file in placed:
        file.frames.headers["line"] += first
    piece_keys = [file.piece_keys[0] for file in files]
    seen = SeenKeys.merged(piece_keys)
    return Parsed(
        frames=Frames.concatenate([file.frames for file in files]),
        dropped=[(first + index, reason) for first, file in placed for index, reason in file.dropped],
        header_keys=list(seen.header),
        column_keys=list(seen.columns),
        piece_frames=counts,
        piece_keys=piece_keys,
        unconverged={first + index: change for first, file in placed for index, change in file.unconverged.items()},
    )
