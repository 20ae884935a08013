"""The input files of the atoms flow as shards: xyz by ranges, and the formats that ASE reads by whole files."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby

from shardmill.atoms import reading
from shardmill.atoms.reading.lammps import declared_units
from shardmill.atoms.reading.other_formats import ase_name_of, has_xyz_name, head_of, starts_like_xyz
from shardmill.atoms.reading.several_files import NAME_SEPARATOR
from shardmill.errors import InputError
from shardmill.frames.units import AS_GIVEN, Units, has_free_units
from shardmill.options.atoms import AtomsOptions
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.finding import InputFile, held_out_beside_training, listed
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.inputs.sources import Source, as_text, check_not_empty, open_binary
from shardmill.storage.workspace import Workspace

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
    _refuse_two_splits(space, role, patterns)
    opened = space.with_cache(partial(_open, space.options, skip), space.files(patterns))
    names = {source.name: ase_name for ase_name, source in opened}
    # When skipping, the empty output of a run that crashed is counted as a broken file.
    space.warnings += check_not_empty([source for ase_name, source in opened if not ase_name or not skip])
    for is_xyz, group in groupby(opened, lambda pair: not pair[0]):
        sources = [source for _, source in group if source.stop > source.start or (skip and not is_xyz)]
        if is_xyz:
            inputs += [Input(role, shard) for shard in cut(sources, size, reading.frame_end)]
        else:
            by_file = space.with_cache(partial(reading.ase_shards, size, skip_errors=skip), sources)
            inputs += [Input(role, shard, _names(shard, names)) for shard in _grouped(by_file, size, names)]
    return inputs


def _refuse_two_splits(space: Workspace[AtomsOptions], role: str, patterns: list[str]) -> None:
    """Leaving the held-out files out would be wrong here, where they have options of their own."""
    urls = [file.url for pattern in patterns for file in space.inputs.get(pattern, [])]
    if not space.options.read_held_out and (held_out := held_out_beside_training(urls)):
        raise InputError(
            f"--{role}_file holds both training files and held-out files, such as {listed(held_out, most=1)}. Give "
            "each to --train_file, --valid_file or --test_file, or pass --read_held_out to read them as one set."
        )


def _open(options: AtomsOptions, skip: bool, cache: Cache, file: InputFile) -> tuple[str, Source]:
    """The name under which ASE is to read the file, which is empty for xyz, and its content."""
    try:
        plain = open_binary(file, cache)
    except InputError:
        if not skip or has_xyz_name(file.name):
            raise
        # A damaged archive. It goes to the parser as an empty file, and is counted there.
        return ase_name_of(file.name, b""), Source(file, file.url, size=0, start=0, stop=0)
    if has_xyz_name(file.name) or starts_like_xyz(head := head_of(plain)):
        return "", as_text(plain, options.encoding, cache)
    if (units := declared_units(head)) not in ("", "metal") and Units.of(options) == AS_GIVEN:
        remedy = "Pass --energy_unit kcal/mol" if units == "real" else "Name them with --energy_unit and --length_unit"
        raise InputError(f"{file.name}, line 2: the dump is in LAMMPS's `{units}` units, not eV and Å. {remedy}.")
    return ase_name_of(file.name, head), plain


def _grouped(by_file: list[list[Shard]], shard_size: int, names: dict[str, str]) -> list[Shard]:
    """Small files share a shard, if the unit options apply to both or to neither."""
    shards: list[Shard] = []
    room, was_free = -1, False
    for of_file in by_file:
        first = of_file[0].pieces[0]
        size, is_free = first.stop - first.start, has_free_units(names[first.source.name])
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


def _names(shard: Shard, names: dict[str, str]) -> str:
    return NAME_SEPARATOR.join(names[piece.source.name] for piece in shard.pieces)
