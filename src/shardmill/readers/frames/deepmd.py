"""DeePMD's systems: a folder with `type.raw`, and the frames as .npy files in `set.*` or as text beside it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from ase.data import atomic_numbers

from shardmill.errors import InputError
from shardmill.ragged import Array
from shardmill.readers.frames.arrays import MAIN, ArrayReader, Group, Npy, Rows, same_rows
from shardmill.readers.frames.images import Stack, runs_of
from shardmill.readers.frames.whole_files import FileReader, Part, WrongOptionError
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.sources import Source, as_text

# By set, the file of each array. The set of the .raw files has no name.
Sets = dict[str, dict[str, Source]]

# The keys that differ from the names of their files. A periodic system's virial is given as a stress.
_KEYS = {"force": "forces", "virial": "stress"}
_STRUCTURE = ("coord", "box", "real_atom_types")
_PER_ATOM = "^(force|spin|aparam|atom_)"


class DeepmdReader(ArrayReader):
    """DeePMD's systems, as .npy or .raw files, with mixed types too."""

    library = "NumPy"
    companions = ("*.raw", "nopbc", "set.*/*.npy")
    owns_folder = True

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        return name == "type.raw"

    @classmethod
    def run_of(cls, name: str, head: Callable[[], bytes]) -> str | None:
        return ""

    def opened(self, plain: Source, encoding: str, cache: Cache) -> tuple[Self, Source]:
        """Messages name the folder."""
        file = replace(plain.file, member=posixpath.dirname(plain.name))
        return self, replace(as_text(plain, encoding, cache), file=file)

    def parts(self, shard_bytes: int, cache: Cache, source: Source) -> list[Part]:
        # Like DeePMD, it reads the sets where the text that they were made from is still there.
        has_sets = any(name.endswith(".npy") for name in self.beside)
        beside = {
            name: as_text(each, "utf-8", cache) if name.endswith(".raw") else each
            for name, each in self.beside.items()
            if name == "type_map.raw" or not (has_sets and name.endswith(".raw"))
        }
        return ArrayReader.parts(replace(self, beside=beside), shard_bytes, cache, source)

    def open(self) -> AbstractContextManager[Sets]:
        sets: Sets = defaultdict(dict)
        for path, source in sorted(self.beside.items()):
            if path not in (MAIN, "nopbc", "type_map.raw"):
                sets[posixpath.dirname(path)][posixpath.basename(path)[:-4]] = source
        if not sets:
            raise InputError("it has type.raw, but neither set.*/coord.npy nor coord.raw.")
        return nullcontext(sets)

    def groups(self, opened: Sets) -> Iterator[Group]:
        atoms = len(self._types())
        for name, arrays in opened.items():
            # Without readable positions, the energies tell how many frames are lost.
            counts = (_frame_count(arrays.get(stem), name, n) for stem, n in (("coord", 3 * atoms), ("energy", 1)))
            yield Group(name, next(filter(None, counts), 0 if "coord" in arrays and arrays["coord"].size else 1), atoms)

    def stacks(self, opened: Sets, rows: Rows) -> Iterator[Stack]:
        sources, types, is_periodic = opened[rows.group], self._types(), "nopbc" not in self.beside
        keys = _KEYS if is_periodic else _KEYS | {"virial": "virials"}
        stems = {keys.get(stem, stem): stem for stem in sources if stem not in _STRUCTURE}
        asked, unread = self.asked_for(stems, _PER_ATOM)
        widths = {"coord": 3 * len(types), "real_atom_types": len(types), "force": 3 * len(types), "energy": 1}
        widths |= {"box": 9, "virial": 9}
        if "coord" not in sources:
            raise ValueError(f"it has no coord.{'npy' if rows.group else 'raw'}")
        for stem in ("energy", "force"):
            if stem not in sources and (other := next((name for name in opened if stem in opened[name]), None)):
                raise ValueError(f"it has no {stem}.npy, and {other} has one. A system's sets need the same labels")
        if is_periodic and "box" not in sources:
            raise ValueError("it has no box, and there is no file called nopbc")
        wanted = [stem for stem in _STRUCTURE if stem in sources and (is_periodic or stem != "box")]
        arrays = _read(rows, {stem: sources[stem] for stem in [*wanted, *(stems[key] for key in asked)]}, widths)
        count = rows.stop - rows.start
        cells = arrays["box"].reshape(count, 3, 3) if is_periodic else None
        per_frame, per_atom = {}, {}
        for key in asked:
            values = arrays[stems[key]]
            if re.search(_PER_ATOM, key):
                values = values.reshape(count, len(types), -1)
                per_atom[key] = values[:, :, 0] if values.shape[2] == 1 else values
            elif key == "stress" and cells is not None:
                with np.errstate(all="ignore"):
                    per_frame[key] = values.reshape(count, 3, 3) / -np.abs(np.linalg.det(cells))[:, None, None] + 0.0
            else:
                per_frame[key] = values.reshape(count, *{1: (), 9: (3, 3)}.get(values.shape[1], (-1,)))
        positions = arrays["coord"].reshape(count, -1, 3)
        types = arrays.get("real_atom_types", np.broadcast_to(types, (count, len(types)))).astype(np.int64)
        # Mixed types pad a frame with atoms of type -1.
        for run in runs_of(types >= 0):
            real = slice(None) if types[run.start].min() >= 0 else types[run.start] >= 0
            yield Stack(
                numbers=self._elements(types[run, real]),
                positions=positions[run, real],
                per_frame={key: values[run] for key, values in per_frame.items()},
                per_atom={key: values[run, real] for key, values in per_atom.items()},
                cells=None if cells is None else cells[run],
                unread=unread,
            )

    def _types(self) -> Array:
        try:
            if len(types := np.array(self.text_of(MAIN).split(), float).astype(np.int64)):
                return types
        except ValueError:
            pass
        raise InputError("type.raw must have a whole number for each atom.")

    def _elements(self, types: Array) -> Array:
        """type_map.raw decides, if the types that occur have the symbols of elements there."""
        names = self.text_of("type_map.raw").split() if "type_map.raw" in self.beside else []
        numbers = np.array([atomic_numbers.get(name, -1) for name in names], np.int64)
        highest = types.max(initial=0)
        if highest < len(numbers) and (elements := numbers[types]).min(initial=0) >= 0:
            return elements
        if highest < len(self.type_map):
            return np.array(self.type_map)[types]
        if self.type_map:
            raise WrongOptionError(f"it has {highest + 1} types of atom, and --type_map names {len(self.type_map)}.")
        cause = f"type_map.raw has {' '.join(names[:20])}" if names else "it has no type_map.raw"
        raise WrongOptionError(
            f"{cause}, so its {highest + 1} types have no elements. Name them in order, as in --type_map O H."
        )


class StrayArraysReader(FileReader):
    """DeePMD's arrays without the type.raw of their system, which are an error and not a file to leave out."""

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        return name in ("coord.npy", "coord.raw")

    def images(self, path: Path) -> Iterator[Any]:
        raise InputError("DeePMD's arrays need the type.raw of their system. Restore it, or give the system's folder.")


def _frame_count(source: Source | None, set_name: str, width: int) -> int:
    """A last frame that is incomplete counts, so that reading it fails."""
    if not (source and source.size):
        return 0
    with source.stream() as stream:
        if not set_name:
            return sum(1 for line in stream if line.strip())
        return -(-Npy(f"{set_name}/{posixpath.basename(source.name)}", stream).size // width)


def _read(rows: Rows, sources: dict[str, Source], widths: dict[str, int]) -> dict[str, Array]:
    """A row of values per frame from each file. The first file has the coordinates."""
    arrays, lengths = {}, dict[str, int]()
    for stem, source in sources.items():
        name = posixpath.basename(source.name)
        with source.stream() as stream:
            if rows.group:
                stored = Npy(name, stream)
                width = widths.get(stem) or max(1, stored.size // next(iter(lengths.values())))
                lengths[name], rest = divmod(stored.size, width)
                if rest:
                    raise ValueError(f"{name} has {stored.size:,} values, and a frame takes {width:,}")
                same_rows(lengths)
                arrays[stem] = stored.rows(rows.start, rows.stop, width)
                continue
            lines = filter(bytes.strip, stream)
            before, wanted = sum(1 for _ in islice(lines, rows.start)), list(islice(lines, rows.stop - rows.start))
            lengths[name] = before + len(wanted) + sum(1 for _ in lines)
        same_rows(lengths)
        arrays[stem] = _numbers(name, wanted, rows.start, widths.get(stem) or len(wanted[0].split()))
    return arrays


def _numbers(name: str, lines: list[bytes], first: int, width: int) -> Array:
    try:
        return np.loadtxt(lines, ndmin=2, comments=None).reshape(len(lines), width)
    except ValueError:
        if len(lines) == 1:
            raise ValueError(f"frame {first + 1} of {name} is not a line of {width:,} numbers") from None
    return np.concatenate([_numbers(name, [line], number, width) for number, line in enumerate(lines, first)])
