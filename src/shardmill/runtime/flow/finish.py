"""The end of a run: account for every record, describe the run, publish."""

import platform
from collections.abc import Collection
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from typing import Any, cast

from shardmill import __version__
from shardmill.errors import InputError, redact
from shardmill.report.drops import drops_of
from shardmill.report.losses import loss_findings
from shardmill.report.page import as_html
from shardmill.report.summary import Summary
from shardmill.runtime.flow.outcome import Outcome
from shardmill.runtime.flow.plan import Plan
from shardmill.runtime.flow.settings import public_values
from shardmill.runtime.stages.run import Run
from shardmill.storage.digests import ALGORITHM
from shardmill.storage.publishing import origins, usage
from shardmill.storage.publishing.changes import Changes, OutsideFiles, changes_to
from shardmill.storage.publishing.locks import Confirm
from shardmill.storage.publishing.manifest import NAME, REPORT
from shardmill.storage.publishing.publish import hand_over, publish
from shardmill.storage.publishing.replaced_files import replaced_by_others
from shardmill.storage.publishing.schema import InputBlock, InputEntry, RunDescription
from shardmill.storage.publishing.staging import check_targets, folders_in_the_way
from shardmill.storage.retries import with_retries
from shardmill.storage.workspace import Workspace

_LIBRARIES = ("prefect", "numpy", "numba", "tokenizers", "transformers", "ase", "h5py", "fsspec")


def check_destinations(space: Workspace[Any], plan: Plan) -> None:
    """Publishing checks each file's place again. What can be known sooner saves the user a whole run."""
    names = [*_replaceable_files(space, plan), *folders_in_the_way(space.output, plan.claim)]
    check_targets(space.output, [NAME, *names, *(f"{folder}/{NAME}" for folder in plan.claim.folders)])


def _replaceable_files(space: Workspace[Any], plan: Plan, replaced: Collection[str] = ()) -> set[str]:
    options = space.options
    inputs = [*(file.url for input_files in space.inputs.values() for file in input_files), *options.option_files]
    return space.output.replaceable(options.flow, plan.claim, inputs, options.overwrite, replaced)


def finish(space: Workspace[Any], plan: Plan, run: Run, outcome: Outcome, confirm_lock: Confirm) -> Summary:
    outcome.counts.check()
    assert all(map(plan.claim.is_own, outcome.files)), "a flow claims each name that it writes"
    losses = loss_findings(outcome.counts, space.options.max_dropped, outcome.filters)
    findings = list(map(redact, [*losses, *space.findings, *outcome.findings]))
    if findings and space.options.strict:
        raise InputError(
            "\n  ".join(["--strict is set and the data checks found problems, so nothing was published:", *findings])
        )
    stage_warnings = [warning for receipt in run.receipts for warning in receipt.facts.get("warnings", [])]
    warnings = list(dict.fromkeys(map(redact, [*findings, *space.warnings, *stage_warnings, *outcome.warnings])))
    old_names = with_retries(lambda: _replaceable_files(space, plan, replaced_by_others(space.output, outcome.files)))
    changes = with_retries(lambda: _changes(space, plan, outcome, old_names))
    outdated_indexes = with_retries(lambda: changes.outdated_indexes(space.output))
    warnings += map(redact, with_retries(lambda: changes.warnings(outdated_indexes)))
    summary: Summary = {
        "output": redact(space.options.output_prefix.removesuffix("/")),
        "counts": outcome.counts.as_json(),
        "warnings": warnings,
        "findings": findings,
        "stages": run.stage_counts(),
        "details": outcome.details,
    }
    description = _describe_run(space, plan, run, summary)
    drops = with_retries(lambda: drops_of(outcome.counts.dropped, outcome.files, outcome.excerpts, outcome.filters))
    name_prefix = space.output.prefix.removeprefix(space.output.folder)
    manifest = publish(
        output=space.output,
        contents=outcome.files,
        report=as_html(
            summary,
            plots=outcome.plots,
            record=description,
            kind=type(space.options),
            drops=drops,
            name_prefix=name_prefix,
        ),
        record=description,
        old_names=old_names,
        confirm_lock=confirm_lock,
        cache=space.cache,
        changes=changes,
    )
    with_retries(lambda: origins.record(space.output, outcome.traces, manifest, outcome.notes))
    with_retries(lambda: hand_over(space.output, outcome.files, run.receipts, space.cache))
    with_retries(lambda: usage.record_run(space.cache, manifest, _used_entries(space, plan, run)))
    for receipt in run.receipts:
        if receipt.facts.get("is_for_one_run"):
            with_retries(partial(space.cache.remove, receipt))
    # These describe the place and not the data, so the manifest, which may be moved, leaves them out.
    summary["location"] = space.output.name
    summary["report"] = redact(space.output.prefix + REPORT)
    summary["listings"] = [name_prefix + name for drop in drops for name in drop.listings]
    summary["replaced"] = list(changes.replaced)
    summary["removed_indexes"] = outdated_indexes
    if outcome.train_command:
        summary["train_command"] = outcome.train_command
    return summary


def _changes(space: Workspace[Any], plan: Plan, outcome: Outcome, old_names: set[str]) -> Changes:
    outside = OutsideFiles(written=outcome.outside_files, unwritten=outcome.unwritten_outside_files)
    return changes_to(space.output, outcome.files, old_names=old_names, trainer=plan.claim.trainer, outside=outside)


def _describe_run(space: Workspace[Any], plan: Plan, run: Run, summary: Summary) -> RunDescription:
    library_versions = {library: metadata.version(library) for library in _LIBRARIES}
    description = {
        "flow": space.options.flow,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"shardmill": __version__, "python": platform.python_version(), **library_versions},
        "options": public_values(space.options),
        **summary,
        "claim": asdict(plan.claim),
        "digest_algorithm": ALGORITHM,
        "inputs": _input_digests(run),
    }
    # The summary's counts and details are plain dicts, which mypy cannot match to the schema.
    return cast(RunDescription, description)


def _used_entries(space: Workspace[Any], plan: Plan, run: Run) -> set[tuple[str, str]]:
    """What planning fetched, the stages' receipts, and the digests that workers made on the way to them."""
    piece_digests = {shard.digests_entry() for shard in plan.every_shard() if not shard.is_local}
    return space.cache.fetched | {(receipt.stage, receipt.key) for receipt in run.receipts} | piece_digests


def _input_digests(run: Run) -> list[InputEntry]:
    blocks: dict[str, list[InputBlock]] = {}
    for piece, (digest, lines) in run.piece_digests.items():
        block: InputBlock = {"start": piece.start, "size": piece.stop - piece.start, "lines": lines, "digest": digest}
        blocks.setdefault(piece.source.name, []).append(block)
    return [{"file": name, "blocks": file_blocks} for name, file_blocks in blocks.items()]
