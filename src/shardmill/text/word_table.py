"""Each line as numbers into a list of distinct words, so that later steps handle each word once."""

from shardmill.ragged import Ragged, Texts
from shardmill.text.engines import SMALLEST_TUNED_BYTES


def number_words(texts: Texts, tuned: bool) -> tuple[Ragged, list[str]]:
    """Words are numbered as they appear. ASCII whitespace ends one, for tokenizers and fairseq alike."""
    if tuned and len(texts.data) >= SMALLEST_TUNED_BYTES:
        from shardmill.text.word_table_kernel import number_words_tuned

        return number_words_tuned(texts)
    numbers: dict[bytes, int] = {}
    spans = zip(texts.starts.tolist(), texts.stops.tolist(), strict=True)
    rows = [
        [numbers.setdefault(word, len(numbers)) for word in texts.data[start:stop].split()] for start, stop in spans
    ]
    return Ragged.from_rows(rows), [word.decode() for word in numbers]
