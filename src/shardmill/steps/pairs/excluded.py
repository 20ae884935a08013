"""The step that --exclude adds for pairs."""

import unicodedata

import numpy as np

from shardmill.ragged import Array, Texts, is_among
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Lookup, Tokenized, step


@step(version=1)
class Excluded(Lookup[Tokenized]):
    """Drops a pair if either side occurs in an evaluation set of --exclude."""

    # The tokenizer's stage has hashed each sentence already.
    runs_on_tokens = True

    def index(self, batch: TextBatch) -> Columns:
        """Each line, and each of its tab-separated fields."""
        rows: dict[str, int] = {}
        for row, line in zip(batch.rows.tolist(), batch.strings, strict=True):
            for sentence in filter(None, (field.strip() for field in (line, *line.split("\t")))):
                # A set that was saved on another system may compose its accents differently.
                for spelling in sentence, *(unicodedata.normalize(form, sentence) for form in ("NFC", "NFD")):
                    rows.setdefault(spelling, row)
        return {
            "hashes": Texts.from_strings(rows).fingerprints()[:, 0],
            "rows": np.array(list(rows.values()), np.int64),
        }

    def look_up(self, batch: Tokenized, index: Columns) -> Array:
        source, target = (side["hashes"][batch.rows, 0] for side in batch.sides)
        found: Array = np.where(is_among(source, index["hashes"]), source, target * is_among(target, index["hashes"]))
        return found
