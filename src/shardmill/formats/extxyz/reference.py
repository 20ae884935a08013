"""The plain writer: ASE's comment line, a frame at a time. ASE's own atom lines would round to eight decimals."""

from collections.abc import Iterator

import numpy as np

from shardmill.formats.ase_keys import structures
from shardmill.formats.extxyz.spelling import XYZ_KEYS, quoted, spelt
from shardmill.formats.frames import Frames


def text_with_ase(frames: Frames) -> Iterator[bytes]:
    from ase import Atoms
    from ase.io.extxyz import output_column_format

    for frame in structures(frames, XYZ_KEYS):
        texts = {key: value for key, value in frame.info.items() if isinstance(value, str)}
        numeric = {key: _keeping_shape(value) for key, value in frame.info.items() if key not in texts}
        atoms = Atoms(frame.numbers, frame.positions, cell=frame.cell, pbc=frame.pbc, info=numeric)
        columns = {"symbols": np.array(atoms.get_chemical_symbols()), "positions": frame.positions, **frame.arrays}
        comment = output_column_format(atoms, list(columns), columns)[0]
        lines = [str(len(atoms)), " ".join([comment, *(f"{quoted(key)}={spelt(text)}" for key, text in texts.items())])]
        for atom in range(len(atoms)):
            lines.append(" ".join(str(value) for column in columns.values() for value in column[atom].ravel().tolist()))
        yield "".join(f"{line}\n" for line in lines).encode()


def _keeping_shape(value: object) -> object:
    """ASE would write an array of one value as a number. It writes a list as JSON."""
    return value.tolist() if isinstance(value, np.ndarray) and value.size == 1 else value
