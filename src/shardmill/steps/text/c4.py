"""The step `c4`, with the rules of Raffel et al. (2020), section 2.2."""

import re
from collections.abc import Sequence

import numpy as np

from shardmill.ragged import Texts
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, Rewrite, Step, step

_CITATION = re.compile(r"\[(?:\d*|edit|citation needed)]")
_BOILERPLATE = (
    "javascript",
    "terms of use",
    "privacy policy",
    "cookie policy",
    "uses cookies",
    "use of cookies",
    "use cookies",
)
_LONGEST_WORD = 1000


@step(version=1)
class C4(Measure[TextBatch]):
    """Removes citation marks and lines of boilerplate. Then drops a document with few sentences, `{` or lorem ipsum."""

    min_sentences: int = 5
    max_curly_brackets: int = 0
    max_lorem_ipsum: int = 0
    words_per_line: int = 3
    # Whether a line must end in punctuation.
    terminal_punctuation: bool = True

    def settled(self, earlier: Sequence[Step]) -> list[Step]:
        return [C4Lines(fewest_words=self.words_per_line, terminal_punctuation=self.terminal_punctuation), self]

    def measure(self, batch: TextBatch) -> Columns:
        return {
            "sentences": batch.prose.sentences,
            "curly_brackets": np.array([text.count(b"{") for text in batch.texts.as_bytes()]),
            "lorem_ipsum": np.array([text.lower().count(b"lorem ipsum") for text in batch.texts.as_bytes()]),
        }


@step(version=1)
class C4Lines(Rewrite[TextBatch]):
    """The first half of `c4`."""

    fewest_words: int
    terminal_punctuation: bool

    may_hide_text = False

    def rewrite(self, batch: TextBatch) -> TextBatch:
        cleaned = batch.with_texts(Texts.from_strings(map(self._cleaned, batch.strings, batch.texts.as_bytes())))
        return cleaned.dropping("no_line_left", cleaned.texts.lengths == 0)

    def _cleaned(self, text: str, encoded: bytes) -> str:
        # Each rule is tried on the whole text first, since most texts have no line that it applies to.
        lower, fewest = encoded.lower(), self.fewest_words
        lines = [line.strip() for line in text.splitlines() if len(line.split(None, fewest)) >= fewest]
        if max(map(len, lines), default=0) > _LONGEST_WORD:
            lines = [
                line for line in lines if len(line) <= _LONGEST_WORD or max(map(len, line.split())) <= _LONGEST_WORD
            ]
        if "[" in text:
            lines = [_CITATION.sub("", line) for line in lines]
        if self.terminal_punctuation:
            lines = [line for line in lines if line.endswith((".", "?", "!", '"', "'")) and not line.endswith("...")]
        if b"cookie" in lower or any(phrase.encode() in lower for phrase in _BOILERPLATE[:3]):
            lines = [line for line in lines if not any(map(line.lower().__contains__, _BOILERPLATE))]
        return "\n".join(lines).strip()


# Its drops are those of the step that the user has named.
C4Lines.name = C4.name
