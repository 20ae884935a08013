"""The MPtrj data set: one JSON object of materials, each an object of frames with pymatgen's structures.

The file is one line of 12 GB. It is cut where a material begins, and parsed one material at a time.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import orjson
from ase.data import atomic_numbers

from shardmill.frames.units import STRESSES
from shardmill.readers.frames.builder import Fault, excerpt
from shardmill.readers.frames.images import Stack
from shardmill.readers.frames.whole_files import FileReader, Part
from shardmill.storage import files
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.shards import Piece, cut
from shardmill.storage.inputs.sources import Source

# A material's opening brace, the name of its first frame, and a key that a frame may begin with.
_MATERIAL = re.compile(rb'\{\s*"[^"]*"\s*:\s*\{\s*"(?:structure|uncorrected_total_energy|force|bandgap|mp_id)"\s*:')
_FRAME = b'"structure"'
_PER_ATOM = ("force", "magmom")
_FIRST_WINDOW = 1 << 18


@dataclass(frozen=True)
class MptrjReader(FileReader):
    """The MPtrj data set, with its uncorrected energies. The frames of a material stay in one set."""

    has_fixed_units = True
    library = "the JSON parser"
    own_keys = MappingProxyType({"energy": ("uncorrected_total_energy",), "forces": ("force",), "stress": ("stress",)})

    is_last_piece: bool = True

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        return head()[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and bool(_MATERIAL.search(head()[:4096]))

    def parts(self, shard_bytes: int, cache: Cache, source: Source) -> list[Part]:
        pieces = [piece for shard in cut([source], shard_bytes, _next_material) for piece in shard.pieces]
        parts = [Part(replace(self, is_last_piece=p.stop == source.stop), p, p.stop - p.start) for p in pieces]
        return parts or super().parts(shard_bytes, cache, source)

    def frames_before(self, piece: Piece) -> int:
        count, rest = 0, b""
        for block in files.read_blocks(piece.source.url, 0, piece.start):
            count, rest = count + (rest + block).count(_FRAME), block[1 - len(_FRAME) :]
        return count

    def images(self, path: Path) -> Iterator[Any]:
        content = path.read_bytes()
        # Whatever precedes the first material that is found is read too, so that damage there hides nothing.
        starts = sorted({max(0, content.find(b'"')), *_material_starts(content)}) if content else []
        for start, stop in pairwise([*starts, len(content)]):
            text = content[start:stop].rstrip()
            ends_file = self.is_last_piece and stop == len(content)
            try:
                materials = _parsed(b"{" + (text if ends_file else text.removesuffix(b",") + b"}"))
            except ValueError as error:
                name = excerpt(text[1:].partition(b'"')[0].decode(errors="replace"))
                if ends_file and not text.endswith(b"}}}"):
                    fault = Fault("cut_short", f"the file ends within or after the material {name}")
                else:
                    fault = Fault("unreadable", f"the material {name} is not valid JSON ({getattr(error, 'msg', '')})")
                yield from [fault] * max(1, text.count(_FRAME))
                continue
            for material, frames in materials.items():
                for _, alike in groupby(frames.items(), lambda item: _traits(item[1])):
                    yield from self._stacks(material, dict(alike))

    def _stacks(self, material: str, frames: dict[str, Any]) -> Iterator[Stack | Fault]:
        """Of frames with the same `_traits`."""
        try:
            yield self._stack(material, frames)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            if len(frames) == 1:
                cause = f"has no {error.args[0]}" if isinstance(error, KeyError) else f"is malformed ({error})"
                yield Fault("bad_label", f"{excerpt(*frames)} of {excerpt(material)} {cause}")
            else:
                yield from (image for item in frames.items() for image in self._stacks(material, dict([item])))

    def _stack(self, material: str, by_name: dict[str, Any]) -> Stack:
        frames = [{**frame, "frame_id": name} for name, frame in by_name.items()]
        structures = [frame["structure"] for frame in frames]
        cells = np.array([each["lattice"]["matrix"] for each in structures], float).reshape(-1, 3, 3)
        numbers = np.array([[_element(site["species"]) for site in each["sites"]] for each in structures], np.int64)
        axes = "xyz" if "xyz" in structures[0]["sites"][0] else "abc"
        positions = np.array([[site[axes] for site in each["sites"]] for each in structures], float)
        names = (key for key, value in frames[0].items() if key != "structure" and value is not None)
        asked, unread = self.asked_for(names, per_atom="|".join(_PER_ATOM))
        labels = {key: np.array([frame[key] for frame in frames]) for key in asked}
        labels = {key: values.astype(object if values.dtype.kind == "U" else float) for key, values in labels.items()}
        if "stress" in labels:
            labels["stress"] = labels["stress"].reshape(len(frames), 3, 3) * -STRESSES["kbar"] + 0.0
        per_atom = {key: labels.pop(key) for key in _PER_ATOM if key in labels}
        positions = positions if axes == "xyz" else positions @ cells
        return Stack(numbers, positions, labels, per_atom, cells, unread=unread, group=material)


def _traits(frame: Any) -> object:
    try:
        return len(frame["structure"]["sites"]), [key for key, value in frame.items() if value is not None]
    except (TypeError, LookupError):
        return None


def _element(species: list[dict[str, Any]]) -> int:
    if len(species) != 1 or species[0].get("occu", 1) != 1:
        raise ValueError("a site is partly occupied")
    if (symbol := species[0]["element"]) not in atomic_numbers:
        raise ValueError(f"{excerpt(str(symbol))} is no element")
    return int(atomic_numbers[symbol])


def _parsed(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except ValueError:
        # Python writes NaN, which only its own parser reads.
        return json.loads(text)


def _material_starts(content: bytes) -> Iterator[int]:
    """Where the name of each begins. One whose name is not all in `content` is passed over."""
    for found in _MATERIAL.finditer(content):
        if (start := content.rfind(b'"', 0, max(0, content.rfind(b'"', 0, found.start())))) >= 0:
            yield start


def _next_material(source: Source, offset: int) -> int:
    window = _FIRST_WINDOW
    while True:
        stop = min(source.stop, offset + window)
        # The file's opening brace stays with its first material.
        starts = (offset + start for start in _material_starts(source.read(offset, stop)))
        if found := next((start for start in starts if start > max(64, offset)), None):
            return found
        if stop == source.stop:
            return stop
        window *= 4
