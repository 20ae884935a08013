"""The end of a run: account for every record, describe the run, publish."""

import platform
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from typing import Any

from shardmill import __version__
from shardmill.errors import InputError, redact
from shardmill.report.page import as_html
from shardmill.report.summary import Summary
from shardmill.runtime.flow.plan import Plan, Workspace
from shardmill.runtime.flow.settings import public_values
from shardmill.runtime.stages.run import Outcome, Run
from shardmill.storage.digests import ALGORITHM
from shardmill.storage.publishing import origins, usage
from shardmill.storage.publishing.locks import Confirm
from shardmill.storage.publishing.publish import hand_over, publish
from shardmill.storage.retries import with_retries

_LIBRARIES = ("prefect", "numpy", "numba", "tokenizers", "transformers", "ase", "h5py", "fsspec")


def replaceable_files(space: Workspace[Any], plan: Plan) -> set[str]:
    inputs = [file.url for found in space.inputs.values() for file in found]
    options = space.options
    return space.output.replaceable(options.flow, plan.claim, [*inputs, *options.config], options.overwrite)


def finish(space: Workspace[Any], plan: Plan, run: Run, outcome: Outcome, confirm_lock: Confirm) -> Summary:
    outcome.counts.check()
    assert all(map(plan.claim.is_own, outcome.files)), "a flow claims each name that it writes"
    findings = list(map(redact, outcome.findings))
    if findings and space.options.strict:
        raise InputError("\n  ".join(["The checks have findings, so with --strict nothing was published:", *findings]))
    stage_warnings = [warning for receipt in run.receipts for warning in receipt.facts.get("warnings", [])]
    warnings = list(dict.fromkeys(map(redact, [*findings, *space.warnings, *stage_warnings, *outcome.warnings])))
    summary: Summary = {
        "output": redact(space.options.output_prefix.removesuffix("/")),
        "counts": outcome.counts.as_json(),
        "warnings": warnings,
        "findings": findings,
        "stages": run.stage_counts(),
        "details": outcome.details,
    }
    record = {
        "flow": space.options.flow,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"shardmill": __version__, "python": platform.python_version()}
        | {library: metadata.version(library) for library in _LIBRARIES},
        "options": public_values(space.options),
        **summary,
        "claim": asdict(plan.claim),
        "digest_algorithm": ALGORITHM,
        "inputs": _input_digests(run),
    }
    manifest = publish(
        space.output,
        outcome.files,
        as_html(summary, outcome.plots, record, type(space.options)),
        record,
        with_retries(lambda: replaceable_files(space, plan)),
        confirm_lock,
        space.cache,
    )
    with_retries(lambda: origins.record(space.output, outcome.traces, manifest))
    with_retries(lambda: hand_over(space.output, outcome.files, run.receipts, space.cache))
    with_retries(lambda: usage.record_run(space.cache, manifest, _used_entries(space, plan, run)))
    for url, blob in outcome.outside_files.items():
        with_retries(partial(blob.copy_to, url))
    return summary


def _used_entries(space: Workspace[Any], plan: Plan, run: Run) -> set[tuple[str, str]]:
    """What planning fetched, the stages' receipts, and the digests that workers made on the way to them."""
    piece_digests = {shard.digests_entry() for shard in plan.every_shard() if not shard.is_local}
    return space.cache.fetched | {(receipt.stage, receipt.key) for receipt in run.receipts} | piece_digests


def _input_digests(run: Run) -> list[dict[str, Any]]:
    blocks: dict[str, list[dict[str, Any]]] = {}
    for piece, (digest, lines) in run.piece_digests.items():
        block = {"start": piece.start, "size": piece.stop - piece.start, "lines": lines, "digest": digest}
        blocks.setdefault(piece.source.name, []).append(block)
    return [{"file": name, "blocks": file_blocks} for name, file_blocks in blocks.items()]
