"""Extended xyz whose floats ASE reads back to the same bits, with a plain writer and a tuned one.

The tuned writer takes a column of many frames at a time. orjson prints each float as the shortest decimal that reads
back to the same bits, as the plain writer's `repr` does. The two differ only in when and how they write an exponent.
"""

import io
import json
import re
from array import array
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import orjson

from shardmill.formats.frames.ase_keys import (
    MACE_KEYS,
    SameKeys,
    Structure,
    as_stored,
    grouped_by_keys,
    refuse_taken_names,
    small_chunks,
    structures,
)
from shardmill.formats.frames.base import FrameFormat, MaceFeature, TrainerData
from shardmill.frames.batch import Frames
from shardmill.options.common import Engine
from shardmill.ragged import Array
from shardmill.storage import files

# ASE would move a `dipole` to its calculator, where MACE does not look.
XYZ_KEYS = MACE_KEYS | {"dipole": "REF_dipole"}


# NequIP's `dipole` is per atom, so it has no field for that of a frame.
_NEQUIP_FIELDS = {
    "energy": "total_energy",
    "forces": "forces",
    "stress": "stress",
    "virials": "virial",
    "charges": "charges",
    "total_charge": "charge",
    "total_spin": "spin",
}


class XyzFile(FrameFormat):
    """Extended xyz, one file per set, for MACE, metatrain and NequIP.

    A reader goes through the file at first use, and keeps eight bytes per frame.
    """

    file_name = "{set}.xyz"
    file_kind = "extxyz file"
    keys = XYZ_KEYS
    is_quick_to_read = True
    mace_supports: ClassVar[Collection[MaceFeature]] = ("training", "heads", "test_file", "in_memory")

    @classmethod
    def write(cls, path: Path, chunks: Iterable[Frames], set_size: int, engine: Engine) -> None:
        text_of = _text_with_ase if engine == "reference" else _text_directly
        with path.open("wb") as stream:
            for frames in chunks:
                stream.writelines(text_of(frames))

    @classmethod
    def require(cls, what: str, kept_labels: Collection[str] = ()) -> None:
        refuse_taken_names(kept_labels)

    @classmethod
    def trainer_settings(cls, data: TrainerData) -> dict[str, Any]:
        """For the training set. Those of the other sets differ only in the path."""
        path, labels = data.train, data.labels
        mapping = {XYZ_KEYS.get(label, label): field for label, field in _NEQUIP_FIELDS.items() if label in labels}
        # metatrain takes a stress or a virial, but not both.
        gradients = {"forces": "forces"} | ({"stress": "stress"} if "stress" in labels else {"virial": "virials"})
        energy: dict[str, Any] = {"key": XYZ_KEYS["energy"], "unit": "eV", "forces": False, "stress": False}
        energy |= {name: {"key": XYZ_KEYS[label]} for name, label in gradients.items() if label in labels}
        metatrain = {"systems": {"read_from": path, "length_unit": "angstrom"}, "targets": {"energy": energy}}
        nequip = {"file_path": path, "key_mapping": mapping}
        return {"NequIP": nequip, "metatrain": metatrain} if "energy" in labels else {"NequIP": nequip}

    def __len__(self) -> int:
        return len(self._edges) - 1

    @cached_property
    def _edges(self) -> Array:
        edges, start, rest, line = array("q"), 0, b"", 0
        for block in files.read_blocks(self.url, 0, files.stat(self.url)[0]):
            text = rest + block
            starts = np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == 10) + 1)
            # `line` is the next frame's first line, counted from the start of `text`.
            while line < len(starts) - 1:
                if not (count := text[starts[line] : starts[line + 1]].strip()).isdigit() or len(count) > 18:
                    raise self._damaged(f"frame {len(edges) + 1} does not begin with its number of atoms")
                edges.append(start + starts[line])
                line += int(count) + 2
            start, rest, line = start + int(starts[-1]), text[starts[-1] :], line - (len(starts) - 1)
        if line or rest:
            raise self._damaged("its last frame is cut short")
        return np.array([*edges, start])

    def frame(self, index: int) -> dict[str, Any]:
        from ase.io.extxyz import read_xyz

        text = files.read_range(self.url, int(self._edges[index]), int(self._edges[index + 1])).decode()
        atoms = next(read_xyz(io.StringIO(text), 0))
        arrays = {key: values for key, values in atoms.arrays.items() if key not in ("numbers", "positions")}
        results = getattr(atoms.calc, "results", {})
        # ASE renames a column called `charge`.
        info = {"charge" if key == "charges" else key: value for key, value in results.items()} | atoms.info
        structure = Structure(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, self._info(info), arrays)
        return as_stored(structure, self.keys)

    def _info(self, info: dict[str, Any]) -> dict[str, Any]:
        """The values of a frame's header, as `as_stored` takes them."""
        return info


def _text_with_ase(frames: Frames) -> Iterator[bytes]:
    """ASE's comment line, a frame at a time. ASE's own atom lines would round to eight decimals."""
    from ase import Atoms
    from ase.io.extxyz import output_column_format

    for frame in structures(frames, XYZ_KEYS):
        texts = {key: value for key, value in frame.info.items() if isinstance(value, str)}
        numeric = {key: _keeping_shape(value) for key, value in frame.info.items() if key not in texts}
        atoms = Atoms(frame.numbers, frame.positions, cell=frame.cell, pbc=frame.pbc, info=numeric)
        columns = {"symbols": np.array(atoms.get_chemical_symbols()), "positions": frame.positions, **frame.arrays}
        comment = output_column_format(atoms, list(columns), columns)[0]
        lines = [
            str(len(atoms)),
            " ".join([comment, *(f"{_quoted(key)}={_header_text(text)}" for key, text in texts.items())]),
        ]
        for atom in range(len(atoms)):
            lines.append(" ".join(str(value) for column in columns.values() for value in column[atom].ravel().tolist()))
        yield "".join(f"{line}\n" for line in lines).encode()


def _keeping_shape(value: object) -> object:
    """ASE would write an array of one value as a number. It writes a list as JSON."""
    return value.tolist() if isinstance(value, np.ndarray) and value.size == 1 else value


def _text_directly(frames: Frames) -> Iterator[bytes]:
    return (joined_text(grouped_by_keys(chunk, XYZ_KEYS), len(chunk)) for chunk in small_chunks(frames))


def joined_text(groups: Iterable[SameKeys], frames: int) -> bytes:
    """The frames of all groups, in the order of their rows."""
    texts = np.empty(frames, object)
    for group in groups:
        lines, edges = _atom_lines(group), pairwise(group.frames.offsets.tolist())
        texts[group.rows] = [
            b"%d\n%b\n%b\n" % (stop - start, comment, b"\n".join(lines[start:stop]))
            for comment, (start, stop) in zip(_comments(group), edges, strict=True)
        ]
    return b"".join(texts.tolist())


def _atom_lines(group: SameKeys) -> list[bytes]:
    from ase.data import chemical_symbols

    symbols = np.array([symbol.encode() for symbol in chemical_symbols], object)[group.frames.numbers].tolist()
    columns = map(_rows, [group.frames.positions, *group.arrays.values()])
    return list(map(b" ".join, zip(symbols, *columns, strict=True)))


def _comments(group: SameKeys) -> Iterator[bytes]:
    headers, properties = group.frames.headers, "species:S:1:pos:R:3"
    for key, values in group.arrays.items():
        properties += f":{key}:{'R' if values.dtype.kind == 'f' else 'I'}:{values[0].size}"
    pairs = {"Lattice": _values(headers["cell"].reshape(-1, 9))} if headers["cell"][0].any() else {}
    pairs["Properties"] = [properties.encode()] * len(headers)
    pairs |= {key: _values(values) for key, values in group.info.items()}
    pairs["pbc"] = [b'"%c %c %c"' % tuple(flags) for flags in np.where(headers["pbc"], ord("T"), ord("F")).tolist()]
    template = " ".join(f"{_quoted(key).replace('%', '%%')}=%b" for key in pairs).encode()
    return (template % values for values in zip(*pairs.values(), strict=True))


def _values(values: Array) -> list[bytes]:
    """Each frame's value for one key."""
    if values.dtype.kind == "S":
        return [_header_text(text.decode()).encode() for text in values.tolist()]
    if values.ndim == 1:
        return _rows(values)
    if values.ndim == 2 and values.shape[1] > 1:
        return [b'"%b"' % row for row in _rows(values)]
    return [b'"_JSON %b"' % _json(value) for value in values]


def _rows(table: Array) -> list[bytes]:
    return _json(table.reshape(len(table), -1))[2:-2].replace(b",", b" ").split(b"] [")


def _json(array: Array) -> bytes:
    # A field of a record may be unaligned, and orjson takes only plain arrays.
    return orjson.dumps(np.require(array, requirements=["C", "A"]), option=orjson.OPT_SERIALIZE_NUMPY)


@lru_cache(maxsize=4096)
def _header_text(text: str) -> str:
    """ASE takes `12`, `T` or `nan` for a number or a boolean even in quotes, but not as a JSON string."""
    from ase.io.extxyz import key_val_str_to_dict

    if text.isprintable() and not text.startswith("_JSON "):
        read = key_val_str_to_dict(f"key={_quoted(text)}")["key"]
        if isinstance(read, str) and read == text:
            return _quoted(text)
    return _quoted(f"_JSON {json.dumps(text)}")


def _quoted(text: str) -> str:
    return text if re.fullmatch(r"[\w.+/-]+", text) else '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
