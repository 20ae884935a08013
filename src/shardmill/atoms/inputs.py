"""The input files as shards with their readers, and the way from a frame back to its file."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from shardmill.atoms.parsed import ParsedShard
from shardmill.errors import InputError
from shardmill.frames.units import AS_GIVEN, Units
from shardmill.options.atoms import AtomsOptions
from shardmill.ragged import offsets_of
from shardmill.readers.frames.base import FrameReader, reader_of
from shardmill.readers.frames.keys import Keys
from shardmill.readers.frames.runs import Chosen, files_to_read
from shardmill.readers.frames.whole_files import FileReader, Part
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.finding import held_out_beside_training, listed
from shardmill.storage.inputs.shards import LineMap, Shard, Span, cut, where
from shardmill.storage.inputs.sources import MAX_LINE_BYTES, Source, check_not_empty, open_binary
from shardmill.storage.inputs.unpacking import suffix_of
from shardmill.storage.workspace import Workspace

# ASE takes milliseconds for a file however small it is, so this many make a task of seconds.
FILES_PER_SHARD = 256
_LONGEST_JSON = 64 << 30
# The role of the files of --select_against, which are in no set.
AGAINST = "against"


@dataclass(frozen=True)
class Input:
    role: str  # train, valid, test or `AGAINST`
    shard: Shard
    # One for the whole shard, or one for each of its files.
    readers: list[FrameReader]


def plan_inputs(
    space: Workspace[AtomsOptions], patterns_by_role: dict[str, list[str]], keys: Keys, type_map: tuple[int, ...]
) -> list[Input]:
    options, inputs, readers = space.options, [], dict[str, FrameReader]()
    for role, patterns in patterns_by_role.items():
        _refuse_two_splits(space, role, patterns)
        chosen, warnings = files_to_read(space.files(patterns, unpacks=True))
        space.warnings += warnings
        opened = space.with_cache(partial(_open, options, keys, type_map), chosen)
        space.warnings += check_not_empty([source for reader, source in opened if not _counts_if_empty(reader)])
        opened = [
            (reader, source) for reader, source in opened if source.stop > source.start or _counts_if_empty(reader)
        ]
        readers |= {source.name: reader for reader, source in opened}
        for reader, group in groupby(opened, lambda each: None if isinstance(each[0], FileReader) else each[0]):
            if reader:
                shards = cut([source for _, source in group], options.shard_bytes, reader.frame_end)
                inputs += [Input(role, shard, [reader]) for shard in shards]
            else:
                inputs += _whole_files(space, role, list(group))
    space.warnings += _reader_warnings(options, readers)
    return inputs


def _refuse_two_splits(space: Workspace[AtomsOptions], role: str, patterns: list[str]) -> None:
    """Leaving the held-out files out would be wrong here, where they have options of their own."""
    urls = [file.url for pattern in patterns for file in space.inputs.get(pattern, [])]
    if role != AGAINST and not space.options.read_held_out and (held_out := held_out_beside_training(urls)):
        raise InputError(
            f"--{role}_file holds both training files and held-out files, such as {listed(held_out, most=1)}. Give "
            "each to --train_file, --valid_file or --test_file, or pass --read_held_out to read them as one set."
        )


def _open(
    options: AtomsOptions, keys: Keys, type_map: tuple[int, ...], cache: Cache, chosen: Chosen
) -> tuple[FrameReader, Source]:
    file = chosen.file

    def reader_for(source: Source) -> FrameReader:
        return reader_of(source)(keys, options.on_error == "skip", options.engine, Units.of(options), type_map)

    try:
        # MPtrj is one line.
        plain = open_binary(file, cache, _LONGEST_JSON if suffix_of(file.name) == "json" else MAX_LINE_BYTES)
    except InputError:
        # A damaged archive. It goes to its reader as an empty file, and is counted there.
        if not _counts_if_empty(reader_for(plain := Source(file, file.url, size=0, start=0, stop=0))):
            raise
    reader, source = reader_for(plain).opened(plain, options.encoding, cache)
    if isinstance(reader, FileReader):
        reader = replace(reader, beside={name: open_binary(each, cache) for name, each in chosen.beside.items()})
    return reader, source


def _counts_if_empty(reader: FrameReader) -> bool:
    """When skipping, the empty output of a run that crashed is counted as a broken file."""
    return isinstance(reader, FileReader) and reader.skip_errors


def _whole_files(space: Workspace[AtomsOptions], role: str, opened: list[tuple[Any, Source]]) -> list[Input]:
    """Small files share a shard. The pieces of a file that was divided share none."""
    inputs: list[Input] = []
    shard_bytes, room = space.options.shard_bytes, -math.inf
    for parts in space.with_cache(partial(_parts, shard_bytes), opened):
        size = math.inf if parts[1:] else parts[0].size
        if size <= room and len(inputs[-1].readers) < FILES_PER_SHARD:
            inputs[-1].shard.pieces.append(parts[0].piece)
            inputs[-1].readers.append(parts[0].reader)
            room -= size
        else:
            inputs += [Input(role, Shard([part.piece], unit="frame"), [part.reader]) for part in parts]
            room = shard_bytes - size
    return inputs


def _parts(shard_bytes: int, cache: Cache, file: tuple[FileReader, Source]) -> list[Part]:
    return file[0].parts(shard_bytes, cache, file[1])


def _reader_warnings(options: AtomsOptions, readers: dict[str, FrameReader]) -> Iterator[str]:
    """`readers` is by file. Raises where the unit options would change nothing."""
    fixed = [name for name, reader in readers.items() if reader.has_fixed_units]
    if fixed and Units.of(options) != AS_GIVEN:
        names = fixed[0] + (f" and {len(fixed) - 1:,} more" if len(fixed) > 1 else "")
        cause = f"The unit and sign options do not apply to {names}, whose format fixes its units."
        if len(fixed) == len(readers):
            raise InputError(f"{cause} Leave the options out.")
        yield cause
    if options.energy_unit != "eV" and (options.E0s.lstrip().startswith("{") or options.E0s.endswith(".json")):
        yield f"--E0s is read as eV, not {options.energy_unit}: --energy_unit converts only the frames."
    if "unconverged" in options.drop and not fixed:
        yield (
            "--drop unconverged has no effect on these files. Convergence is checked only in the output of "
            "DFT programs."
        )


class Locator:
    """Names the file, line and frame for a message. Frames count from 1 in each file, broken and dropped ones too."""

    def __init__(self, inputs: list[Input], parsed: list[ParsedShard], lines: LineMap) -> None:
        self._shards, self._parsed, self._lines = [each.shard for each in inputs], parsed, lines
        self._firsts = offsets_of([shard.facts["frames"] for shard in parsed])
        self._frames = LineMap(
            {
                piece: ("", count)
                for shard, receipt in zip(self._shards, parsed, strict=True)
                for piece, count in zip(shard.pieces, receipt.facts["piece_frames"], strict=True)
            }
        )
        self.spans: list[list[Span]] = [self._frames.spans(Shard(shard.pieces, unit="frame")) for shard in self._shards]
        self.all_spans = [span for of_shard in self.spans for span in of_shard]

    def file_sizes(self) -> list[int]:
        """How many frames each file has, in the order of the input."""
        sizes: list[int] = []
        for span in self.all_spans:
            sizes.append(span.rows + (sizes.pop() if span.first > 1 and sizes else 0))
        return sizes

    def place_of(self, frame: int) -> str:
        """`frame` counts the sound frames of all shards."""
        number = int(np.searchsorted(self._firsts, frame, side="right")) - 1
        return self.in_shard(number, frame - int(self._firsts[number]))

    def file_of(self, frame: int) -> str:
        spans = self.spans[int(np.searchsorted(self._firsts, frame, side="right")) - 1]
        return spans[0].file if len(spans) == 1 else re.sub(r"(, line \d+)?, frame \d+$", "", self.place_of(frame))

    def where(self, shard: Shard, line: int) -> str:
        """As `LineMap.where`, which cannot count the frames of the files that are read whole."""
        return (self._frames if shard.unit == "frame" else self._lines).where(shard, line)

    def in_shard(self, number: int, row: int) -> str:
        line, ordinal = (int(self._parsed[number].blobs[name].array(row, row + 1)[0]) for name in ("lines", "ordinals"))
        shard, by_frame = self._shards[number], where(self.spans[number], ordinal)
        return (
            by_frame if shard.unit == "frame" else f"{self._lines.where(shard, line)}, {by_frame.rpartition(', ')[2]}"
        )
