"""Dropped records: what each reason means, its first records, and the finding for a run that drops too many."""

import csv
from collections.abc import Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from shardmill.report.summary import NOT_LOST, Counts, reasons_line
from shardmill.storage.blobs import Blob, Files

SHOWN_RECORDS = 3
_HEAD_BYTES = 1 << 16
_MEANINGS = {
    "empty": "The record, or one side of the pair, has no tokens.",
    "malformed": "The line is not a whole record of its format.",
    "no_text": "The field that should hold the text is missing, null or not text.",
    "lone_surrogate": "The text has half of a UTF-16 surrogate pair, which is no character.",
    "not_utf8": "The line has bytes that are not valid in the file's encoding.",
    "not_a_page": "The crawl's record is no HTML page, or the server answered with an error or a redirection.",
    "no_main_text": "The page has no main text.",
    "too_large": "The page or file is past one of the stated limits.",
    "not_sampled": "The mixture needs less than its source has. These records are sound, so they are not listed.",
    "packing_tail": "It lay in the last tokens of the set, which did not fill an item.",
    "no_messages": "The record lacks its list of messages, its prompt or an answer.",
    "wrong_shape": "Among fine-tuning records, it fits no known shape, or two, or is a plain document.",
    "no_assistant_turn": "The conversation has no answer to learn.",
    "empty_answer": "An answer has neither text nor a tool call.",
    "bad_message": "A message has an unknown role, no text, a part that is not text, or a bad weight or tool call.",
    "preference": "The record has a chosen answer or is rated as bad, and --preference chosen was not given.",
    "unwanted_answer": "The record rates its answer as bad.",
    "unwritten": "The chat template leaves out something that the record says, and --allow_unwritten does not name it.",
    "template_error": "The chat template rejects the conversation, or does not write its tool calls.",
    "turns_not_found": "The chat template merges or leaves out an answer, so its tokens cannot be labelled.",
    "added_token": "The text spells a token that the copied script adds to the vocabulary.",
    "no_label": "The first answer does not end within --seq_len.",
    "isolated_atom": "The frame gives its element's E0, and is not trained on.",
    "not_selected": "--select chose other frames.",
    "predicted": "A machine-learned force field made this step, and not DFT.",
    "no_count": "The frame does not start with its number of atoms.",
    "no_atoms": "The frame has no atoms.",
    "cut_short": "The file ends inside the frame.",
    "wrong_count": "The frame has another number of atom lines than it declares.",
    "over_limit": "The frame is past one of the stated limits.",
    "bad_columns": "Its atom lines do not have the declared columns.",
    "bad_number": "One of its values is not a number.",
    "unknown_element": "One of its atoms has no known chemical symbol.",
    "not_finite": "A position or label is NaN or infinite.",
    "bad_label": "A label has the wrong type or shape.",
    "mixed_axes": "Its positions and its forces are given in different axes.",
    "bad_cell": "Its cell or pbc cannot be read.",
    "unreadable": "ASE failed at this frame or an earlier one.",
    "singular_cell": "Its periodic cell has no volume.",
}
# Besides those of the steps, the reasons that a user asks for. Any other means that the record was unusable.
FILTERS = {"packing_tail", "no_label", "unwanted_answer", "no_main_text"}
# A filter is meant to drop records. But one that takes most of them was probably set wrong.
MOST_FILTERED = 0.5
# A smaller input counts as this large, so that a stray blank line in a tiny file is no finding.
SMALLEST_INPUT = 40


class Filter(NamedTuple):
    """What the report needs to know of a step."""

    meaning: str
    is_loss: bool


class Drop(NamedTuple):
    reason: str
    records: int
    meaning: str
    # The names of the files that list them: one, or one per head.
    listings: list[str]
    # The place of each of the first records, and the start of its text where that is known.
    first: list[tuple[str, str]]


def listing_name(reason: str) -> str:
    return f"dropped_{reason}.tsv"


def drops_of(
    dropped: Mapping[str, int], files: Files, excerpts: Mapping[str, Sequence[str]], filters: Mapping[str, Filter]
) -> list[Drop]:
    drops, meanings = [], _MEANINGS | {name: each.meaning for name, each in filters.items()}
    for reason, count in dropped.items():
        names = [name for name in files if name.rpartition("/")[2] == listing_name(reason)]
        parts = files[names[0]] if names else []
        first = list(zip_longest(_first_places(parts), excerpts.get(reason, []), fillvalue=""))
        drops.append(Drop(reason, count, meanings.get(reason, ""), names, first))
    return drops


def _first_places(parts: Sequence[Blob]) -> list[str]:
    heads = (part.array(0, min(part.size, _HEAD_BYTES)).tobytes() for part in parts[:SHOWN_RECORDS])
    lines = chain.from_iterable(head.decode(errors="surrogateescape").splitlines(keepends=True) for head in heads)
    header, *rows = list(islice(csv.reader(lines, delimiter="\t"), 1 + SHOWN_RECORDS)) or [[]]
    return [f"{file}, {header[1].removeprefix('source_')} {number}" for file, number, *_ in rows]


def loss_findings(counts: Counts, max_dropped: float, filters: Mapping[str, Filter]) -> list[str]:
    not_lost = NOT_LOST | {name for name, each in filters.items() if not each.is_loss}
    lost = {reason: count for reason, count in counts.dropped.items() if count and reason not in not_lost}
    unusable = {reason: count for reason, count in lost.items() if reason not in {*FILTERS, *filters}}
    if sum(lost.values()) > max(MOST_FILTERED, max_dropped) * counts.read:
        return [_finding("Dropped records", lost, counts.read)]
    if sum(unusable.values()) > max_dropped * max(counts.read, SMALLEST_INPUT):
        return [_finding("Records dropped as unusable", unusable, counts.read)]
    return []


def _finding(what: str, dropped: Mapping[str, int], read: int) -> str:
    total = sum(dropped.values())
    return (
        f"{what}: {total:,} of {read:,} ({100 * total / read:.3g}%), counted as {reasons_line(dropped)}. "
        "If you expect that, raise --max_dropped."
    )
