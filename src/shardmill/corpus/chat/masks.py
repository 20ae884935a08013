"""From rendered conversations to ids and a mask. A token is in the mask if it overlaps what the assistant says."""

from dataclasses import replace

import numpy as np

from shardmill.corpus.chat.quoting import Quoting
from shardmill.corpus.chat.reading import Conversations
from shardmill.corpus.chat.turns import Answer
from shardmill.options.common import Engine
from shardmill.ragged import Array, Ragged
from shardmill.text.engines import Encoded, encode_ids
from shardmill.text.engines.reference import replace_rows
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.mixed import encode_mixed
from shardmill.text.spelling import reference_offsets, spelled_edges

# In a receipt, the last of what `labelled_tokens` gives.
ANSWER_ENDS = "answer_ends"
_SLOW_REASON = "its tokens do not spell it exactly, so that only the reference can tell which are the assistant's"


def labelled_tokens(batch: Conversations, tokenizer: FrozenTokenizer, engine: Engine) -> tuple[Encoded, Array, Array]:
    """The ids, a mask with one value per token, and among all the tokens the place after each labelled answer."""
    texts, parsing = batch.texts, tokenizer.parsing()
    encoded, slow_bytes = encode_ids(parsing, texts, engine), 0
    quoting = Quoting(tokenizer.special_tokens())
    redone: dict[int, Array] = {}
    ranges, ends, first = [], [], 0
    for row, (text, (answers, _, hidden)) in enumerate(zip(texts.as_bytes(), batch.turns, strict=True)):
        ids = encoded.ids[row]
        edges = None if engine == "reference" or hidden else spelled_edges(tokenizer, text, ids)
        if edges is not None:
            starts, stops, answers = edges[:-1], edges[1:], _in_bytes(text, answers)
        else:
            slow_bytes += len(text)
            meant = [found.span() for found in quoting.pattern.finditer(hidden or text.decode())]
            # A normalizer can make a special token out of other characters.
            if hidden or (not tokenizer.parses_special and _count_special(tokenizer, ids) > len(meant)):
                ids, offsets = encode_mixed(tokenizer, text.decode(), meant)
                redone[row] = ids
            else:
                offsets = reference_offsets(parsing, text.decode())
            starts, stops = offsets.T
        for answer in answers:
            ranges += [
                (first + stops.searchsorted(start, side="right"), first + starts.searchsorted(stop))
                for start, stop in answer
            ]
            ends.append(ranges[-1][1])
        first += len(ids)
    mask = np.zeros(first, bool)
    for start, stop in ranges:
        mask[start:stop] = True
    if redone:
        chosen = np.isin(np.arange(len(texts)), list(redone))
        encoded = replace(
            encoded, ids=replace_rows(encoded.ids, chosen, Ragged.from_rows([*map(list, redone.values())]))
        )
    if slow_bytes and engine != "reference":
        encoded = replace(encoded, slow_bytes=encoded.slow_bytes | {_SLOW_REASON: slow_bytes})
    spells_special = np.array([each.spells_special for each in batch.turns], bool)
    return replace(encoded, spells_special=spells_special), mask, np.array(ends, np.int64)


def _count_special(tokenizer: FrozenTokenizer, ids: Array) -> int:
    return int(np.isin(ids, list(tokenizer.special_tokens().values())).sum())


def _in_bytes(text: bytes, answers: list[Answer]) -> list[Answer]:
    if text.isascii():
        return answers
    is_continuation = np.frombuffer(text, np.uint8) & 0xC0 == 0x80
    places = np.append(np.flatnonzero(~is_continuation), len(text))
    return [[(int(places[start]), int(places[stop])) for start, stop in answer] for answer in answers]
