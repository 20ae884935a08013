"""The pairs of one shard, as spans of its two sides' tokens, and what the checks count among them."""

import numpy as np

from shardmill.arrange.records import SizeFacts, store_sizes
from shardmill.arrange.repeats import RECORD, are_kept, write_keys
from shardmill.ragged import is_among, occurrences
from shardmill.report.plots import Bins, StoredBins
from shardmill.report.summary import CountFacts
from shardmill.steps.drops import first_reasons, store_drops
from shardmill.steps.findings import Tally, tallied
from shardmill.steps.pairs.checks import EXTREME_RATIO, as_uint16, exceeds_ratio, pair_hashes
from shardmill.storage.cache import Receipt, Sink
from shardmill.tlm.items import ItemLayout, PairForm
from shardmill.tokenization import Tokens

# The source and the target of a shard.
Sides = tuple[Tokens, Tokens]
# A shard's sound pairs: their `rows`, the `starts` and `lengths` of their tokens, and `marks` for the checks.
Pairs = Receipt[CountFacts]


class CutFacts(SizeFacts):
    """What the checks count among the final pairs. Lengths are those before truncation."""

    identical: Tally
    unknown: Tally
    spells_special: Tally
    truncated: Tally
    ratio: Tally
    uncut_tokens: int
    source: StoredBins
    target: StoredBins


# The final pairs: their `lengths` after truncation, their `sizes` in the output, and, if steps have dropped some of the
# sound pairs, their `places` among those.
Cuts = Receipt[CutFacts]


def store_pairs(sink: Sink, sides: Sides, layout: ItemLayout, unknown_id: int | None) -> CountFacts:
    tokens = [layout.side(side.ragged("tokens")) for side in sides]
    starts, lengths = layout.side_spans(tokens)
    failing = [(reason, side[f"dropped_{reason}"]) for side in sides for reason in side.facts["dropped"]]
    if not layout.is_legacy:
        failing.append(("empty", np.flatnonzero(np.minimum(*lengths.T) == 0)))
    rows, dropped = first_reasons(np.flatnonzero(sides[0]["is_record"]), failing)

    starts, lengths = starts.take(rows, axis=0), lengths.take(rows, axis=0)
    source, target = (side["hashes"].take(rows, axis=0) for side in sides)
    unknown = sum(occurrences(tokens[side].values, starts[:, side], lengths[:, side], unknown_id) for side in (0, 1))
    special = is_among(rows, np.union1d(*(side["spells_special"] for side in sides)))
    sink.array("rows", rows.astype(np.uint32))
    sink.array("starts", starts)
    sink.array("lengths", lengths)
    sink.array("marks", as_uint16(np.column_stack([(source == target).all(axis=1), unknown, special])))
    write_keys(sink, RECORD, pair_hashes(source, target), rows)
    return store_drops(sink, len(rows), dropped)


def store_cuts(sink: Sink, pairs: Pairs, kept: Receipt[CountFacts], form: PairForm) -> CutFacts:
    rows, lengths, marks = pairs["rows"], pairs["lengths"], pairs["marks"]
    # Copies count too, as they do for `corpus`, since the share of such records shows how the input was written.
    is_copy = is_among(rows, kept["dropped_duplicate"]) if "dropped_duplicate" in kept.blobs else False
    is_kept = are_kept(kept, rows) if kept.facts["kept"] < len(rows) else np.ones(len(rows), bool)
    special = tallied(rows, marks[:, 2] * (is_kept | is_copy))
    if not is_kept.all():
        places = np.flatnonzero(is_kept)
        rows, lengths, marks = rows[places], lengths[places], marks[places]
        sink.array("places", places)
    cut = form.truncated(lengths)
    sink.array("lengths", cut)
    identical, unknown, _ = marks.T
    source_lengths, target_lengths = np.minimum(lengths, 2 * form.max_pos - 1).T
    return {
        **store_sizes(sink, form.sizes(cut)),
        "identical": tallied(rows, identical),
        "unknown": tallied(rows, unknown),
        "spells_special": special,
        "truncated": tallied(rows, np.logical_or(*(cut < lengths).T)),
        "ratio": tallied(rows, exceeds_ratio(lengths, EXTREME_RATIO)),
        "uncut_tokens": int(lengths.sum()),
        "source": Bins.of(source_lengths).stored(),
        "target": Bins.of(target_lengths).stored(),
    }
