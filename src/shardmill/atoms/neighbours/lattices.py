"""Each frame's cell as a neighbour search needs it, and the refusal of cells that are too thin to search."""

from dataclasses import dataclass

import numpy as np

from shardmill.errors import InputError
from shardmill.formats.frames import Frames
from shardmill.ragged import Array

# A cube of 1 Å under a cutoff of 12 Å needs 15,625.
MAX_IMAGES = 100_000


class TooManyImages(InputError):
    """`frame` is the row at fault."""

    def __init__(self, message: str, frame: int = 0) -> None:
        super().__init__(message)
        self.frame = frame


@dataclass(frozen=True)
class Lattices:
    periodic: Array  # bool (frames, 3)
    # (frames, 3, 3): the cell's periodic rows, and for the others unit vectors normal to all the rest.
    bases: Array
    # (frames, 3): r_max over the spacing of each axis's lattice planes, so r_max in that axis's coordinate.
    reaches: Array
    images: Array  # how many periodic images r_max spans


def searchable(frames: Frames, r_max: float) -> Array:
    """Which frames `lattices_of` accepts."""
    accepted: Array = _lattices(frames, r_max).images <= MAX_IMAGES
    return accepted


def lattices_of(frames: Frames, r_max: float) -> Lattices:
    lattices = _lattices(frames, r_max)
    if len(refused := np.flatnonzero(~(lattices.images <= MAX_IMAGES))):
        raise TooManyImages(_refusal(lattices.images[refused[0]], r_max), int(refused[0]))
    return lattices


def _lattices(frames: Frames, r_max: float) -> Lattices:
    periodic = np.ascontiguousarray(frames.headers["pbc"])
    bases = np.tile(np.eye(3), (len(frames), 1, 1))
    reaches = np.full((len(frames), 3), float(r_max))
    rows = np.flatnonzero(periodic.any(axis=1))
    cells, pbc = frames.headers["cell"][rows], periodic[rows]
    # MACE takes a cell of zeros for a cube of 1 Å, even where it is periodic.
    cells[~cells.any(axis=(1, 2))] = np.eye(3)
    # Flat cells divide by zero here, and end with endless images.
    with np.errstate(all="ignore"):
        bases[rows] = cells = _completed(cells, pbc)
        reaches[rows] = r_max / _plane_spacings(cells)
        images = np.where(periodic, 2 * np.ceil(reaches) + 1, 1).prod(axis=1)
    return Lattices(periodic, bases, reaches, images)


def _refusal(images: float, r_max: float) -> str:
    if np.isfinite(images):
        cause = f"the cell is so thin that a cutoff of {r_max:g} spans {images:.3g} periodic images"
    else:
        cause = "the cell's periodic vectors are zero or not independent, so any cutoff spans endless periodic images"
    return f"{cause}, and the limit is {MAX_IMAGES:,}. Check Lattice, pbc and their units."


def _completed(cells: Array, pbc: Array) -> Array:
    """Replace the rows that are not periodic. They move no atom, and may be zero."""
    cells = np.where(pbc[:, :, None], cells, 0.0)
    for axis in range(3):
        following, last = (axis + 1) % 3, (axis + 2) % 3
        wires = pbc[:, axis] & ~pbc[:, following] & ~pbc[:, last]
        along = _unit(cells[wires, axis])
        cells[wires, following] = _unit(np.cross(along, np.eye(3)[np.abs(along).argmin(axis=1)]))
        cells[wires, last] = np.cross(along, cells[wires, following])
        slabs = ~pbc[:, axis] & pbc[:, following] & pbc[:, last]
        cells[slabs, axis] = _unit(np.cross(_unit(cells[slabs, following]), _unit(cells[slabs, last])))
    return cells


def _plane_spacings(cells: Array) -> Array:
    directions = _unit(cells)
    normals = _unit(np.cross(directions[:, [1, 2, 0]], directions[:, [2, 0, 1]]))
    spacings: Array = np.abs(np.einsum("fij,fij->fi", cells, normals))
    return spacings


def _unit(vectors: Array) -> Array:
    # Scaled first, so that no square overflows.
    sizes = np.abs(vectors)
    vectors = vectors / (sizes[..., 0] / 3 + sizes[..., 1] / 3 + sizes[..., 2] / 3)[..., None]
    units: Array = vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]
    return units
