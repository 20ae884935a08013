"""The sentences of one side, and those of an evaluation set."""

import unicodedata

from shardmill.ragged import Texts
from shardmill.storage.inputs.lines import read_lines, stripped
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.tsv import tsv_column


def read_sentences(shard: Shard, column: int | None) -> Texts:
    lines = read_lines(shard)
    return stripped(lines.texts if column is None else tsv_column(lines, column))


def evaluation_sentences(shard: Shard) -> Texts:
    """Each line, and each of its tab-separated fields."""
    lines = read_lines(shard).texts.strings()
    sentences = {field.strip() for line in lines for field in (line, *line.split("\t"))} - {""}
    # A set that was saved on another system may compose its accents differently.
    sentences |= {unicodedata.normalize(form, sentence) for sentence in sentences for form in ("NFC", "NFD")}
    return Texts.from_strings(sentences)
