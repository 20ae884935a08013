"""The step `gopher_quality`, with the thresholds of Rae et al. (2021), appendix A.1.1."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, Step, step
from shardmill.steps.text.language import Language
from shardmill.text.prose import HAS_LETTER, IS_PUNCTUATION
from shardmill.text.word_hashes import word_hash

# The English ones are Gopher's. The others are as common in their languages, whose words are about as long.
_STOP_WORDS = {
    "en": "the be to of and that have with",
    "de": "der die das und ist zu mit von",
    "fr": "le la les de et est que des",
    "es": "el la los de y que en con",
    "pt": "o a os de e que em com",
    "it": "il la di e che per con un",
    "nl": "de het een van en is dat met",
    "sv": "och att det som en är på med",
    "da": "og at det som en er på med",
    "nb": "og at det som en er på med",
    "pl": "i w na się z do że nie",
    "cs": "a v se na je že s z",
    "ro": "și de la în cu că pe este",
    "ru": "и в не на что с по это",
    "uk": "і в не на що з до це",
    "id": "yang dan di dengan untuk dari ini itu",
}
# Prose of this many characters that has no stop word is hardly ever in the expected language.
_LONG_TEXT = 500
_MOST_FOREIGN = 0.2


@step(version=1)
class GopherQuality(Measure[TextBatch]):
    """Drops a document that does not look like prose, by its words, symbols, bullets and stop words."""

    min_words: int = 50
    max_words: int = 100_000
    min_word_length: float = 3
    max_word_length: float = 10
    max_hashes_per_word: float = 0.1
    max_ellipses_per_word: float = 0.1
    max_bullet_lines: float = 0.9
    max_ellipsis_lines: float = 0.3
    min_words_with_letters: float = 0.8
    min_stop_words: int = 2
    # By default, those of the languages that an earlier `language` step keeps, or else the English ones.
    stop_words: tuple[str, ...] = ()

    def settled(self, earlier: Sequence[Step]) -> list[Step]:
        languages = [each for before in earlier if isinstance(before, Language) for each in before.languages]
        if self.stop_words or not self.min_stop_words or not languages:
            return [self]
        if unknown := [each for each in languages if each not in _STOP_WORDS]:
            raise ValueError(
                f"gopher_quality is made for English, and has no stop words for `{unknown[0]}`. Give the steps one by "
                "one, and that one as gopher_quality,stop_words=WORD+WORD+… with thresholds that suit the language"
            )
        return [
            replace(self, stop_words=tuple(sorted({word for each in languages for word in _STOP_WORDS[each].split()})))
        ]

    def measure(self, batch: TextBatch) -> Columns:
        prose, texts = batch.prose, batch.strings
        is_word = ~prose.has(IS_PUNCTUATION)
        words, stop_words = prose.total(is_word), np.zeros(len(batch), np.int64)
        for word in set(self.stop_words or _STOP_WORDS["en"].split()):
            stop_words += (
                np.diff(np.flatnonzero(prose.words.values == word_hash(word)).searchsorted(prose.words.offsets)) > 0
            )
        bullets, ellipses = np.array(list(map(_shares_of_lines, texts))).T
        return {
            "words": words,
            "word_length": prose.total(prose.lengths * is_word) / np.maximum(1, words),
            "hashes_per_word": prose.per_word([text.count("#") for text in texts]),
            "ellipses_per_word": prose.per_word([text.count("...") + text.count("…") for text in texts]),
            "bullet_lines": bullets,
            "ellipsis_lines": ellipses,
            "words_with_letters": prose.per_word(prose.total(prose.has(HAS_LETTER))),
            "stop_words": stop_words,
            "is_foreign": (stop_words < 2) & (batch.texts.lengths >= _LONG_TEXT),
        }

    def objection(self, means: Mapping[str, float]) -> str:
        if self.stop_words or not self.min_stop_words or means["is_foreign"] <= _MOST_FOREIGN:
            return ""
        return (
            f"gopher_quality is made for English, but {means['is_foreign']:.0%} of the documents lack English stop "
            "words, and would be dropped. Put a step such as language,keep=en or language,keep=de before it, or give "
            "it stop_words=WORD+WORD+…"
        )


def _shares_of_lines(text: str) -> tuple[float, float]:
    """Those that start with a bullet, and those that end in an ellipsis."""
    lines = list(map(str.strip, text.splitlines()))
    joined = "\n".join(["", *lines, ""])
    bullets, ellipses = joined.count("\n-") + joined.count("\n•"), joined.count("...\n") + joined.count("…\n")
    return bullets / len(lines), ellipses / len(lines)
