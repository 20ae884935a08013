"""The step `language` for pairs. Much of a crawl is too short for an identifier, so two further signs help it."""

import re

import numpy as np

from shardmill.ragged import Array, Ragged, Texts
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, step
from shardmill.steps.pairs.matching import entries_of, sums
from shardmill.text.languages import foreign_share

# Those of the alphabets up to Arabic's, and Han. Each is counted once per word.
_NOT_ENGLISH = re.compile(r"[À-ÖØ-öø-\u06ff\u3040-\ud7af]\S*")
# As if each text had so many more words that tell nothing.
_DOUBT = 2


@step(version=1)
class Language(Measure[TextBatch]):
    """Drops a pair if a side is in another language than --languages says, or than a close relative of it.

    `foreign_share` is the identifier's verdict. `other_side` is the mean log of how much commoner a side's words are
    on the other side of the corpus. `accented_words` is their share in an English side.
    """

    max_foreign_share: float = 0.8
    max_other_side: float = 0.2
    max_accented_words: float = 0.1

    learns = reads_languages = True

    def learn(self, sample: TextBatch) -> Columns:
        sides = [side.every.values for side in sample.words_by_side]
        words, places = np.unique(np.concatenate([np.zeros(1, np.uint64), *sides]), return_inverse=True)
        counts = [np.bincount(each, minlength=len(words)) for each in np.split(places[1:], [len(sides[0])])]
        return {"words": words, "counts": np.column_stack(counts).astype(np.int32)}

    def measure(self, batch: TextBatch) -> Columns:
        sides, languages = batch.sides, batch.languages
        shares = [[foreign_share(text, languages[n]) for text in sides[n].as_bytes()] for n in (0, 1)]
        other_side = [_other_side(batch.words_by_side[n].every, n, batch) for n in (0, 1)]
        accented = [_accented(side) for side, language in zip(sides, languages, strict=True) if language == "en"]
        return {
            "foreign_share": np.array(shares).T,
            "other_side": np.column_stack(other_side) * (languages[0] != languages[1]),
            "accented_words": np.max([np.zeros(len(batch)), *accented], axis=0),
        }


def _other_side(words: Ragged, side: int, batch: TextBatch) -> Array:
    counts = batch.learned["counts"][entries_of(batch.learned["words"], words.values)]
    # The word itself may be the one that was counted on its own side.
    ratios = (counts[:, 1 - side] + 1) / np.maximum(counts[:, side], 1)
    means: Array = (sums(words, np.log(ratios)) / (words.lengths + _DOUBT)).round(6)
    return means


def _accented(texts: Texts) -> Array:
    return np.array(
        [
            0 if text.isascii() else len(_NOT_ENGLISH.findall(text.decode())) / (text.count(b" ") + _DOUBT)
            for text in texts.as_bytes()
        ],
        float,
    )
