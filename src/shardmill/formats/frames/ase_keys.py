"""Frames under the keys that they have in ASE's formats, extxyz and aselmdb, and the way back."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.errors import InputError
from shardmill.frames.batch import (
    ABSENT,
    FROM_VOIGT,
    INTEGER,
    LABEL_FIELDS,
    PER_ATOM,
    PROPERTIES,
    SCALAR,
    Frames,
    shaped,
)
from shardmill.ragged import Array

# MACE's defaults. Any other label is stored under its own name.
MACE_KEYS = {
    name: f"REF_{name}" for name in ("energy", "forces", "stress", "virials", "charges", "magmom", "magforces")
}
# ASE would take a label of one of these names for part of the structure, or MACE for another label.
_TAKEN = re.compile(
    f"symbols|Z|move_mask|virial|__arrays__|__info__|__copies__|config_.+_weight|REF_dipole|{'|'.join(MACE_KEYS.values())}"
)
_ATOMS_PER_CHUNK = 1 << 15


@dataclass(frozen=True)
class SameKeys:
    """Frames that have the same keys, with values of the same shapes and types."""

    # Their places in the chunk that they came from.
    rows: Array
    frames: Frames
    # One row per frame, and one row per atom. Text is UTF-8 in an "S" array.
    info: dict[str, Array]
    arrays: dict[str, Array]


@dataclass(frozen=True)
class Structure:
    """One frame, in the terms of `ase.Atoms`."""

    numbers: Array
    positions: Array
    cell: Array
    pbc: Array
    info: dict[str, Any]
    arrays: dict[str, Array]


def refuse_taken_names(kept_labels: Collection[str]) -> None:
    if name := next(filter(_TAKEN.fullmatch, kept_labels), None):
        raise InputError(
            f"--keep_keys: {name} has a meaning of its own in extxyz and aselmdb. "
            f"Store the label under another name, as NAME={name}."
        )


def small_chunks(frames: Frames) -> Iterator[Frames]:
    """A few frames at a time, since they take far more memory as text or Python objects than as arrays."""
    cuts = np.flatnonzero(np.diff(frames.offsets[:-1] // _ATOMS_PER_CHUNK)) + 1
    return (frames.take(rows) for rows in np.split(np.arange(len(frames)), cuts) if len(rows))


def grouped_by_keys(frames: Frames, keys: Mapping[str, str]) -> Iterator[SameKeys]:
    labels, weights = frames.headers["properties"], frames.headers["weights"]
    traits = [frames.has("head"), frames.headers["weight"] != 1, frames.headers["cell"].any(axis=(1, 2))]
    traits += [labels[name]["form"] for name in LABEL_FIELDS]
    traits += [weights[name]["form"] * _is_weighted(weights[name]) for name in LABEL_FIELDS]
    for label, (present, weighted, values) in frames.further.items():
        traits += [present, present & (weighted != 1)]
        if label.per_atom and label.kind == "integer":
            traits.append(np.logical_and.reduceat(_fits_a_column(values), frames.offsets[:-1]))
    table = np.ascontiguousarray(np.column_stack(traits), np.uint8)
    _, kinds = np.unique(table.view(f"V{len(traits)}").ravel(), return_inverse=True)
    for kind in range(kinds.max() + 1):
        rows = np.flatnonzero(kinds == kind)
        members = frames if len(rows) == len(frames) else frames.take(rows)
        yield SameKeys(rows, members, *_under_keys(members, keys))


def structures(frames: Frames, keys: Mapping[str, str]) -> Iterator[Structure]:
    for chunk in small_chunks(frames):
        by_row: dict[int, Structure] = {}
        for group in grouped_by_keys(chunk, keys):
            members, edges = group.frames, group.frames.offsets.tolist()
            cells, pbcs = members.headers["cell"], members.headers["pbc"]
            for at, row in enumerate(group.rows.tolist()):
                atoms = slice(edges[at], edges[at + 1])
                by_row[row] = Structure(
                    numbers=members.numbers[atoms].astype(np.int64),
                    positions=members.positions[atoms],
                    cell=cells[at],
                    pbc=pbcs[at],
                    info={key: _plain(values[at]) for key, values in group.info.items()},
                    arrays={key: values[atoms] for key, values in group.arrays.items()},
                )
        yield from (by_row[row] for row in range(len(chunk)))


def as_stored(structure: Structure, keys: Mapping[str, str]) -> dict[str, Any]:
    """The frame as `ShardFile` gives it."""
    names, values = {key: name for name, key in keys.items()}, structure.info | structure.arrays
    config_type, weight = values.pop("config_type", "Default"), values.pop("config_weight", 1.0)
    weight_keys = {f"config_{names.get(key, key)}_weight" for key in values}
    found = {"head": ""} | {names.get(key, key): value for key, value in values.items() if key not in weight_keys}
    weights = {name: values.get(f"config_{name}_weight", 1.0) for name in found}
    return {
        "atomic_numbers": structure.numbers,
        "positions": structure.positions,
        "cell": structure.cell,
        "pbc": structure.pbc,
        "weight": np.float64(weight),
        "config_type": config_type,
        "properties": dict.fromkeys(PROPERTIES) | found,
        "property_weights": dict.fromkeys(PROPERTIES, 0.0) | weights,
    }


def _under_keys(frames: Frames, keys: Mapping[str, str]) -> tuple[dict[str, Array], dict[str, Array]]:
    """A weight of 1 is left out, and so is that of an absent label, since a trainer assumes both."""
    labels, weights = frames.headers["properties"], frames.headers["weights"]
    info, arrays = {}, {}
    for name in LABEL_FIELDS:
        form, key = int(labels[name]["form"][0]), keys.get(name, name)
        if form == ABSENT:
            continue
        if form & ~INTEGER == PER_ATOM:
            arrays[key] = getattr(frames, name).astype(np.int32 if form & INTEGER else np.float64, copy=False)
        else:
            info[key] = _as_matrices(shaped(labels[name])) if name in ("stress", "virials") else shaped(labels[name])
        if _is_weighted(weights[name][:1])[0]:
            info[f"config_{name}_weight"] = shaped(weights[name])
    for label, (present, weighted, values) in frames.further.items():
        if present[0]:
            too_large = label.per_atom and label.kind == "integer" and not _fits_a_column(values).all()
            key = keys.get(label.name, label.name)
            (arrays if label.per_atom else info)[key] = values.astype(np.float64) if too_large else values
            if weighted[0] != 1:
                info[f"config_{label.name}_weight"] = weighted
    info["config_type"] = frames.config_types
    if frames.headers["weight"][0] != 1:
        info["config_weight"] = frames.headers["weight"]
    if frames.heads[0]:
        info["head"] = frames.heads
    return info, arrays


def _fits_a_column(integers: Array) -> Array:
    """For each atom. ASE reads a column of integers as 32 bits, so larger ones are written as floats."""
    fits: Array = (integers == integers.astype(np.int32)).reshape(len(integers), -1).all(axis=1)
    return fits


def _is_weighted(slots: Array) -> Array:
    is_weighted: Array = (slots["values"][:, 0] != 1) | (slots["form"] % INTEGER != SCALAR)
    return is_weighted


def _as_matrices(tensors: Array) -> Array:
    """3×3 is the one shape that every trainer takes."""
    return (tensors[:, FROM_VOIGT] if tensors.shape[1:] == (6,) else tensors).reshape(-1, 3, 3)


def _plain(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value if value.ndim else value.item()
