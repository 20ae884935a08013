"""A side's dictionary, from the counts of its training shards, and the ids that it gives a shard's symbols."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shardmill.asm.facts import Dictionary, Symbols
from shardmill.formats import fairseq_dictionary
from shardmill.formats.fairseq_dictionary import UNK, Entries
from shardmill.ragged import Ragged
from shardmill.storage.cache import Receipt


@dataclass(frozen=True)
class DictionaryRule:
    threshold: int
    size: int
    padding_factor: int
    # The entries of a dictionary that is used as it is.
    given: Entries | None


def summed_counts(shards: Iterable[Receipt], name: str) -> Counter[str]:
    """Each shard has stored its own counts under `name`, as a JSON object."""
    counts: Counter[str] = Counter()
    for shard in shards:
        counts.update(json.loads(shard.text(name)))
    return counts


def entries_for(training: Iterable[Symbols], rule: DictionaryRule) -> Entries:
    if rule.given is not None:
        return rule.given
    counts = summed_counts(training, "counts")
    return fairseq_dictionary.from_counts(counts, rule.threshold, rule.size, rule.padding_factor)


def look_up(shard: Symbols, dictionary: Dictionary, dtype: str) -> tuple[Ragged, int]:
    """The ids of each line, and how many of its symbols the dictionary lacks."""
    ids = fairseq_dictionary.ids_of(fairseq_dictionary.parse("the dictionary", dictionary.text("txt")))
    counts, lines = json.loads(shard.text("counts")), shard.ragged("symbols")
    id_of_number = np.array([ids.get(symbol, UNK) for symbol in counts], dtype)
    unknown = sum(times for symbol, times in counts.items() if symbol not in ids)
    return Ragged(id_of_number[lines.values], lines.offsets), unknown
