"""Frames as DeePMD and NEP take them: in a full box, with a virial for a stress, and with no weight per label."""

from collections.abc import Collection

import numpy as np

from shardmill.frames.batch import FROM_VOIGT, INTEGER, LABEL_FIELDS, VECTOR_6, Frames
from shardmill.frames.neighbours import completed_cells
from shardmill.ragged import Array

# In ångströms. Twice the longest cutoff in use, so that no atom sees across it.
VACUUM = 40.0


def boxes(frames: Frames) -> Array:
    """Each cell, with a vector along every open axis that spans the atoms and a vacuum."""
    cells, pbc = frames.headers["cell"].copy(), frames.headers["pbc"]
    if pbc.all():
        return cells
    directions = np.where(np.any(pbc, axis=1).reshape(-1, 1, 1), completed_cells(cells, pbc), np.eye(3))
    for axis in range(3):
        heights = np.einsum("ij,ij->i", frames.positions, np.repeat(directions[:, axis], frames.atoms, axis=0))
        spans = np.maximum.reduceat(heights, frames.offsets[:-1]) - np.minimum.reduceat(heights, frames.offsets[:-1])
        is_open = ~pbc[:, axis]
        cells[is_open, axis] = directions[is_open, axis] * np.ceil(spans[is_open, None] + VACUUM)
    return cells


def weights_of(frames: Frames, label: str) -> Array:
    weights: Array = frames.headers["weights"][label]["values"][:, 0]
    return weights


def is_fitted(frames: Frames, label: str) -> Array:
    """A label of weight 0 counts as absent."""
    marks: Array = frames.has(label) & (weights_of(frames, label) > 0) & (frames.headers["weight"] > 0)
    return marks


def virials(frames: Frames) -> tuple[Array, Array]:
    """Which frames have a virial, and its nine components in eV. It is minus the stress times the volume."""
    cells, labels = frames.headers["cell"], frames.headers["properties"]
    volumes = np.abs(np.einsum("fi,fi->f", cells[:, 0], np.cross(cells[:, 1], cells[:, 2])))
    stress, virial = (
        np.where(
            (slots["form"] % INTEGER == VECTOR_6)[:, None], slots["values"][:, FROM_VOIGT.ravel()], slots["values"]
        )
        for slots in (labels["stress"], labels["virials"])
    )
    is_given = is_fitted(frames, "virials")
    has_one = is_given | (is_fitted(frames, "stress") & (volumes > 0))
    return has_one, np.where(is_given[:, None], virial, 0.0 - stress * volumes[:, None])


def left_out(frames: Frames, held: Collection[str]) -> set[str]:
    """The labels and weights of these frames, other than those `held` and those that every such format holds."""
    names = {label.name for label in frames.further} | {name for name in LABEL_FIELDS if frames.has(name).any()}
    names |= {f"config_{name}_weight" for name in names & set(LABEL_FIELDS) if _varies(weights_of(frames, name))}
    names |= {"config_weight"} if _varies(frames.headers["weight"]) else set()
    lost = {"stress"} if (is_fitted(frames, "stress") & ~virials(frames)[0]).any() else set()
    return names - {"energy", "forces", "stress", "virials", *held} | lost


def _varies(weights: Array) -> bool:
    return bool(((weights > 0) & (weights != 1)).any())
