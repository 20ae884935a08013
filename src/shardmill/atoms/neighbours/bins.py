"""The search in a large frame. Bins are hashed, so empty space costs nothing and time is linear in atoms."""

import numpy as np

from shardmill.atoms.neighbours.pairs import Cell, Rows, first_image, lesser, measure
from shardmill.jit import inlined, kernel
from shardmill.ragged import Array

# Bins are a little wider than the reach, so that rounding cannot put two neighbours two bins apart.
_WIDENING = 1.001
# Bin numbers are clamped to this, far inside int64.
_FARTHEST = 2.0**60
_NONE = -1


@kernel
def _bin_along(coordinates: Array, reach: float, periodic: float, bins: Array) -> int:
    """Give each atom its bin. Returns how many make a period, or 0 if there is none."""
    scale, period = 1 / max(reach * _WIDENING, 1 / _FARTHEST), 0
    if periodic:
        # Under three, the bins on either side would be the same one.
        period = int(scale) if scale >= 3 else 1
        scale = float(period)
    for atom in range(len(coordinates)):
        place = np.floor(coordinates[atom] * scale)
        # Written so that a NaN is clamped too.
        number = int(place if abs(place) < _FARTHEST else _FARTHEST)
        bins[atom] = number % period if period else number
    return period


@kernel
def _slot(table: Array, bins: Array, a: int, b: int, c: int) -> int:
    """Where the table holds an atom of this bin, or else a free slot. It is never more than half full."""
    mixed = np.uint64(a) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(b) * np.uint64(0xC2B2AE3D27D4EB4F) + np.uint64(c)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    slot = int(np.int64(mixed >> np.uint64(32))) & (len(table) - 1)
    while table[slot] != _NONE:
        atom = table[slot]
        if bins[0, atom] == a and bins[1, atom] == b and bins[2, atom] == c:
            break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@inlined
def _moved(number: int, step: int, period: int) -> int:
    number += step
    if period and not 0 <= number < period:
        number -= step * period
    return number


@kernel
def search_bins(cell: Cell, atoms: Rows, limit: float, nearest: Array) -> int:
    """Images under `limit` over unordered pairs of distinct atoms, and in `nearest` enough to tell their ends.

    Neighbours lie in the same or adjacent bins. A bin is taken with itself and the 13 that follow it, so each such
    pair is measured once, with all its images, exactly as in the search of all pairs. Those bins are distinct, so
    together they never hold more atoms than the frame.
    """
    u, v, w = atoms
    count = len(u)
    bins = np.empty((3, count), np.int64)
    pa = _bin_along(u, cell.reach[0], cell.wraps[0], bins[0])
    pb = _bin_along(v, cell.reach[1], cell.wraps[1], bins[1])
    pc = _bin_along(w, cell.reach[2], cell.wraps[2], bins[2])
    size = 2
    while size < 2 * count:
        size *= 2
    # The table holds each bin's last atom, and `earlier` chains it to the rest.
    table, earlier, members = np.full(size, _NONE), np.empty(count, np.int64), np.empty(count, np.int64)
    slots = np.empty(count, np.int64)
    for atom in range(count):
        slot = slots[atom] = _slot(table, bins, bins[0, atom], bins[1, atom], bins[2, atom])
        earlier[atom], table[slot] = table[slot], atom

    scratch, found = np.empty((8, count)), 0
    for last in range(count):
        if table[slots[last]] != last:
            continue
        gathered = in_centre = 0
        for code in range(13, 27):
            i, j, k = code // 9 - 1, code // 3 % 3 - 1, code % 3 - 1
            if (i and pa == 1) or (j and pb == 1) or (k and pc == 1):
                continue
            a, b, c = _moved(bins[0, last], i, pa), _moved(bins[1, last], j, pb), _moved(bins[2, last], k, pc)
            atom = table[_slot(table, bins, a, b, c)]
            while atom != _NONE:
                members[gathered] = atom
                scratch[0, gathered], scratch[1, gathered], scratch[2, gathered] = u[atom], v[atom], w[atom]
                scratch[3, gathered] = nearest[atom]
                gathered += 1
                atom = earlier[atom]
            # The first bin visited is the centre.
            if not in_centre:
                in_centre = gathered
        found += _search_gathered(cell, scratch, in_centre, gathered, limit)
        for member in range(gathered):
            nearest[members[member]] = scratch[3, member]
    return found


@kernel
def _search_gathered(cell: Cell, scratch: Array, in_centre: int, gathered: int, limit: float) -> int:
    """Each of the first `in_centre` atoms against all that follow it."""
    u, v, w, nearest = scratch[0], scratch[1], scratch[2], scratch[3]
    x, y, z, least = scratch[4], scratch[5], scratch[6], scratch[7]
    found = 0
    for i in range(in_centre):
        others, ui, vi, wi = gathered - i - 1, u[i], v[i], w[i]
        for pair in range(others):
            j = np.uint64(i + 1 + pair)
            x[pair], y[pair], z[pair] = first_image(cell, u[j] - ui, v[j] - vi, w[j] - wi)
        images = measure(cell, (x, y, z), others, limit, least)
        if images:
            for pair in range(others):
                j = np.uint64(i + 1 + pair)
                nearest[j] = lesser(least[pair], nearest[j])
            # The other ends hold the distances. This atom need only be marked as under the limit.
            nearest[i] = lesser(np.nextafter(limit, 0.0), nearest[i])
        found += images
    return found
