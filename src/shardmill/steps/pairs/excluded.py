"""The step that --exclude adds for pairs."""

import unicodedata

import numpy as np

from shardmill.ragged import Texts, is_among
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Lookup, Mask, Tokenized, step


@step(version=1)
class Excluded(Lookup[Tokenized]):
    """Drops a pair if either side occurs in an evaluation set of --exclude."""

    # The tokenizer's stage has hashed each sentence already.
    runs_on_tokens = True

    def index(self, batch: TextBatch) -> Columns:
        """Each line, and each of its tab-separated fields."""
        sentences = {field.strip() for line in batch.texts.strings() for field in (line, *line.split("\t"))} - {""}
        # A set that was saved on another system may compose its accents differently.
        sentences |= {unicodedata.normalize(form, sentence) for sentence in sentences for form in ("NFC", "NFD")}
        return {"hashes": np.sort(Texts.from_strings(sentences).fingerprints()[:, 0])}

    def look_up(self, batch: Tokenized, index: Columns) -> Mask:
        source, target = (is_among(side["hashes"][batch.rows, 0], index["hashes"]) for side in batch.sides)
        found: Mask = source | target
        return found
