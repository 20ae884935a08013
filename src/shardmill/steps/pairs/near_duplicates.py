"""The step `near_duplicates` for pairs."""

import re

import numpy as np
import xxhash

from shardmill.ragged import Array
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Compare, Mask, step

_NO_LETTERS = bytes(byte for byte in range(1, 0x80) if not chr(byte).isalpha())
# The usual digits, punctuation and symbols beyond ASCII. `\W` would also take the vowels of Indic scripts.
_OTHERS = re.compile(
    "[\u00a0-\u00bf\u060c\u061b\u061f\u0660-\u066d\u06d4\u06f0-\u06f9\u0964-\u096f"
    "\u2000-\u2bff\u3000-\u3004\u3008-\u3020\uff00-\uff20]"
)


@step(version=1)
class NearDuplicates(Compare[TextBatch]):
    """Drops a pair that equals an earlier one apart from case, digits, spaces and punctuation."""

    def keys(self, batch: TextBatch) -> tuple[Mask, Array]:
        return np.ones(len(batch), bool), letter_hashes(batch)


def letter_hashes(batch: TextBatch) -> Array:
    """Stable across releases, since the split of pairs into train and valid rests on them."""
    pairs = map(b"\0".join, zip(*(side.as_bytes() for side in batch.sides), strict=True))
    folded = (pair.lower() if pair.isascii() else _OTHERS.sub("", pair.decode().casefold()).encode() for pair in pairs)
    return np.fromiter((xxhash.xxh3_64_intdigest(pair.translate(None, _NO_LETTERS)) for pair in folded), np.uint64)
