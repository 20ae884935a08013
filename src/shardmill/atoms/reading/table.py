"""The frames of one shard while they are being filled in, in any order."""

from dataclasses import dataclass, field, replace

import numpy as np

from shardmill.atoms.reading.keys import SeenKeys
from shardmill.frames.batch import HEADER, Frames, Label, Values
from shardmill.ragged import Array, offsets_of, positions_of

DEFAULT_CONFIG_TYPE = b"Default"


@dataclass(frozen=True)
class Parsed:
    frames: Frames
    dropped: list[tuple[int, str]]  # the first line of each skipped frame, and the reason
    header_keys: list[str]
    column_keys: list[str]
    piece_frames: list[int]  # how many frames each piece of the shard has, skipped ones too
    piece_keys: list[SeenKeys] = field(default_factory=list)
    # How many words each frame's first atom line has beyond its declared columns.
    undeclared: Array | int = 0
    # By line, the last change of energy of each frame whose SCF loop did not converge.
    unconverged: dict[int, float] = field(default_factory=dict)

    @property
    def ordinals(self) -> Array:
        """Each frame's place in the shard, from 0, with the skipped ones counted."""
        skipped_before = np.searchsorted([line for line, _ in self.dropped], self.frames.headers["line"])
        ordinals: Array = np.arange(len(self.frames)) + skipped_before
        return ordinals


class Table:
    def __init__(self, atoms: Array, lines: Array) -> None:
        self.offsets = offsets_of(atoms)
        self.headers = np.zeros(len(atoms), HEADER)
        self.headers["atoms"], self.headers["line"] = atoms, lines
        self.names: dict[str, Array] = {role: np.zeros(len(atoms), "S1") for role in ("config_type", "head")}
        self.widths = np.zeros(len(atoms), np.int64)  # how many columns each frame of xyz declares
        self.numbers = np.zeros(self.offsets[-1], np.uint8)
        self.positions = np.zeros((self.offsets[-1], 3))
        self.forces = np.zeros((self.offsets[-1], 3))
        self.charges = np.zeros(self.offsets[-1])
        self.further: dict[Label, Values] = {}

    def put_further(self, label: Label, slots: Array, values: Array, weights: Array) -> None:
        if label not in self.further:
            self.further[label] = Values.blank(label, len(self.headers), len(self.numbers))
        target = self.further[label]
        if label.kind == "text" and values.itemsize > target.values.itemsize:
            target = self.further[label] = target._replace(values=target.values.astype(values.dtype))
        rows = positions_of(self.offsets[slots], self.headers["atoms"][slots]) if label.per_atom else slots
        target.present[slots], target.weights[slots], target.values[rows] = True, weights, values

    def clear_further(self, slot: int) -> None:
        for label, (present, weights, values) in self.further.items():
            if present[slot]:
                present[slot], weights[slot] = False, 0
                values[self.atoms_of(slot) if label.per_atom else slot] = np.zeros((), values.dtype)

    def atoms_of(self, slot: int) -> slice:
        return slice(self.offsets[slot], self.offsets[slot + 1])

    def names_of_width(self, role: str, width: int) -> Array:
        """A role's names, with room for this many bytes in each."""
        if width > self.names[role].itemsize:
            self.names[role] = self.names[role].astype(f"S{width}")
        return self.names[role]

    def finish(self, kept: Array, dropped: list[tuple[int, str]], seen: SeenKeys, piece_frames: list[int]) -> Parsed:
        """The frames that `kept` marks."""
        types = np.where(self.names["config_type"] == b"", DEFAULT_CONFIG_TYPE, self.names["config_type"])
        frames = Frames(
            headers=self.headers,
            config_types=types,
            heads=self.names["head"],
            numbers=self.numbers,
            positions=self.positions,
            forces=self.forces,
            charges=self.charges,
            further={label: self.further[label] for label in sorted(self.further) if self.further[label].present.any()},
        )
        if not kept.all():
            frames = frames.take(np.flatnonzero(kept))
        frames = replace(frames, config_types=_narrowed(frames.config_types), heads=_narrowed(frames.heads))
        for label, values in frames.further.items():
            if label.kind == "text":
                frames.further[label] = values._replace(values=_narrowed(values.values))
        return Parsed(
            frames=frames,
            dropped=dropped,
            header_keys=list(seen.header),
            column_keys=list(seen.columns),
            piece_frames=piece_frames,
        )


def _narrowed(names: Array) -> Array:
    return names.astype(f"S{np.strings.str_len(names).max(initial=1)}")
