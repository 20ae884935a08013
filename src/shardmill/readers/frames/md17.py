"""The MD17, revised MD17 and MD22 data sets: .npz with one molecule, in kcal/mol and ångströms."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from shardmill.errors import InputError
from shardmill.frames.units import ENERGIES
from shardmill.ragged import Array
from shardmill.readers.frames.arrays import MAIN, ArrayReader, Group, Npy, Rows, by_shape, same_rows
from shardmill.readers.frames.images import Stack


class _Layout(NamedTuple):
    numbers: str
    positions: str


_LAYOUTS = (_Layout("z", "R"), _Layout("nuclear_charges", "coords"))
_IN_ENERGY_UNITS = ("E", "F", "energies", "forces", "old_energies", "old_forces")
_ENERGY_UNITS = {name.lower(): factor for name, factor in ENERGIES.items()}


class Md17Reader(ArrayReader):
    """The .npz files of MD17, rMD17, MD22 and sGDML."""

    library = "NumPy"
    own_keys = MappingProxyType({"energy": ("E", "energies"), "forces": ("F", "forces")})

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        return name.lower().endswith(".npz") or (head().startswith(b"PK\3\4") and b".npy" in head()[:128])

    @contextmanager
    def open(self) -> Iterator[dict[str, Npy]]:
        with self.beside[MAIN].stream() as stream, zipfile.ZipFile(stream) as archive:
            yield {name.removesuffix(".npy"): Npy(name, archive.open(name)) for name in archive.namelist()}

    def groups(self, opened: dict[str, Npy]) -> Iterator[Group]:
        yield Group("", *opened[_layout_of(opened).positions].shape[:2])

    def stacks(self, opened: dict[str, Npy], rows: Rows) -> Iterator[Stack]:
        layout, unit = _layout_of(opened), _text(opened, "e_unit") or "kcal/mol"
        if unit.lower() not in _ENERGY_UNITS or not (_text(opened, "r_unit") or "Ang").lower().startswith(("ang", "å")):
            raise ValueError(f"its e_unit must be one of {', '.join(ENERGIES)}, and its r_unit Ang")
        if self.keys.energy == "old_energies" and "old_forces" in opened:
            # Those of the original MD17, which go with these energies.
            opened = opened | {"forces": opened["old_forces"]}
        labels = (name for name, array in opened.items() if array.shape and name not in layout)
        asked, unread = self.asked_for(labels, per_atom="^F$|forces")
        same_rows({name: opened[name].shape[0] for name in (layout.positions, *asked)})
        arrays = {}
        for name in (layout.positions, *asked):
            array = opened[name]
            values = array.rows(rows.start, rows.stop, array.size // array.shape[0])
            # The energies of MD17 are a column.
            values = values.reshape(-1, *(array.shape[1:] if array.shape[1:] != (1,) else ()))
            arrays[name] = values * _ENERGY_UNITS[unit.lower()] if name in _IN_ENERGY_UNITS else values
        positions, numbers = arrays.pop(layout.positions), _whole(opened[layout.numbers]).astype(np.int64)
        # sGDML has the vectors of a cell as columns.
        cells = (
            np.tile(_whole(opened["lattice"]).reshape(3, 3).T, (len(positions), 1, 1)) if "lattice" in opened else None
        )
        yield Stack(numbers, positions, *by_shape(arrays, len(numbers)), cells, unread=unread)


def _layout_of(arrays: dict[str, Npy]) -> _Layout:
    for layout in _LAYOUTS:
        if arrays.keys() >= set(layout) and len(arrays[layout.positions].shape) == 3:
            return layout
    raise InputError(
        f"its arrays are {', '.join(arrays) or 'none'}. A .npz file needs those of MD17 (z, R, E and F) or of rMD17 "
        "(nuclear_charges, coords, energies and forces), with a row per frame."
    )


def _whole(array: Npy) -> Array:
    values: Array = array.rows(0, 1, array.size)[0]
    return values


def _text(arrays: dict[str, Npy], name: str) -> str:
    return str(_whole(arrays[name]).astype(str)[0]) if name in arrays else ""
