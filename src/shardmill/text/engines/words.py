"""Cutting texts into words: the units that are encoded once and cached."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardmill.jit import kernel
from shardmill.ragged import Array, Texts
from shardmill.text.engines.alphabet import WHITESPACE
from shardmill.text.engines.intrinsics import STRIDE, distance_to_space

# Few enough that a batch's cache entries are still in the processor's cache when they are gathered.
BATCH_WORDS = 1 << 14
BATCH_BYTES = 1 << 19


@dataclass(frozen=True)
class WordBatch:
    """Consecutive words. `text_ends` counts the words up to the end of each text that ends among them."""

    words: Texts
    text_ends: Array


def _whitespace_endings() -> Array:
    """Whether two bytes can be the end of a whitespace character. A false yes only makes a longer word."""
    endings = np.zeros((256, 256), np.bool_)
    # Older regex engines count U+180E too.
    for character in WHITESPACE + "\u180e":
        *before, last = character.encode()
        endings[last, before[-1] if before else slice(None)] = True
    return endings


_WHITESPACE_ENDINGS = _whitespace_endings()


def batches_of_words(texts: Texts, cuts_lines: bool = False) -> Iterator[WordBatch]:
    """The words of all texts, in order. Their data has `STRIDE` spare bytes at its end."""
    padded = texts.data + bytes(STRIDE)
    data = np.frombuffer(padded, np.uint8)
    starts, stops = texts.starts.astype(np.int64), texts.stops.astype(np.int64)
    done = position = 0
    while done < len(texts):
        word_starts, word_stops, text_ends, position = _cut(
            data, starts[done:], stops[done:], position, _WHITESPACE_ENDINGS, ord("\n" if cuts_lines else " ")
        )
        done += len(text_ends)
        yield WordBatch(Texts(padded, word_starts, word_stops), text_ends)


@kernel
def _cut(
    data: Array, starts: Array, stops: Array, resume: int, whitespace_endings: Array, other: int
) -> tuple[Array, Array, Array, int]:
    """One batch, from `resume` bytes into the first text. Also returns where the next one resumes.

    Invariant: a text's words concatenate to the text, and every cut is just before a space or `other` that
    follows something other than whitespace. `TokenizerParts` admits only tokenizers that cannot see across such a cut.
    """
    word_starts = np.empty(BATCH_WORDS, np.int64)
    word_stops = np.empty(BATCH_WORDS, np.int64)
    text_ends = np.empty(len(starts), np.int64)
    count = size = 0
    for text in range(len(starts)):
        start, stop = starts[text] + resume, stops[text]
        resume = 0
        while start < stop:
            if count == BATCH_WORDS or size >= BATCH_BYTES:
                return word_starts[:count], word_stops[:count], text_ends[:text], start - starts[text]
            end = start + 1
            while end < stop:
                distance = distance_to_space(data, end, other)
                end += distance
                if distance < STRIDE:
                    if not whitespace_endings[data[end - 1], data[end - 2]]:
                        break
                    end += 1
            end = min(end, stop)
            word_starts[count], word_stops[count] = start, end
            count += 1
            size += end - start
            start = end
        text_ends[text] = count
    return word_starts[:count], word_stops[:count], text_ends, 0
