"""Seeded frames for tests, in every form that the parser can give."""

from dataclasses import replace

import numpy as np

from shardmill.frames import batch as forms
from shardmill.frames.batch import ABSENT, HEADER, INTEGER, PER_ATOM, SCALAR, SHAPES, Frames, Label, Values

FORMS = {
    "energy": [SCALAR],
    "forces": [PER_ATOM],
    "stress": [forms.VECTOR_6, forms.VECTOR_9, forms.MATRIX],
    "virials": [forms.VECTOR_6, forms.VECTOR_9, forms.MATRIX],
    "dipole": [forms.VECTOR_3],
    "charges": [PER_ATOM],
    "polarizability": [forms.VECTOR_9, forms.MATRIX],
    "total_charge": [SCALAR],
    "total_spin": [SCALAR],
}
WEIGHT_FORMS = {"dipole": [SCALAR, forms.VECTOR_3], "polarizability": [SCALAR, forms.VECTOR_9, forms.MATRIX]}
TEXTS = ["Default", "bulk", "eight ch", "None", "", "Å–水 🧪", "a/b", "long " * 60]


def frames_of(structures):
    """Unlabelled hydrogen frames from (positions, cell, pbc)."""
    headers = np.zeros(len(structures), HEADER)
    for header, (positions, cell, pbc) in zip(headers, structures, strict=True):
        header["atoms"], header["cell"], header["pbc"] = len(positions), cell, pbc
    positions = np.concatenate([np.empty((0, 3)), *(structure[0] for structure in structures)])
    texts, atoms = np.zeros(len(headers), "S1"), len(positions)
    return Frames(headers, texts, texts, np.ones(atoms, np.uint8), positions, np.zeros((atoms, 3)), np.zeros(atoms))


def random_frames(seed, atoms, labels=None):
    """A frame for each atom count. With `labels`, each has just those, as floats; without, forms are mixed."""
    rng, count, total = np.random.default_rng(seed), len(atoms), int(np.sum(atoms))
    mixed = labels is None
    headers = np.zeros(count, HEADER)
    headers["atoms"] = atoms
    headers["cell"] = 8 * np.eye(3) + rng.normal(size=(count, 3, 3))
    headers["pbc"] = rng.random((count, 3)) < 0.5
    headers["weight"] = rng.random(count)

    def fill(slot, choices, present):
        integer = (rng.random(count) < 0.25) & mixed
        chosen = rng.choice(choices if mixed else choices[:1], count)
        slot["form"] = np.where(present, chosen + INTEGER * integer, ABSENT)
        sizes = np.array([np.prod(SHAPES.get(form, 0)) for form in range(INTEGER)])[chosen] * present
        values = rng.normal(0, 50, slot["values"].shape)
        used = np.arange(values.shape[1]) < sizes[:, None]
        slot["values"] = np.where(used, np.where(integer[:, None], values.round(), values), 0)

    def texts():
        return np.array([text.encode() for text in TEXTS])[rng.integers(len(TEXTS), size=count)]

    heads = texts() if mixed else np.zeros(count, "S1")
    for name in [*FORMS, "head"]:
        present = (
            heads != b"" if name == "head" else rng.random(count) < 0.6 if mixed else np.full(count, name in labels)
        )
        if name != "head":
            fill(headers["properties"][name], FORMS[name], present)
        weights = headers["weights"][name]
        fill(weights, WEIGHT_FORMS.get(name, [SCALAR]), present)
        weights["form"][~present] = SCALAR
        weights["values"][~present, 0] = name == "head"

    def column(name, *shape):
        form = np.repeat(headers["properties"][name]["form"], atoms)
        values = rng.normal(0, 5, (total, *shape))
        values[form >= INTEGER] = values[form >= INTEGER].round()
        values[form == ABSENT] = 0
        return values

    numbers = rng.choice([1, 6, 8, 118], total).astype(np.uint8)
    config_types = texts() if mixed else np.full(count, b"Default")
    positions = rng.uniform(0, 8, (total, 3))
    return Frames(headers, config_types, heads, numbers, positions, column("forces", 3), column("charges"))


FURTHER = [
    Label("elec_temp", False, "real", ()),
    Label("magmom", True, "real", (3,)),
    Label("charge", True, "real", ()),
    Label("site", True, "integer", ()),
    Label("level", False, "integer", ()),
    Label("one", False, "real", (1,)),
    Label("code", False, "integer", (9,)),
    Label("table", False, "real", (2, 4)),
    Label("smiles", False, "text", ()),
]


def with_further_labels(seed, frames):
    """Each label is in about half of the frames. A few integers need more than 32 bits."""
    rng, further = np.random.default_rng(seed), {}
    for label in sorted(FURTHER):
        present = rng.random(len(frames)) < 0.5
        rows = np.repeat(present, frames.headers["atoms"]) if label.per_atom else present
        values = rng.normal(0, 50, (len(rows), *label.shape))
        if label.kind == "integer":
            values = (values * rng.choice([1, 2**40], values.shape, p=[0.9, 0.1])).astype(np.int64)
        elif label.kind == "text":
            values = rng.choice([text.encode() for text in TEXTS], len(rows))
        values[~rows] = np.zeros((), values.dtype)
        further[label] = Values(present, rng.choice([1.0, 2.5], len(frames)) * present, values)
    return replace(frames, further=further).take(np.arange(len(frames)))
