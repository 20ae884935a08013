"""DeePMD's folders of NumPy arrays. Each is a *system*: frames with the same atoms, labels and periodicity."""

import io
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from ase.data import atomic_numbers, chemical_symbols
from numpy.lib import format as npy
from xxhash import xxh3_64_hexdigest

from shardmill.formats.frames import boxed
from shardmill.formats.frames.ase_keys import Structure, as_stored
from shardmill.formats.frames.base import FormatOfSystems, System, TrainerData
from shardmill.frames.batch import Frames
from shardmill.ragged import Array
from shardmill.storage import files

_ARRAYS = "set.000"
_LONGEST_FORMULA = 60


class DeepmdSystem(FormatOfSystems):
    """DeePMD's systems, a folder per composition within the folder of each set.

    A reader is given the system's coord.npy.
    """

    file_name = "{set}/{stem}/" + f"{_ARRAYS}/coord.npy"
    file_kind = "DeePMD system"
    divides_tests = True
    # The trainer takes every folder that has a type.raw, and every set in it.
    loaded_names = r"(/[^/]+)*/(type\.raw|set\.[^/]*/[^/]+\.npy)"
    keys = {"forces": "force", "virials": "virial"}  # noqa: RUF012

    @classmethod
    def systems_of(cls, frames: Frames) -> Array:
        """A formula has every count, as in C1O1, since some file systems would not tell CO from Co."""
        elements, counts = frames.compositions
        traits = [frames.headers["pbc"].any(axis=1), *(marks for marks, _ in _labels(frames).values())]
        table = np.column_stack([counts, sum(~marks << bit for bit, marks in enumerate(traits))])
        distinct, system_of = np.unique(table.view(f"V{8 * table.shape[1]}").ravel(), return_inverse=True)
        names = []
        for *own, kind in distinct.view(table.dtype).reshape(len(distinct), -1).tolist():
            formula = "".join(f"{chemical_symbols[z]}{count}" for z, count in zip(elements, own, strict=True) if count)
            if len(formula) > _LONGEST_FORMULA:
                formula = f"{formula[: _LONGEST_FORMULA - 17]}-{xxh3_64_hexdigest(formula.encode())}"
            names.append(f"{formula} {kind:x}")
        return np.array(names, "S")[system_of]

    @classmethod
    def parts(cls, frames: Frames, systems: list[System], elements: list[int]) -> Iterator[tuple[str, bytes]]:
        labels, boxes = _labels(frames), boxed.boxes(frames)
        type_map = "".join(f"{chemical_symbols[number]}\n" for number in elements).encode()
        for system in systems:
            rows, first = system.rows, system.rows.start
            numbers = frames.numbers[frames.offsets[first] : frames.offsets[rows.stop]].reshape(-1, len(system.numbers))
            # Each frame's atoms go into the order of the system's first frame.
            atoms = np.argsort(numbers, axis=1, kind="stable")[:, system.numbers.argsort(kind="stable").argsort()]
            atoms += frames.offsets[rows, None]
            arrays = {"coord": frames.positions[atoms], "box": boxes[rows]} | {
                name: values[atoms if name == "force" else rows] for name, (has, values) in labels.items() if has[first]
            }
            if system.starts_here:
                types = np.searchsorted(elements, system.numbers).tolist()
                yield f"{system.folder}/type.raw", "".join(f"{each}\n" for each in types).encode()
                yield f"{system.folder}/type_map.raw", type_map
                if not frames.headers["pbc"][first].any():
                    yield f"{system.folder}/nopbc", b""
            for name, values in arrays.items():
                header = io.BytesIO()
                if system.starts_here:
                    shape = (system.frames,) if name == "energy" else (system.frames, values[0].size)
                    npy.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
                yield f"{system.folder}/{_ARRAYS}/{name}.npy", header.getvalue() + values.astype("<f8").tobytes()

    @classmethod
    def left_out(cls, frames: Frames) -> set[str]:
        return boxed.left_out(frames, held=[])

    @classmethod
    def trainer_settings(cls, data: TrainerData) -> dict[str, Any]:
        sets = {"training_data": data.train, "validation_data": data.valid}
        training = {key: {"systems": path} for key, path in sets.items() if path}
        return {"DeePMD": {"model": {"type_map": [chemical_symbols[z] for z in data.elements]}, "training": training}}

    @classmethod
    def path_of(cls, set_name: str) -> str:
        return set_name

    @classmethod
    def pattern_of(cls, split: str) -> str:
        names = r"type\.raw|type_map\.raw|nopbc|set\.000/(?:coord|box|energy|force|virial)\.npy"
        return f"{'test/[^/]+' if split == 'test' else split}/[^/]+/(?:{names})"

    @classmethod
    def owns(cls, name: str) -> bool:
        return name.endswith(f"/{_ARRAYS}/coord.npy")

    def __len__(self) -> int:
        return self._arrays["coord"][1][0]

    @property
    def _folder(self) -> str:
        return self.url.removesuffix(f"/{_ARRAYS}/coord.npy")

    @cached_property
    def _arrays(self) -> dict[str, tuple[int, tuple[int, ...]]]:
        """Where the values of each start, and their shape."""
        found = {}
        with self._naming_damage():
            for name in dict.fromkeys(["coord.npy", "box.npy", *files.list_files(f"{self._folder}/{_ARRAYS}")]):
                size = files.stat(url := f"{self._folder}/{_ARRAYS}/{name}")[0]
                npy.read_magic(header := io.BytesIO(files.read_range(url, 0, min(size, 1024))))
                shape = npy.read_array_header_1_0(header)[0]
                if size != header.tell() + 8 * np.prod(shape):
                    raise ValueError(f"{name} is cut short")
                found[name.removesuffix(".npy")] = header.tell(), shape
        return found

    @cached_property
    def _atoms(self) -> tuple[Array, bool]:
        """Their numbers, and whether they are periodic."""
        types, names = (
            files.read_bytes(f"{self._folder}/{name}.raw").decode().split() for name in ("type", "type_map")
        )
        numbers = np.array([atomic_numbers[names[int(each)]] for each in types])
        return numbers, not files.exists(f"{self._folder}/nopbc")

    def frame(self, index: int) -> dict[str, Any]:
        values, (numbers, is_periodic) = {}, self._atoms
        for name, (start, shape) in self._arrays.items():
            size, url = 8 * int(np.prod(shape[1:])), f"{self._folder}/{_ARRAYS}/{name}.npy"
            row = np.frombuffer(files.read_range(url, start + index * size, start + (index + 1) * size), "<f8")
            values[name] = row.item() if name == "energy" else row.reshape(-1, 3).copy()
        positions, cell = values.pop("coord").reshape(len(numbers), 3), values.pop("box") * is_periodic
        return as_stored(Structure(numbers, positions, cell, np.full(3, is_periodic), values, {}), self.keys)


def _labels(frames: Frames) -> dict[str, tuple[Array, Array]]:
    """By the name of each label's file: which frames have it, and its values."""
    return {
        "energy": (boxed.is_fitted(frames, "energy"), frames.energies),
        "force": (boxed.is_fitted(frames, "forces"), frames.forces),
        "virial": boxed.virials(frames),
    }
