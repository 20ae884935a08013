"""The kernels' property tests again, compiled with numba's bounds checks."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from helpers.support import ROOT
from shardmill.text.engines import word_cache
from shardmill.text.engines.intrinsics import STRIDE, copy_block, distance_to_space, load

PROPERTIES = [
    *(f"tests/fuzz/test_{name}.py" for name in ("tokenizers", "assembly", "frames", "neighbours", "words", "prose")),
    *(f"tests/text/engines/test_{name}.py" for name in ("word_cache", "byte_bpe", "pipeline")),
    *(f"tests/{name}.py" for name in ("readers/frames/test_engines", "frames/test_neighbours", "atoms/test_split")),
]


@pytest.mark.parametrize(
    ("operation", "width"),
    [
        (lambda array, at: load(array, at, 1), 8),
        (lambda array, at: distance_to_space(array, at, 10), STRIDE),
        (lambda array, at: copy_block(array, at, array, 0), STRIDE),
        (lambda array, at: copy_block(array, 0, array, at), STRIDE),
    ],
    ids=["load", "distance", "copy-to", "copy-from"],
)
def test_the_intrinsics_are_checked_to_the_byte(operation, width):
    checked, array = numba.njit(boundscheck=True)(operation), np.zeros(100, np.int32)[25:50]
    checked(array, 0)
    checked(array, array.nbytes - width)
    for position in -1, array.nbytes - width + 1:
        with pytest.raises(IndexError):
            checked(array, position)


def overrun_two_kernels():
    """Each array is cut from a longer one, so that without checks this is harmless, and fails."""
    with pytest.raises(IndexError):
        word_cache._gather(np.zeros(99, np.int32)[:5], np.array([7]))
    unpadded = np.frombuffer(b"a b".ljust(99), np.uint8)[:3]
    with pytest.raises(IndexError):
        word_cache._cut(unpadded, np.array([0]), np.array([3]), 0, word_cache._WHITESPACE_ENDINGS, ord(" "))


@pytest.mark.outside
def test_no_kernel_leaves_its_arrays(tmp_path):
    # Code from the usual cache would have no checks.
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "numba"), "PYTHONPATH": str(ROOT / "tests")}
    for arguments in (
        ["-c", "from fuzz.test_bounds import overrun_two_kernels; overrun_two_kernels()"],
        ["-m", "pytest", "-qx", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'runs'}", *PROPERTIES],
    ):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=ROOT, env=os.environ | checked, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
