"""The input files of the atoms flow as shards: xyz by ranges, and the formats that ASE reads by whole files."""

import os
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from shardmill.atoms import reading
from shardmill.atoms.reading.other_formats import has_xyz_name
from shardmill.atoms.reading.several_files import NAME_SEPARATOR
from shardmill.atoms.units import has_free_units
from shardmill.errors import InputError
from shardmill.options.atoms import AtomsOptions
from shardmill.runtime.flow.plan import Workspace
from shardmill.storage.cache.results import Cache
from shardmill.storage.inputs.compression import plain_name
from shardmill.storage.inputs.patterns import InputFile
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.inputs.sources import Source, as_text, check_not_empty, open_binary

# ASE takes milliseconds for a file however small it is, so this many make a task of seconds.
FILES_PER_SHARD = 256


@dataclass(frozen=True)
class Input:
    role: str  # train, valid or test
    shard: Shard
    # Where the format is not xyz, the names of the shard's files, joined by `NAME_SEPARATOR`: ASE goes by them.
    ase_name: str = ""


def inputs_of(space: Workspace[AtomsOptions], role: str, patterns: list[str]) -> list[Input]:
    size, skip, inputs = space.options.shard_bytes, space.options.on_error == "skip", []
    opened = space.with_cache(partial(_open, space.options.encoding, skip), space.files(patterns))
    # When skipping, the empty output of a run that crashed is counted as a broken file.
    space.warnings += check_not_empty([source for is_xyz, source in opened if is_xyz or not skip])
    for is_xyz, group in groupby(opened, lambda pair: pair[0]):
        sources = [source for _, source in group if source.stop > source.start or (skip and not is_xyz)]
        if is_xyz:
            inputs += [Input(role, shard) for shard in cut(sources, size, reading.frame_end)]
        else:
            by_file = space.with_cache(partial(reading.ase_shards, size, skip_errors=skip), sources)
            inputs += [Input(role, shard, _names(shard)) for shard in _grouped(by_file, size)]
    return inputs


def _open(fallback_encoding: str, skip: bool, cache: Cache, file: InputFile) -> tuple[bool, Source]:
    """Whether the file is xyz, and its content."""
    try:
        plain = open_binary(file, cache)
    except InputError:
        if not skip or has_xyz_name(file.name):
            raise
        # A damaged archive. It goes to the parser as an empty file, and is counted there.
        return False, Source(file, file.url, size=0, start=0, stop=0)
    return (True, as_text(plain, fallback_encoding, cache)) if reading.is_xyz(plain) else (False, plain)


def _grouped(by_file: list[list[Shard]], shard_size: int) -> list[Shard]:
    """Small files share a shard, if the unit options apply to both or to neither."""
    shards: list[Shard] = []
    room, was_free = -1, False
    for of_file in by_file:
        first = of_file[0].pieces[0]
        size, is_free = first.stop - first.start, has_free_units(first.source.name)
        if first.copied_from:
            shards += of_file
            room = -1
        elif size <= room and is_free == was_free and len(shards[-1].pieces) < FILES_PER_SHARD:
            shards[-1].pieces.append(first)
            room -= size
        else:
            shards += of_file
            room, was_free = shard_size - size, is_free
    return shards


def _names(shard: Shard) -> str:
    return NAME_SEPARATOR.join(plain_name(os.path.basename(piece.source.name)) for piece in shard.pieces)
