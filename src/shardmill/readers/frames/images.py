"""What the readers of whole files give, and the way from that to a batch of frames.

An *image* is a frame as `ase.Atoms`, the `Fault` of a step that is of no use, or a `Stack` of many frames.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from shardmill.frames.batch import VECTOR_6, Frames
from shardmill.options.common import Engine
from shardmill.ragged import Array
from shardmill.readers.frames.builder import (
    SINGULAR_BELOW,
    VOIGT,
    Fault,
    FrameBuilder,
    RawFrame,
    check_count,
    independence,
    store_frame,
)
from shardmill.readers.frames.keys import ELEMENTS, WIDTHS, KeyFinder, Keys, SeenKeys

# The key of `Atoms.info` under which a reader passes on the last change of energy of an unconverged SCF loop.
UNCONVERGED = "shardmill unconverged"
_PER_ATOM_RESULTS = ("forces", "stresses", "charges", "magmoms", "energies", "born_effective_charges")
# The labels that are stored a whole stack at a time. A stack with any other goes frame by frame.
_STACKED_ROLES = {"energy", "forces", "stress", "virials"}


class Unread(NamedTuple):
    """The keys that a file has too, and that no option asks for."""

    per_frame: Sequence[str] = ()
    per_atom: Sequence[str] = ()


@dataclass(frozen=True)
class Stack:
    """Consecutive frames with the same keys and number of atoms. Every array but `numbers` has a row per frame."""

    # Of one frame, or a row per frame.
    numbers: Array
    positions: Array
    per_frame: Mapping[str, Array]
    per_atom: Mapping[str, Array]
    # None for frames that are not periodic.
    cells: Array | None = None
    # What is the same for all the frames.
    constants: Mapping[str, Any] = field(default_factory=dict)
    unread: Unread = Unread()  # noqa: RUF009
    # Frames of one group stay in one set, as with --split_by.
    group: str = ""

    def __post_init__(self) -> None:
        if self.positions.shape[1:] != (self.numbers.shape[-1], 3):
            raise ValueError(
                f"it has {self.numbers.shape[-1]:,} elements, and positions of shape {self.positions.shape}"
            )

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Any]:
        from ase import Atoms

        for row, positions in enumerate(self.positions):
            cell = None if self.cells is None else self.cells[row]
            info = {**self.constants, **{key: values[row] for key, values in self.per_frame.items()}}
            numbers = self.numbers[row] if self.numbers.ndim > 1 else self.numbers
            atoms = Atoms(numbers=numbers, positions=positions, cell=cell, pbc=cell is not None, info=info)
            atoms.arrays |= {key: values[row] for key, values in self.per_atom.items()}
            yield atoms


def one_by_one(images: Iterable[Any]) -> Iterator[Any]:
    return (frame for image in images for frame in (image if isinstance(image, Stack) else [image]))


def runs_of(rows: Array) -> list[slice]:
    """The stretches of equal rows."""
    changes = np.flatnonzero((rows[1:] != rows[:-1]).reshape(len(rows) - 1, rows[0].size).any(axis=1)) + 1
    return list(starmap(slice, pairwise([0, *changes.tolist(), len(rows)])))


def labels_of(atoms: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the frame, and those per atom."""
    # The calculator's results as they are: its getters would apply the constraints.
    results = getattr(atoms.calc, "results", {})
    per_frame = {str(key): value for key, value in atoms.info.items() if value is not None and key != UNCONVERGED}
    per_atom = dict(atoms.arrays)
    for key, value in results.items():
        if value is not None:
            (per_atom if key in _PER_ATOM_RESULTS else per_frame)[key] = value
    return per_frame, per_atom


class Stored(NamedTuple):
    """The sound frames among some images. The rest is by each frame's index in its piece of the file."""

    frames: Frames
    faults: dict[int, Fault]
    unconverged: dict[int, float]
    groups: dict[int, int]


class ImageStore:
    """Takes the images of one piece of a file, some at a time."""

    def __init__(self, keys: Keys, own_keys: Mapping[str, Sequence[str]], engine: Engine) -> None:
        self.seen, self.count = SeenKeys(), 0
        self._keys, self._engine, self._roles = keys, engine, (keys.per_frame(), keys.per_atom())
        chosen, defaults = keys.chosen(), Keys().chosen()
        self._chosen = set(chosen.values())
        # A key option that is left alone means the format's own key for that label.
        self._renames = {chosen[label]: own for label, own in own_keys.items() if chosen[label] == defaults[label]}

    def store(self, images: Sequence[Any]) -> Stored:
        sizes = [len(each) if isinstance(each, Stack) else 1 for each in images]
        atoms = [0 if isinstance(each, Fault) else np.shape(each.numbers)[-1] for each in images]
        first, slot, self.count = self.count, 0, self.count + sum(sizes)
        builder = FrameBuilder(np.repeat(np.array(atoms, np.int64), sizes), np.arange(first, self.count))
        faults, unconverged, groups = dict[int, Fault](), dict[int, float](), dict[int, int]()
        for image, size in zip(images, sizes, strict=True):
            is_stack = isinstance(image, Stack)
            if is_stack and image.group:
                groups |= dict.fromkeys(
                    range(first + slot, first + slot + size),
                    xxh3_64_intdigest(image.group.encode(errors="surrogatepass")),
                )
            if not (is_stack and self._engine == "auto" and self._store_stack(builder, slot, image)):
                for at, frame in enumerate(one_by_one([image]), slot):
                    if fault := self._store_frame(builder, at, frame):
                        faults[first + at] = fault
                    elif UNCONVERGED in frame.info:
                        unconverged[first + at] = frame.info[UNCONVERGED]
            if is_stack:
                self.seen.note(*image.unread)
            slot += size
        return Stored(builder.finish(~np.isin(builder.headers["line"], [*faults])), faults, unconverged, groups)

    def _store_frame(self, builder: FrameBuilder, slot: int, frame: Any) -> Fault | None:
        if isinstance(frame, Fault):
            return frame
        raw = RawFrame(frame.numbers, frame.positions, frame.cell.array, frame.pbc, self._values(frame))
        try:
            check_count(len(frame))
            store_frame(builder, slot, raw, self._keys)
        except Fault as fault:
            return fault
        return None

    def _store_stack(self, builder: FrameBuilder, slot: int, stack: Stack) -> bool:
        """The first frame gives the forms and weights of all. False leaves the stack to be stored frame by frame."""
        varying = self._by_role(self._renamed(stack.per_frame), self._renamed(stack.per_atom))
        arrays = [stack.positions, *varying.values(), *([] if stack.cells is None else [stack.cells])]
        if (
            not (len(stack) and stack.numbers.size and varying.keys() <= _STACKED_ROLES)
            or len(varying) < len(stack.per_frame) + len(stack.per_atom)
            or not all(array.dtype.kind == "f" and np.isfinite(array).all() for array in arrays)
            or not 0 <= stack.numbers.min() <= stack.numbers.max() < len(ELEMENTS)
            or (stack.cells is not None and _has_singular(stack.cells))
            or self._store_frame(builder, slot, next(iter(stack)))
            or any(values.present[slot] for values in builder.further.values())
        ):
            return False
        slots, count = slice(slot, slot + len(stack)), len(stack)
        atoms, headers = slice(builder.offsets[slots.start], builder.offsets[slots.stop]), builder.headers[slots]
        as_bytes, lines = headers.view(f"V{headers.itemsize}"), headers["line"].copy()
        as_bytes[1:], headers["line"] = as_bytes[0], lines
        for names in builder.names.values():
            names[slots] = names[slot]
        headers["cell"] = 0 if stack.cells is None else stack.cells
        builder.numbers[atoms].reshape(count, -1)[:] = stack.numbers
        builder.positions[atoms] = stack.positions.reshape(-1, 3)
        builder.forces[atoms] = varying.pop("forces").reshape(-1, 3) if "forces" in varying else 0
        for role, values in varying.items():
            label, rows = headers["properties"][role], values.reshape(count, -1)
            rows = rows[:, VOIGT] if label["form"][0] == VECTOR_6 and rows.shape[1] == 9 else rows
            label["values"][:, : rows.shape[1]] = rows
        return True

    def _values(self, atoms: Any) -> dict[str, Any]:
        per_frame, per_atom = map(self._renamed, labels_of(atoms))
        # A trajectory or a database has no place for an array of the user's own but among the frame's values.
        for role, key in self._roles[1].items():
            if key in per_frame and key not in per_atom:
                shape = np.shape(np.asarray(per_frame[key], object))
                # A kept list is the frame's own, even if it happens to be as long as the frame.
                if bool(shape) if role in WIDTHS else len(shape) == 2 and shape[0] == len(atoms):
                    per_atom[key] = per_frame.pop(key)
        like_forces = [key for key, value in per_frame.items() if getattr(value, "shape", ()) == (len(atoms), 3)]
        self.seen.note(per_frame, [*per_atom, *(key for key in like_forces if key not in self._renames)])
        return self._by_role(per_frame, per_atom)

    def _renamed(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        renamed = dict(labels)
        for default, candidates in self._renames.items():
            if default not in renamed and (own := next((key for key in candidates if key in renamed), None)):
                # Another option may have chosen it too.
                renamed[default] = renamed[own] if own in self._chosen else renamed.pop(own)
        return renamed

    def _by_role(self, *per_frame_and_per_atom: Mapping[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for roles, found in zip(self._roles, per_frame_and_per_atom, strict=True):
            names = list(found)
            finder = KeyFinder(names)
            values |= {role: found[names[at]] for role, key in roles.items() if (at := finder.find(key)) is not None}
        return values


def _has_singular(cells: Array) -> bool:
    return bool((independence(cells, np.ones((len(cells), 3), bool)) < SINGULAR_BELOW).any())
