"""Picks frames by farthest-point sampling, and prints the seconds without start-up. Arguments: peer, file, number."""

import sys
import time

import ase.io
import numpy as np


def with_skmatter(frames, count):
    from dscribe.descriptors import SOAP
    from skmatter.sample_selection import FPS

    elements = sorted({number for frame in frames for number in frame.numbers})
    soap = SOAP(species=elements, r_cut=5, n_max=4, l_max=3, periodic=frames[0].pbc.all(), average="inner")
    return FPS(n_to_select=count).fit(soap.create(frames, n_jobs=2)).selected_idx_


def with_quests(frames, count):
    """QUESTS's own sampling compares all pairs of atoms, which is far slower than skmatter's on the mean."""
    from quests.descriptor import get_descriptors
    from skmatter.sample_selection import FPS

    means = np.array([get_descriptors([frame]).mean(axis=0) for frame in frames])
    return FPS(n_to_select=count).fit(means).selected_idx_


select, path, count = globals()[f"with_{sys.argv[1]}"], sys.argv[2], int(sys.argv[3])
select(ase.io.read(path, ":20"), 2)
began = time.perf_counter()
frames = ase.io.read(path, ":")
ase.io.write(f"{path}.picked.xyz", [frames[each] for each in select(frames, count)])
print(time.perf_counter() - began)
