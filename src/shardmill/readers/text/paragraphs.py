"""Plain text in which blank lines part the documents, and the sign of text that must not be read by line."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from shardmill.readers.text.base import BrokenRecord, decoded
from shardmill.readers.text.records import Numbered, RecordReader
from shardmill.storage.inputs.sources import Source

_SAMPLE_BYTES = 1 << 15
_USUAL_WIDTHS = range(40, 133)
_FEWEST_LINES = 20


class Paragraphs(RecordReader):
    """Plain text with blank lines between the documents, for --document paragraph."""

    def recognises(self, source: Source) -> bool:
        return self.keys.document == "paragraph"

    def records(self, source: Source) -> Iterator[Numbered]:
        with source.stream() as stream:
            for is_text, run in groupby(enumerate(stream, 1), lambda numbered: bool(numbered[1].strip())):
                if is_text:
                    numbers, lines = zip(*run, strict=True)
                    try:
                        yield numbers[0], {self.keys.names[0]: decoded(b" ".join(line.strip() for line in lines))}
                    except BrokenRecord as fault:
                        yield numbers[0], fault


def wrapping_width(source: Source) -> int:
    """The width at which the lines break in the middle of sentences, or 0 if they do not."""
    start = max(source.start, (source.stop - _SAMPLE_BYTES) // 2)
    sample = source.read(start, min(source.stop, start + _SAMPLE_BYTES)).decode(errors="replace")
    lines = [line.rstrip() for line in sample.split("\n")[1:-1]]
    breaks = [(line, after.split()[0]) for line, after in pairwise(lines) if line and after]
    if len(breaks) < _FEWEST_LINES:
        return 0
    width = sorted(len(line) for line, _ in breaks)[len(breaks) * 19 // 20]
    # The next word would not have fitted, and the sentence goes on.
    full = sum(len(line) + 1 + len(word) > width - 3 and line[-1] not in ".!?" for line, word in breaks)
    with_full_stop = sum(bool(re.search(r"\w[.!?] +\w", line)) for line, _ in breaks)
    return width if width in _USUAL_WIDTHS and full > 0.6 * len(breaks) and with_full_stop > 0.1 * len(breaks) else 0
