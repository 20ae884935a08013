"""The tuned path: kernels and array operations over a batch of frames, with no Python object for one.

It reports no fault. Any doubt clears a frame's `sure` mark, and the twin then overwrites that frame whole.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from shardmill.atoms.reading.atom_kernel import further_places, read_atom_lines, steps_of
from shardmill.atoms.reading.columns import PLAIN_PROPERTIES, ColumnLayout, layout_of
from shardmill.atoms.reading.faults import MAX_NAME_BYTES, Fault
from shardmill.atoms.reading.header import header_roles, read_pbc
from shardmill.atoms.reading.header_kernel import copy_texts, find_values, group_texts, new_key_memory
from shardmill.atoms.reading.keys import WEIGHT_KEYS, Keys, header_role, weight_key
from shardmill.atoms.reading.labels import (
    FORTRAN_KEYS,
    LABEL_FORMS,
    REAL_KEYS,
    SINGULAR_BELOW,
    VOIGT,
    WEIGHT_FORMS,
    independence,
)
from shardmill.atoms.reading.table import Table
from shardmill.atoms.reading.tuned_further import put_columns, put_header_values
from shardmill.atoms.reading.value_kernel import read_values
from shardmill.frames.batch import ABSENT, INTEGER, MATRIX, PER_ATOM, SCALAR, VECTOR_6, VECTOR_9
from shardmill.ragged import Array, Texts, offsets_of

_BATCH = 4096
_MAX_DISTINCT = 128
_TRANSPOSED = [0, 3, 6, 1, 4, 7, 2, 5, 8]


def read_frames(texts: Texts, table: Table, keys: Keys, sure: Array, pieces: Array | None = None) -> Array:
    """Fill the slots that `sure` marks, clearing the mark of any in doubt. Returns which show a new key.

    A marked frame is valid UTF-8 and has exactly its count of atom lines. `pieces` numbers each slot's piece of
    the shard, and a key is new once in each piece.
    """
    has_new_keys, memory = np.zeros(len(sure), bool), new_key_memory()
    pieces = np.zeros(len(sure), np.int64) if pieces is None else pieces
    begins_piece = np.diff(pieces, prepend=-1) != 0
    for first in range(0, len(sure), _BATCH):
        slots = slice(first, min(first + _BATCH, len(sure)))
        batch = _Batch(texts, table, keys, slots, sure[slots], has_new_keys[slots])
        batch.find_values(memory, begins_piece[slots])
        batch.read_cells()
        batch.read_names()
        batch.read_atom_lines(pieces[slots])
        batch.read_labels()
        batch.read_further()
    return has_new_keys


class _Batch:
    def __init__(self, texts: Texts, table: Table, keys: Keys, slots: slice, sure: Array, has_new_keys: Array) -> None:
        self.texts, self.table, self.keys, self.slots = texts, table, keys, slots
        self.sure, self.has_new_keys = sure, has_new_keys
        self.data = np.frombuffer(texts.data, np.uint8)
        self.headers = table.headers[slots]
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
        for role in self.table.names.keys() & self.spans.keys():
            width = int(np.clip(np.diff(self.spans[role]).max(), 1, MAX_NAME_BYTES))
            names = np.zeros((len(self.rows), width), np.uint8)
            copy_texts(self.data, self.spans[role], self.sure, names)
            self.table.names_of_width(role, width)[self.slots] = names.view(f"S{width}")[:, 0]

    def read_atom_lines(self, pieces: Array) -> None:
        steps, first_steps = np.zeros(0, np.int64), np.zeros(len(self.rows), np.int64)
        for text, frames in self._groups("Properties"):
            self.has_new_keys[frames[np.diff(pieces[frames], prepend=-1) != 0]] = True
            try:
                layout = layout_of(text or PLAIN_PROPERTIES, self.keys)
            except Fault:
                layout = None
            if layout is None or (more := steps_of(layout)) is None:
                self.sure[frames] = False
                continue
            first_steps[frames], steps = len(steps), np.append(steps, more)
            self.table.widths[self.slots][frames] = layout.width
            for role in layout.columns.keys() & {"forces", "charges"}:
                self.headers["properties"][role]["form"][frames] = PER_ATOM + INTEGER * layout.columns[role].integer
            if further_places(layout):
                self.further_layouts.append((layout, frames))
        table, offsets = self.table, self.table.offsets[self.slots.start : self.slots.stop + 1]
        widths = [sum(each.columns[role].width for role in further_places(each)) for each, _ in self.further_layouts]
        self.further_values = np.zeros((offsets[-1] - offsets[0], max(widths, default=0)))
        columns = table.numbers, table.positions, table.forces, table.charges, self.further_values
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
            weights, first = np.where(forms == ABSENT, 1.0, values[:, 0]), self.slots.start
            in_column = put_columns(self.table, first, name, self.further_layouts, self.further_values, weights)
            if (spans := self.spans.get(header_role(name))) is not None:
                spans = np.where(in_column[:, None], 0, spans)
                put_header_values(self.table, first, name, key, self.texts.data, spans, weights, self.sure)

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
