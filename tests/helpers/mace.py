"""Runs the real MACE tools, and reads HDF5 shards with plain h5py."""

import os
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np

# e3nn loads its own constants with torch.load.
MACE_ENVIRONMENT = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1", "OMP_NUM_THREADS": "1", "MPLBACKEND": "agg"}


def python(*arguments, cwd=None):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=MACE_ENVIRONMENT, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def datasets(group, prefix=""):
    found = {}
    for name, item in group.items():
        found |= datasets(item, f"{name}/") if isinstance(item, h5py.Group) else {prefix + name: item[()]}
    return found


def frames_in(folder, pattern="*.h5"):
    """Each frame of a folder's shards, in order, as a flat dict of its datasets."""
    frames = []
    for path in sorted(Path(folder).glob(pattern), key=lambda path: int(re.findall(r"\d+", path.stem)[-1])):
        with h5py.File(path) as file:
            batch, odd = file["config_batch_0"], file.attrs["drop_last"]
            frames += [datasets(batch[f"config_{j}"]) | {"drop_last": odd} for j in range(len(batch))]
    return frames


def exactly(frames):
    """In a form where == compares names, dtypes, shapes and bits."""
    arrays = ({name: np.asarray(value) for name, value in frame.items()} for frame in frames)
    return [{name: (array.dtype.str, array.shape, array.tobytes()) for name, array in each.items()} for each in arrays]
