"""The stage that tokenizes documents, conversations and sentences."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import orjson

from shardmill.arrange.records import MASK
from shardmill.arrange.repeats import RECORD, write_keys
from shardmill.corpus.chat.masks import ANSWER_ENDS, labelled_tokens
from shardmill.corpus.chat.reading import UNWANTED, read_rendered
from shardmill.corpus.items import Wrapping
from shardmill.corpus.scripts import Sentences
from shardmill.formats.indexed import dtype_for
from shardmill.options.common import Engine
from shardmill.ragged import Array, Ragged, Texts, occurrences, offsets_of
from shardmill.readers.text.base import Fields, TextBatch, TextShard
from shardmill.readers.text.extracting import NO_MAIN_TEXT, NOT_A_PAGE
from shardmill.runtime.stage import stage
from shardmill.steps.drops import store_drops
from shardmill.steps.filtered import Filtered
from shardmill.steps.findings import tallied
from shardmill.steps.pairs.checks import as_uint16
from shardmill.storage.cache import Receipt, Sink
from shardmill.text.engines import Encoded, encode_in_portions, encode_texts
from shardmill.text.frozen import FrozenTokenizer
from shardmill.tokenization import TokenFacts, density


@stage(version=9)
def tokenize(
    sink: Sink, shard: TextShard, tokenizer: FrozenTokenizer, engine: Engine, unknown_id: int | None = None
) -> TokenFacts:
    """In: a shard of documents or conversations, or one side of its pairs. Out: the tokens of each. See `Tokens`."""
    if shard.holds_pairs:
        return _tokenize_side(sink, shard, tokenizer, engine)
    batch: TextBatch
    wrapping = Wrapping((), ())
    if shard.reader.keys.holds == "conversation":
        batch = conversations = read_rendered(shard)
        encoded, mask, answer_ends = labelled_tokens(conversations, tokenizer, engine)
        sink.array(MASK, mask)
        sink.array(ANSWER_ENDS, answer_ends)
        portions: Iterable[Encoded] = [encoded]
    elif isinstance(batch := shard.read(), Sentences):
        portions = [_joined_sentences(sink, encode_texts(tokenizer, batch.sentences, engine), batch.edges)]
    else:
        portions, wrapping = encode_in_portions(tokenizer, batch.texts, engine), Wrapping.usual(tokenizer)

    encoded, lengths = _store_tokens(sink, portions, wrapping, dtype_for(tokenizer.vocab_size), unknown_id)
    return _store_records(sink, shard, batch, encoded, lengths, batch.texts)


@stage(version=1)
def serialize(sink: Sink, shard: TextShard, added: Sequence[tuple[str, Receipt]]) -> TokenFacts:
    """In: a shard of records, and the measures to add as fields. Out: as for `tokenize`, with bytes for tokens.

    They are those of each record's line of JSON. So text is split, mixed and shuffled just as tokens are.
    """
    batch: TextBatch
    if shard.reader.keys.holds == "conversation":
        batch = conversations = read_rendered(shard)
        # Records that share a prompt go to one set.
        records, split_by = list(map(json.loads, batch.strings)), Texts.from_bytes(conversations.prompts)
    else:
        batch = shard.read()
        split_by = batch.texts
        records = [
            {"text": text} | fields | {"text": text} for text, fields in zip(batch.strings, batch.fields, strict=True)
        ]
    for name, measured in added:
        values = (
            dict(zip(measured["rows"].tolist(), measured[f"column_{name}"].tolist(), strict=True))
            if measured.blobs["rows"].rows
            else {}
        )
        for row, record in zip(batch.rows.tolist(), records, strict=True):
            record[name] = values.get(row)
    lines = Texts.from_bytes([_line(record) if record.get("text") != "" else b"" for record in records])
    as_ids = Encoded(
        Ragged(np.frombuffer(lines.data, np.uint8), offsets_of(lines.lengths)),
        "",
        spells_special=np.zeros(len(lines), bool),
    )
    encoded, lengths = _store_tokens(sink, [as_ids], Wrapping((), ()), "|u1", None)
    fields = list(dict.fromkeys(name for record in records for name in record))
    return {**_store_records(sink, shard, batch, encoded, lengths, split_by), "fields": fields}


def _line(record: Fields) -> bytes:
    try:
        return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError:
        # Another field may hold a lone surrogate or a huge integer.
        return json.dumps(record, ensure_ascii=False).encode(errors="replace") + b"\n"


def _store_records(
    sink: Sink, shard: TextShard, batch: TextBatch, encoded: Encoded, lengths: Array, split_by: Texts
) -> TokenFacts:
    sink.array("rows", batch.rows.astype(np.uint32))
    sink.array("hashes", split_by.hashes())
    kept = batch.dropping("empty", lengths == 0)
    write_keys(sink, RECORD, kept.texts.fingerprints(), kept.rows)
    return _facts(sink, shard, kept, batch.texts, batch.rows, encoded, lengths)


def _store_tokens(
    sink: Sink, portions: Iterable[Encoded], wrapping: Wrapping, dtype: str, unknown_id: int | None
) -> tuple[Encoded, Array]:
    """With the usual wrapping, they are most often the output as they stand. Returns the rest, and their lengths."""
    special, columns, slow_bytes = [], [], Counter[str]()
    with sink.appending("tokens", dtype) as append:
        for encoded in portions:
            ids, lengths = encoded.ids, encoded.ids.lengths
            append(wrapping.around(Ragged(ids.values, offsets_of(lengths[lengths > 0]))).values)
            last_ids = np.full(len(ids), -1)
            last_ids[lengths > 0] = ids.values[ids.offsets[1:][lengths > 0] - 1]
            columns.append((lengths, last_ids, occurrences(ids.values, ids.offsets[:-1], lengths, unknown_id)))
            special.append(encoded.spells_special)
            slow_bytes.update(encoded.slow_bytes)
    lengths, last_ids, unknown = map(np.concatenate, zip(*columns, strict=True))
    sink.array("starts", offsets_of(lengths + wrapping.added * (lengths > 0))[:-1] + len(wrapping.before))
    for name, column in ("lengths", lengths), ("last_ids", last_ids), ("unknown", unknown):
        sink.array(name, column.astype(np.int32))
    sink.array("wrapping", np.array([*wrapping.before, -1, *wrapping.after]))
    return replace(encoded, spells_special=np.concatenate(special), slow_bytes=dict(slow_bytes)), lengths


def _joined_sentences(sink: Sink, sentences: Encoded, edges: Array) -> Encoded:
    """The documents, of which number `i` is the sentences from `edges[i]` up to `edges[i + 1]`."""
    sink.array("sentence_offsets", sentences.ids.offsets)
    sink.array("sentence_edges", edges)
    ids = Ragged(sentences.ids.values, sentences.ids.offsets[edges])
    return replace(sentences, ids=ids, spells_special=np.diff(offsets_of(sentences.spells_special)[edges]) > 0)


def _tokenize_side(sink: Sink, side: TextShard, tokenizer: FrozenTokenizer, engine: Engine) -> TokenFacts:
    """A row without a sentence gets an empty one, so that the two sides correspond by position."""
    batch, rows = side.read(), np.arange(sum(lines for _, lines in side.inputs[0].measures))
    sentences, is_record = batch.texts, np.ones(len(rows), bool)
    if len(batch) < len(rows):
        starts, stops = np.zeros((2, len(rows)), np.int64)
        starts[batch.rows], stops[batch.rows] = sentences.starts, sentences.stops
        sentences = Texts(sentences.data, starts, stops)
        is_record = np.isin(rows, np.concatenate([batch.rows, *batch.dropped.values()]))
    encoded = encode_texts(tokenizer, sentences, engine)
    sink.ragged("tokens", encoded.ids)
    sink.array("hashes", sentences.fingerprints())
    sink.array("bytes", as_uint16(sentences.lengths))
    sink.array("is_record", is_record)
    sink.array("spells_special", np.flatnonzero(encoded.spells_special))
    return _facts(sink, side, batch, sentences, rows, encoded, encoded.ids.lengths)


def _facts(
    sink: Sink, shard: TextShard, kept: TextBatch, texts: Texts, rows: Array, encoded: Encoded, lengths: Array
) -> TokenFacts:
    on_purpose = {Filtered.name, UNWANTED, NOT_A_PAGE, NO_MAIN_TEXT, "empty", *(each.reason for each in shard.rewrites)}
    broken = [int(found[0]) for reason, found in kept.dropped.items() if reason not in on_purpose]
    return {
        **store_drops(sink, len(kept), kept.dropped),
        "first_broken": sorted(broken)[:1],
        "spells_special": tallied(rows, encoded.spells_special),
        "density": density(texts, lengths),
        "tokens": int(lengths.sum()),
        "engine": encoded.engine,
        "warnings": encoded.warnings,
        "slow_bytes": encoded.slow_bytes,
        "fields": [],
    }
