"""Turns the assistant's character ranges into a token mask. A token is included if it overlaps such a range."""

from dataclasses import replace

import numpy as np

from shardmill.corpus.chat.reading import Conversations
from shardmill.corpus.chat.rendering import Stretch
from shardmill.options.common import Engine
from shardmill.ragged import Array
from shardmill.text.engines import Encoded
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.spelling import reference_offsets, spelled_edges

_SLOW_REASON = "its tokens do not spell it exactly, so that only the reference can tell which are the assistant's"


def assistant_mask(
    conversations: Conversations, encoded: Encoded, tokenizer: FrozenTokenizer, engine: Engine
) -> tuple[Array, Encoded]:
    """One value per token, and `encoded` with a note of the text that took the slow path."""
    ids, slow_bytes = encoded.ids, 0
    mask = np.zeros(len(ids.values), bool)
    texts = conversations.documents.texts.as_bytes()
    for row, (text, answers) in enumerate(zip(texts, conversations.answers, strict=True)):
        edges = None if engine == "reference" else spelled_edges(tokenizer, text, ids[row])
        if edges is None:
            starts, stops = reference_offsets(tokenizer, text.decode()).T
            slow_bytes += len(text)
        else:
            starts, stops, answers = edges[:-1], edges[1:], _in_bytes(text, answers)
        of_row = mask[ids.offsets[row] : ids.offsets[row + 1]]
        for start, stop in answers:
            of_row[stops.searchsorted(start, side="right") : starts.searchsorted(stop)] = True
    if slow_bytes and engine != "reference":
        encoded = replace(encoded, slow_bytes=encoded.slow_bytes | {_SLOW_REASON: slow_bytes})
    return mask, encoded


def _in_bytes(text: bytes, stretches: list[Stretch]) -> list[Stretch]:
    if text.isascii():
        return stretches
    is_continuation = np.frombuffer(text, np.uint8) & 0xC0 == 0x80
    places = np.append(np.flatnonzero(~is_continuation), len(text))
    return [(int(places[start]), int(places[stop])) for start, stop in stretches]
