"""What the checks have found in one head's frames: its findings, its warnings and flagged.tsv."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from shardmill.atoms.dataset_statistics import StatisticsFacts, Sums
from shardmill.atoms.heads import UNNAMED
from shardmill.atoms.input_checks import file_findings
from shardmill.atoms.inputs import Locator
from shardmill.atoms.order import Order, ShardOrder
from shardmill.atoms.parsed import ParsedShard, isolated_atoms, isolated_energies
from shardmill.atoms.plan import Head
from shardmill.atoms.plots import Scattered, label_counts
from shardmill.errors import printable, redact
from shardmill.frames.batch import symbols
from shardmill.frames.units import Units
from shardmill.ragged import Array, is_among
from shardmill.steps.frames.all_frames import column_of, input_places
from shardmill.steps.frames.base import Check, Flags, Found, counted
from shardmill.steps.frames.empty_labels import Unlabelled, is_notable
from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.shards import Span, locate

_ROWS_AT_ONCE = 1 << 16
# In eV. Two runs of one calculation may differ by this much.
_SAME_ENERGY = 1e-3
# Where the findings about the E0s stand among those of the checks. See `Check.rank`.
_ISOLATED_RANK, _FIT_RANK = 30, 70


@dataclass(frozen=True)
class PreparedHead:
    """One head, after its frames have been through the stages."""

    head: Head
    parsed: list[ParsedShard]
    locator: Locator
    order: Order
    scattered: list[Scattered]
    # Each shard's share of the statistics, and statistics.json. Both are empty without --compute_statistics.
    sums: list[Receipt[Sums]]
    statistics: Receipt[StatisticsFacts] | None
    warnings: list[str]

    @property
    def frames(self) -> int:
        return sum(self.order.facts["sets"].values())

    @cached_property
    def flagged(self) -> dict[str, list[Blob]]:
        """By check, the parts of its rows in flagged.tsv."""
        names = (check.name for check in self.head.checks if check.is_always_listed or self.finding_of(check))
        return {name: parts for name in names if (parts := stored_flags([self.order, *self.scattered], name))}

    def finding_of(self, check: Check) -> str:
        parts = stored_flags([self.order, *self.scattered], check.name)
        facts = self.order.facts["compared"].get(check.name)
        if not parts and not facts:
            return ""
        first, value, limit, _ = parts[0].array(0, 1)[0].tolist() if parts else [0.0] * 4
        found = Found(
            flagged=sum(part.rows for part in parts),
            place=self.locator.place_of(int(first)) if parts else "",
            value=value,
            limit=limit,
            facts=facts,
            frames=self.frames,
            labelled=label_counts(self.scattered),
            units=Units.of(self.head.options),
            place_of=self.locator.place_of,
            file_of=self.locator.file_of,
        )
        return check.finding(found)


def stored_flags(holders: Sequence[Receipt], name: str) -> list[Blob]:
    return [part for holder in holders if (part := holder.blobs.get(f"flagged_{name}"))]


def store_flags(sink: Sink, name: str, flags: Flags, is_written: Array, first_frame: int = 0) -> None:
    """A row of frame number, value, limit and excess for each flagged frame that is written."""
    rows = np.flatnonzero(flags.marks)
    if len(rows := rows[is_written[rows]]):
        values, limits, excess = (np.broadcast_to(each, flags.marks.shape)[rows] for each in flags[1:4])
        # Rounded, since a last bit that varies with the engine must not change the order.
        excess = excess.clip(max=1e30).astype(np.float32)
        sink.array(f"flagged_{name}", np.column_stack([first_frame + rows, values, limits, excess]).astype(float))


def write_flagged(
    path: Path, parts: dict[str, list[Blob]], parsed: Sequence[ParsedShard], spans: Sequence[Span]
) -> None:
    """A row for each finding on each frame, the worst first."""
    frames, values, _, excess = np.concatenate(
        files.in_threads(lambda blob: blob.array(), [blob for blobs in parts.values() for blob in blobs])
    ).T
    names, findings = list(parts), np.repeat(np.arange(len(parts), dtype=np.uint8), list(flag_counts(parts).values()))
    span_numbers, numbers = locate(spans, input_places(parsed)[frames.astype(np.int64)])
    file_cells = [text_cell(redact(span.file)) for span in spans]
    worst_first = np.argsort(-excess, kind="stable")
    with path.open("w", encoding="utf-8", newline="") as stream:
        stream.write("file\tframe\tfinding\tvalue\n")
        for start in range(0, len(frames), _ROWS_AT_ONCE):
            rows = worst_first[start : start + _ROWS_AT_ONCE]
            # Millions of duplicates share a few values, so each is formatted once.
            distinct, value_numbers = np.unique(values[rows] + 0.0, return_inverse=True)
            value_cells = list(map(_number_cell, distinct.tolist()))
            columns = (each.tolist() for each in (span_numbers[rows], numbers[rows], findings[rows], value_numbers))
            lines = [
                f"{file_cells[span]}\t{number}\t{names[finding]}\t{value_cells[value]}\n"
                for span, number, finding, value in zip(*columns, strict=True)
            ]
            stream.write("".join(lines))


def text_cell(text: str) -> str:
    """A spreadsheet takes this for one cell of text and no formula, even if it also splits at commas and semicolons."""
    text = printable(text).replace("\t", "\\t").replace("\n", "\\n")
    text = f"'{text}" if re.match(r"\s*[=+\-@]", text) else text
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[",;]|\s[=+\-@]', text) else text


def _number_cell(value: float) -> str:
    return "" if math.isnan(value) else f"{round(value, 9):.6g}"


def flag_counts(parts: dict[str, list[Blob]]) -> dict[str, int]:
    return {name: sum(blob.rows for blob in blobs) for name, blobs in parts.items()}


def findings_of(prepared: PreparedHead) -> list[str]:
    head, training = prepared.head, prepared.parsed[prepared.head.training]
    ranked = [(check.rank, prepared.finding_of(check)) for check in head.checks]
    ranked += [(_ISOLATED_RANK, each) for each in _isolated_findings(head, training, prepared.locator)]
    ranked.append((_FIT_RANK, _fit_finding(prepared)))
    of_files = file_findings(head, prepared.parsed, writes_unlabelled=Unlabelled.name in prepared.flagged)
    return [*of_files, *(finding for _, finding in sorted(ranked, key=lambda each: each[0]) if finding)]


def _isolated_findings(head: Head, training: list[ParsedShard], locator: Locator) -> Iterator[str]:
    """About the frames that give the E0s, or that look as if they should."""
    yield from _conflicting_e0s(training, locator)
    # A free atom under any other name may be meant for training, and is a fault only where it skews the fit.
    is_fitted = head.statistics.fit_energies and not isolated_atoms(training)
    missed = [
        (number, lone)
        for number, shard in enumerate(training)
        for lone in shard.facts["lone"]
        if is_fitted or "isolated" in lone["config_type"].lower()
    ]
    if missed:
        (number, first), names = missed[0], list(dict.fromkeys(lone["config_type"] for _, lone in missed))
        yield (
            "Single atoms that give no E0s, because their config_type is not IsolatedAtom: "
            f"{sum(lone['count'] for _, lone in missed):,}. The first is at {locator.in_shard(number, first['row'])}. "
            "As in MACE, they are ordinary training frames. To take their energies as the E0s, pass "
            f"--isolated_atom_types {shlex.join(names)}."
        )


def _conflicting_e0s(training: list[ParsedShard], locator: Locator) -> Iterator[str]:
    located = [(number, atom) for number, shard in enumerate(training) for atom in shard.facts["isolated"]]
    last = isolated_energies(training)
    overruled = [(n, atom) for n, atom in located if abs(atom["energy"] - last[atom["element"]]) > _SAME_ENERGY]
    elements_by_head: dict[str, set[int]] = defaultdict(set)
    for _, atom in located:
        elements_by_head[atom["head"] or UNNAMED].add(atom["element"])
    if len(elements_by_head) > 1 and (overruled or any(own != last.keys() for own in elements_by_head.values())):
        number, atom = (overruled or located)[0]
        yield (
            f"Isolated atoms of several heads ({', '.join(elements_by_head)}) share one table of E0s, in which the "
            f"last frame for each element wins. The first is at {locator.in_shard(number, atom['row'])}. "
            "--head_names gives each head its own."
        )
    elif overruled:
        number, atom = overruled[0]
        yield (
            f"Isolated atoms with different energies: {symbols(sorted({each['element'] for _, each in overruled}))}. "
            f"The first is at {locator.in_shard(number, atom['row'])}, with {atom['energy']} eV. The E0 is taken from "
            f"the element's last frame, which has {last[atom['element']]} eV. Keep one frame for each element."
        )


def _fit_finding(prepared: PreparedHead) -> str:
    if not prepared.statistics or not (fit := prepared.statistics.facts["fit"]):
        return ""
    elements = (each for shard in prepared.scattered for each in shard.facts["elements"])
    place = "No frame has one"
    if firsts := [first for element, _, first in elements if element in fit["unsettled"]]:
        place = f"The first frame with such an element is at {prepared.locator.place_of(min(firsts))}"
    return (
        f"The E0 fit is rank-deficient, with rank {fit['rank']} for {counted(fit['of'], 'element')}: the "
        f"training compositions do not determine the E0s of {symbols(fit['unsettled'])}. {place}. "
        "Give --E0s or isolated atoms if you will use the model on other compositions."
    )


def output_warnings(prepared: PreparedHead) -> Iterator[str]:
    head, frames, labelled = prepared.head, prepared.frames, label_counts(prepared.scattered)
    # `missing_labels` would drop every frame if none has an energy, or none has forces.
    remedy = " To drop and list them, add --steps missing_labels." if labelled["energy"] and labelled["forces"] else ""
    for label in ("energy", "forces"):
        if labelled[label] and is_notable(frames - labelled[label], frames):
            yield f"{frames - labelled[label]:,} of {frames:,} frames are written without {label}.{remedy}"
    present = {name for shard in prepared.scattered for name in shard.facts["config_types"]}
    if unmatched := [name for name, weight in head.type_weights.items() if weight != 1 and name not in present]:
        yield (
            f"--config_type_weights has no effect for {', '.join(unmatched)}: no frame in the output has that "
            f"config_type. The types include: {', '.join(sorted(present)[:20])}."
        )
    if unmatched := sorted(set(head.options.config_types) - present):
        yield f"--config_types names {', '.join(unmatched)}, but no frame in the output has that config_type."
    yield from _moved_frame_warnings(head, prepared.parsed, prepared.order)


def _moved_frame_warnings(head: Head, parsed: list[ParsedShard], order: Order) -> Iterator[str]:
    """For a rerun that trains on frames which the last output held out. No cached stage can know those."""
    last = head.last_validation
    if not last or last == order["valid_hashes"].tobytes():
        return
    held = np.frombuffer(last, np.uint64, len(last) // 8)
    is_train = np.concatenate([ShardOrder.of(order, n).train_and_valid_marks()[0] for n in range(len(parsed))])
    if moved := int(is_among(held, np.sort(column_of(parsed, "hashes")[is_train])).sum()):
        remedy = (
            "To keep every frame in the same set when the data changes, leave out --split mace."
            if head.split.method == "mace"
            else "From now on, new data moves no frame, as long as the split options stay the same."
        )
        yield (
            f"Validation structures of the previous output that are now in the training set: {moved:,} of "
            f"{len(held):,}. Validation errors on this output cannot be compared with earlier ones. {remedy}"
        )
