"""`random.shuffle` for many millions of frames, where it would be the longest serial step."""

import random

import numpy as np

from shardmill.jit import kernel
from shardmill.ragged import Array


def shuffle_like_python(order: Array, generator: random.Random) -> None:
    """Leaves both `order` and `generator` as `generator.shuffle(order)` would."""
    version, (*key, position), gauss = generator.getstate()
    twister = np.random.MT19937()
    twister.state = {"bit_generator": "MT19937", "state": {"key": np.array(key, np.uint32), "pos": position}}
    last = len(order) - 1
    while last > 0:
        # Each swap takes at least one word, so none of these is left over.
        last = _swap_down(order, last, np.asarray(twister.random_raw(min(last, 1 << 20))).astype(np.int64))
    state = twister.state["state"]
    generator.setstate((version, (*state["key"].tolist(), state["pos"]), gauss))


@kernel
def _swap_down(order: Array, last: int, words: Array) -> int:
    """Fisher-Yates from the end; all past `last` is final.

    Python draws a number below n as the top `n.bit_length()` bits of a Mersenne Twister word, and
    draws again if it is too large. The same words therefore give the same swaps.
    """
    bits = 32
    for word in words:
        while (last + 1) >> (bits - 1) == 0:
            bits -= 1
        other = word >> (32 - bits)
        if other <= last:
            order[last], order[other] = order[other], order[last]
            last -= 1
    return last
