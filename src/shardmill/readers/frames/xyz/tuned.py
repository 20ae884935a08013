"""The tuned path: kernels and array operations over a batch of frames, with no Python object for one.

It reports no fault. Any doubt clears a frame's `sure` mark, and the twin then overwrites that frame whole.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from shardmill.frames.batch import ABSENT, INTEGER, MATRIX, PER_ATOM, SCALAR, SHAPES, VECTOR_6, VECTOR_9, Label
from shardmill.ragged import Array, Texts, offsets_of, positions_of
from shardmill.readers.frames.builder import (
    FORTRAN_KEYS,
    LABEL_FORMS,
    MAX_NAME_BYTES,
    REAL_KEYS,
    SINGULAR_BELOW,
    VOIGT,
    WEIGHT_FORMS,
    Fault,
    FrameBuilder,
    header_value,
    independence,
)
from shardmill.readers.frames.keys import FURTHER_SHAPES, WEIGHT_KEYS, Keys, column_role, header_role, weight_key
from shardmill.readers.frames.xyz.header import PLAIN_PROPERTIES, ColumnLayout, header_roles, layout_of, read_pbc
from shardmill.readers.frames.xyz.header_kernels import copy_texts, find_values, group_texts, new_key_memory
from shardmill.readers.frames.xyz.number_kernels import column_actions, further_places, read_atom_lines, read_values

_BATCH = 4096
_MAX_DISTINCT = 128
_TRANSPOSED = [0, 3, 6, 1, 4, 7, 2, 5, 8]


def read_frames(texts: Texts, builder: FrameBuilder, keys: Keys, sure: Array, pieces: Array) -> Array:
    """Fill the slots that `sure` marks, clearing the mark of any in doubt. Returns which show a new key.

    A marked frame is valid UTF-8 and has exactly its count of atom lines. `pieces` numbers each slot's piece of
    the shard, and a key is new once in each piece.
    """
    has_new_keys, memory = np.zeros(len(sure), bool), new_key_memory()
    begins_piece = np.diff(pieces, prepend=-1) != 0
    for first in range(0, len(sure), _BATCH):
        slots = slice(first, min(first + _BATCH, len(sure)))
        batch = _Batch(texts, builder, keys, slots, sure[slots], has_new_keys[slots])
        batch.find_values(memory, begins_piece[slots])
        batch.read_cells()
        batch.read_names()
        batch.read_atom_lines(pieces[slots])
        batch.read_labels()
        batch.read_further()
    return has_new_keys


class _Batch:
    def __init__(
        self, texts: Texts, builder: FrameBuilder, keys: Keys, slots: slice, sure: Array, has_new_keys: Array
    ) -> None:
        self.texts, self.builder, self.keys, self.slots = texts, builder, keys, slots
        self.sure, self.has_new_keys = sure, has_new_keys
        self.data = np.frombuffer(texts.data, np.uint8)
        self.headers = builder.headers[slots]
        self.rows = self.headers["line"].copy()
        self.roles = header_roles(keys)
        self.spans: dict[str, Array] = {}  # of the roles that some frame has; empty in a frame without
        self.further_layouts: list[tuple[ColumnLayout, Array]] = []  # with the frames that have each
        self.further_values = np.zeros((0, 0))

    def find_values(self, memory: Array, begins_piece: Array) -> None:
        names = [key.encode(errors="surrogatepass") for key in self.roles.values()]
        wanted, ends = np.frombuffer(b"".join(names), np.uint8), offsets_of([len(name) for name in names])
        starts, parts = self.texts.starts[self.rows + 1], []
        for first, stop in pairwise(sorted({0, *np.flatnonzero(begins_piece).tolist(), len(starts)})):
            if begins_piece[first]:
                memory[:] = 0
            parts.append(np.zeros((len(names), stop - first, 2), np.int64))
            marks = self.sure[first:stop], self.has_new_keys[first:stop]
            find_values(self.data, starts[first:stop], wanted, ends, memory, *marks, parts[-1])
        spans = np.concatenate(parts, axis=1)
        self.spans = {role: found for role, found in zip(self.roles, spans, strict=True) if found.any()}

    def read_cells(self) -> None:
        forms, _, values = self._numbers("Lattice", (VECTOR_9,))
        cells, pbc = values.reshape(-1, 3, 3), np.repeat(forms[:, None] != ABSENT, 3, axis=1)
        for text, frames in self._groups("pbc"):
            try:
                pbc[frames] = read_pbc(text) if text else pbc[frames]
            except Fault:
                self.sure[frames] = False
        periodic = np.flatnonzero(pbc.any(axis=1))
        self.sure[periodic] &= independence(cells[periodic], pbc[periodic]) > 2 * SINGULAR_BELOW
        self.headers["cell"], self.headers["pbc"] = cells, pbc

    def read_names(self) -> None:
        for role in self.builder.names.keys() & self.spans.keys():
            width = int(np.clip(np.diff(self.spans[role]).max(), 1, MAX_NAME_BYTES))
            names = np.zeros((len(self.rows), width), np.uint8)
            copy_texts(self.data, self.spans[role], self.sure, names)
            self.builder.names_of_width(role, width)[self.slots] = names.view(f"S{width}")[:, 0]

    def read_atom_lines(self, pieces: Array) -> None:
        steps, first_steps = np.zeros(0, np.int64), np.zeros(len(self.rows), np.int64)
        for text, frames in self._groups("Properties"):
            self.has_new_keys[frames[np.diff(pieces[frames], prepend=-1) != 0]] = True
            try:
                layout = layout_of(text or PLAIN_PROPERTIES, self.keys)
            except Fault:
                layout = None
            if layout is None or (more := column_actions(layout)) is None:
                self.sure[frames] = False
                continue
            first_steps[frames], steps = len(steps), np.append(steps, more)
            self.builder.widths[self.slots][frames] = layout.width
            for role in layout.columns.keys() & {"forces", "charges"}:
                self.headers["properties"][role]["form"][frames] = PER_ATOM + INTEGER * layout.columns[role].integer
            if further_places(layout):
                self.further_layouts.append((layout, frames))
        builder, offsets = self.builder, self.builder.offsets[self.slots.start : self.slots.stop + 1]
        widths = [sum(each.columns[role].width for role in further_places(each)) for each, _ in self.further_layouts]
        self.further_values = np.zeros((offsets[-1] - offsets[0], max(widths, default=0)))
        columns = builder.numbers, builder.positions, builder.forces, builder.charges, self.further_values
        read_atom_lines(self.data, self.texts.starts, self.rows, offsets, steps, first_steps, self.sure, *columns)

    def read_labels(self) -> None:
        forms, _, values = self._numbers("config_weight", (SCALAR,))
        self.headers["weight"] = np.where(forms == ABSENT, 1.0, values[:, 0])
        labels, weights = self.headers["properties"], self.headers["weights"]
        for name in LABEL_FORMS.keys() & self.spans.keys():
            self._fill(labels[name], name, LABEL_FORMS[name], np.ones(len(labels), bool))
        for name, key in WEIGHT_KEYS.items():
            present = np.ones(len(labels), bool) if name == "head" else labels[name]["form"] != ABSENT
            weights[name]["form"], weights[name]["values"][:, 0] = SCALAR, present
            if key in self.spans:
                self._fill(weights[name], key, WEIGHT_FORMS[name], present)

    def read_further(self) -> None:
        for name, key in self.keys.further().items():
            if not self.further_layouts and header_role(name) not in self.spans:
                continue
            forms, _, values = self._numbers(weight_key(name), (SCALAR,))
            weights = np.where(forms == ABSENT, 1.0, values[:, 0])
            in_column = self._put_columns(name, weights)
            if (spans := self.spans.get(header_role(name))) is not None:
                self._put_header_values(name, key, np.where(in_column[:, None], 0, spans), weights)

    def _put_columns(self, name: str, weights: Array) -> Array:
        """Returns which frames have a column for this further label."""
        builder, first, role, found = self.builder, self.slots.start, column_role(name), np.zeros(len(weights), bool)
        for layout, frames in self.further_layouts:
            if column := layout.columns.get(role):
                slots, start = first + frames, further_places(layout)[role]
                shape = (column.width,) if column.width > 1 else ()
                atoms = positions_of(builder.offsets[slots] - builder.offsets[first], builder.headers["atoms"][slots])
                label = Label(name, True, "integer" if column.integer else "real", shape)
                # A frame in doubt may have left any number here, and is overwritten later.
                with np.errstate(invalid="ignore"):
                    rows = self.further_values[atoms, start : start + column.width].reshape(-1, *shape)
                    builder.put_further(label, slots, rows, weights[frames])
                found[frames] = True
        return found

    def _put_header_values(self, name: str, key: str, spans: Array, weights: Array) -> None:
        """The kernel converts the usual shapes. Text and other shapes go to ASE, without the rest of their frame."""
        builder, first, sure = self.builder, self.slots.start, self.sure
        given = sure & (spans[:, 1] > spans[:, 0])
        converted = given & (key not in FORTRAN_KEYS)
        forms, integer, values = np.zeros(len(sure), np.uint8), np.zeros(len(sure), bool), np.zeros((len(sure), 9))
        read_values(self.data, spans, converted, forms, integer, values)
        if name in FURTHER_SHAPES:
            sure &= ~given | (converted & (forms == SCALAR))
        for form, shape in SHAPES.items():
            for is_integer in (False, True):
                if len(frames := np.flatnonzero(sure & converted & (forms == form) & (integer == is_integer))):
                    label = Label(name, False, "integer" if is_integer else "real", shape)
                    shaped = values[frames, : int(np.prod(shape))].reshape(-1, *shape)
                    builder.put_further(label, first + frames, shaped, weights[frames])
        for frame in np.flatnonzero(sure & given & ~converted).tolist():
            from shardmill.readers.frames.xyz.reference import kept_value

            try:
                label, value = header_value(name, key, kept_value(self.texts.data[slice(*spans[frame])].decode(), key))
                builder.put_further(label, np.array([first + frame]), value[None], weights[frame])
            except Fault:
                sure[frame] = False

    def _fill(self, target: Array, role: str, allowed: tuple[int, ...], wanted: Array) -> None:
        key = self.roles[role]
        forms, integer, values = self._numbers(role, allowed)
        if key in FORTRAN_KEYS:
            flat = forms == VECTOR_9
            forms[flat], values[flat] = MATRIX, values[flat][:, _TRANSPOSED]
        if key == "stress" and VECTOR_6 in allowed:
            full = forms == MATRIX
            forms[full], values[full, :6], values[full, 6:] = VECTOR_6, values[full][:, VOIGT], 0
        frames = np.flatnonzero(wanted & (forms != ABSENT))
        target["form"][frames] = forms[frames] + INTEGER * (integer[frames] & (key not in REAL_KEYS))
        target["values"][frames] = values[frames, : target["values"].shape[1]]

    def _numbers(self, role: str, allowed: tuple[int, ...]) -> tuple[Array, Array, Array]:
        count = len(self.rows)
        forms, integer, values = np.zeros(count, np.uint8), np.zeros(count, bool), np.zeros((count, 9))
        if role in self.spans:
            read_values(self.data, self.spans[role], self.sure, forms, integer, values)
            self.sure &= np.isin(forms, (ABSENT, *allowed))
        return forms, integer, values

    def _groups(self, role: str) -> Iterator[tuple[str, Array]]:
        """Each distinct text of a role, empty where it is absent, with the sure frames that have it."""
        spans = self.spans.get(role, np.zeros((len(self.rows), 2), np.int64))
        groups, firsts = np.full(len(spans), -1), np.zeros(_MAX_DISTINCT, np.int64)
        for group in range(group_texts(self.data, spans, self.sure, groups, firsts)):
            start, stop = spans[firsts[group]]
            yield self.texts.data[start:stop].decode(), np.flatnonzero(groups == group)
