"""One run of a flow, from the lock on its output to its summary: plan, run the body, account, publish."""

import platform
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from typing import Any, Generic, TypeVar, cast

from prefect.context import FlowRunContext

from shardmill import __version__
from shardmill.errors import InputError, naming_memory_errors, redact
from shardmill.options.resolve import Options
from shardmill.report.drops import drops_of, listing_name, loss_findings
from shardmill.report.page import as_html
from shardmill.report.review import funnel
from shardmill.report.summary import Summary
from shardmill.runtime.prefect.artifacts import show_progress_in_prefect, show_summary_in_prefect
from shardmill.runtime.run import Outcome, Plan, Run, run_inline, show_progress
from shardmill.runtime.settings import flag_warnings, public_values
from shardmill.storage.blobs import ALGORITHM
from shardmill.storage.inputs.finding import listed
from shardmill.storage.publishing import origins, usage
from shardmill.storage.publishing.changes import Changes, replaced_by_others
from shardmill.storage.publishing.locks import Confirm, exclusive
from shardmill.storage.publishing.manifest import NAME, REPORT, InputBlock, InputEntry, RunDescription
from shardmill.storage.publishing.publish import publish, repoint_receipts
from shardmill.storage.publishing.staging import check_targets, folders_in_the_way
from shardmill.storage.threads import with_retries
from shardmill.storage.workspace import Workspace

FlowPlan = TypeVar("FlowPlan", bound=Plan)

_LIBRARIES = ("prefect", "numpy", "numba", "tokenizers", "transformers", "ase", "h5py", "fsspec")


@dataclass(frozen=True)
class Recipe(Generic[Options, FlowPlan]):
    options: type[Options]
    plan: Callable[[Workspace[Options]], FlowPlan]
    body: Callable[[Run, Options, FlowPlan], Outcome]


@contextmanager
def open_session(recipe: Recipe[Options, Any], options: Options) -> Iterator[Callable[[], Summary]]:
    """Check all that can be checked without Prefect, while its server and the workers start. Yields the run itself."""
    space = with_retries(lambda: Workspace(options))
    space.warnings += flag_warnings.get()
    with ExitStack() as stack:
        confirm_lock = stack.enter_context(exclusive(space.output.state, space.output.name))
        backend = None
        if options.runner != "inline":
            # Imported only here, so that an inline run depends on none of Prefect's private names.
            from shardmill.runtime.backend import Backend

            backend = Backend(stack, space)
        with naming_memory_errors(lambda: f"while opening {listed(space.inputs, most=3)}"):
            plan = with_retries(lambda: recipe.plan(space))
        with_retries(lambda: _check_destinations(space, plan))

        def body(run: Run) -> Outcome:
            return recipe.body(run, options, plan)

        runner, workers = backend.connect(body, [recipe.body.__module__], plan.width) if backend else (run_inline, 1)
        # Whether the run reports to a Prefect server that someone can look at.
        has_ui = backend.has_ui if backend else FlowRunContext.get() is not None

        def execute() -> Summary:
            run = Run(runner, workers, space.cache, show_progress_in_prefect if has_ui else show_progress)
            outcome = body(run)
            summary = _finish(space, plan, run, outcome, confirm_lock)
            if has_ui:
                show_summary_in_prefect(summary, outcome.plots)
            return summary

        yield execute
        if backend:
            backend.flush()


def _check_destinations(space: Workspace[Any], plan: Plan) -> None:
    """Publishing checks each file's place again. What can be known sooner saves the user a whole run."""
    names = [*_replaceable_files(space, plan), *folders_in_the_way(space.output, plan.claim)]
    check_targets(space.output, [NAME, *names, *(f"{folder}/{NAME}" for folder in plan.claim.folders)])


def _replaceable_files(space: Workspace[Any], plan: Plan, replaced: Collection[str] = ()) -> set[str]:
    options = space.options
    inputs = [*(file.url for input_files in space.inputs.values() for file in input_files), *options.option_files]
    return space.output.replaceable(options.flow, plan.claim, inputs, options.overwrite, replaced)


def _finish(space: Workspace[Any], plan: Plan, run: Run, outcome: Outcome, confirm_lock: Confirm) -> Summary:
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
    outside = outcome.outside_files, outcome.unwritten_outside_files
    changes = with_retries(lambda: Changes(space.output, outcome.files, old_names, plan.claim, *outside))
    outdated_indexes = with_retries(changes.outdated_indexes)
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
    # A check that only reports is no step of the funnel.
    applied = [
        name for name in outcome.filters if name in outcome.counts.dropped or listing_name(name) in outcome.files
    ]
    steps = funnel(outcome.counts, applied, outcome.review), outcome.review.thresholds
    report = as_html(summary, outcome.plots, description, type(space.options), drops, space.output.stem, *steps)
    manifest = publish(changes, report, description, confirm_lock, space.cache)
    with_retries(lambda: origins.record(space.output, outcome.traces, manifest, outcome.notes))
    with_retries(lambda: repoint_receipts(space.output, outcome.files, run.receipts, space.cache))
    with_retries(lambda: usage.record_run(space.cache, manifest, _used_entries(space, plan, run)))
    for receipt in run.receipts:
        if receipt.facts.get("is_for_one_run"):
            with_retries(partial(space.cache.remove, receipt))
    # These describe the place and not the data, so the manifest, which may be moved, leaves them out.
    summary["location"] = space.output.name
    summary["report"] = redact(space.output.prefix + REPORT)
    summary["listings"] = [space.output.stem + name for drop in drops for name in drop.listings]
    summary["replaced"] = changes.replaced
    summary["removed_indexes"] = outdated_indexes
    if outcome.train_command and not getattr(space.options, "sample", 0):
        summary["train_command"] = outcome.train_command
    return summary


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
    copies = {blob.url for receipt in run.receipts for blob in receipt.blobs.values()}
    for piece, (digest, lines) in run.piece_digests.items():
        if piece.source.url in copies:
            continue
        block: InputBlock = {"start": piece.start, "size": piece.stop - piece.start, "lines": lines, "digest": digest}
        blocks.setdefault(piece.source.name, []).append(block)
    return [{"file": name, "blocks": file_blocks} for name, file_blocks in blocks.items()]
