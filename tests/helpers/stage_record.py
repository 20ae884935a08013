"""The record of every stage's version and results. `make stage-record` rewrites it.

The record holds its jobs' input. When a job is replayed, each stage is given the recorded results of the stages before
it. So a stage meets the very arguments that it was recorded with, whatever has changed upstream or in the jobs.
"""

import importlib
import json
import pkgutil
import sys
import tempfile
from contextlib import ExitStack, chdir, suppress
from dataclasses import dataclass, field, replace
from unittest.mock import patch

import fsspec

import shardmill.tasks
from helpers.stage_jobs import JOBS
from helpers.stage_results import differences, stored_result, write_result
from helpers.support import ROOT
from shardmill.runtime.stage import Stage, Work
from shardmill.storage.cache import key_of

RECORD = ROOT / "tests/stage_versions/record.json"


@dataclass
class Record:
    jobs: dict
    versions: dict = field(default_factory=dict)
    # By stage, and then by the digest of the arguments.
    results: dict = field(default_factory=dict)

    @classmethod
    def read(cls, path=RECORD):
        return cls(**json.loads(path.read_text()))

    def write(self, path):
        """One job or stage per line, which keeps a change's diff small."""
        sections = []
        for title, entries in vars(self).items():
            lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries))
            sections.append(f' "{title}": {{\n{lines}\n }}')
        path.write_text("{\n" + ",\n".join(sections) + "\n}\n")

    def units(self):
        return {(stage, arguments) for stage, results in self.results.items() for arguments in results}


def name_of(stage):
    return f"{stage.function.__module__.removeprefix('shardmill.tasks.')}.{stage.name}"


def every_stage():
    names = [module.name for module in pkgutil.walk_packages(shardmill.tasks.__path__, "shardmill.tasks.")]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    return {name_of(value): value for value in values if isinstance(value, Stage)}


def run_job(job, seen, given):
    """Note in `seen` what each stage computes. Where `given` has a result for that unit, later stages get that one."""
    execute = Work.execute

    def execute_and_note(work, cache):
        receipt = execute(work, cache)
        stage, arguments = name_of(work.stage), key_of(work.args, work.kwargs)
        seen.versions[stage] = work.stage.version
        seen.results.setdefault(stage, {})[arguments] = stored_result(receipt)
        if result := given.get(stage, {}).get(arguments):
            recorded = cache.fetch(receipt.stage, f"recorded-{receipt.key}", lambda sink: write_result(sink, result))
            return replace(recorded, piece_digests=receipt.piece_digests)
        return receipt

    flow = getattr(importlib.import_module(f"shardmill.flows.{job['flow']}"), job["flow"])
    with tempfile.TemporaryDirectory() as folder, chdir(folder), patch.object(Work, "execute", execute_and_note):
        for name, text in job["inputs"].items():
            with fsspec.open(name, "wb") as file:
                file.write(text.encode())
        with ExitStack() as patches:
            for name, value in job.get("constants", {}).items():
                patches.enter_context(patch(name, value))
            flow(**job["options"], runner="inline")


def record_of(jobs):
    seen = Record(jobs)
    for job in jobs.values():
        run_job(job, seen, given={})
    return seen


def replay(record):
    """What today's stages compute from the recorded arguments."""
    seen = Record(record.jobs)
    stages = every_stage()
    raised = {name for name, version in record.versions.items() if name in stages and stages[name].version > version}
    of_same_versions = {stage: results for stage, results in record.results.items() if stage not in raised}
    for job in record.jobs.values():
        # Today's code may be unable to read the old result of a stage whose version was raised. If the job fails
        # even without those, its remaining units are missing from `seen`, which the callers report.
        for given in record.results, of_same_versions:
            with suppress(Exception):
                run_job(job, seen, given)
                break
    return seen


def unversioned_changes(record, replayed):
    """A message for each stage whose result has changed for the same arguments, though its version was not raised."""
    messages = {}
    for stage, arguments in sorted(record.units() & replayed.units()):
        changed = differences(record.results[stage][arguments], replayed.results[stage][arguments])
        if changed and replayed.versions[stage] <= record.versions[stage]:
            messages[stage] = (
                f"{stage} gives another result for the same arguments, in {', '.join(changed)}. If that is meant, "
                f"raise its version to {record.versions[stage] + 1}, or users' caches will serve the old result."
            )
    return messages


def rewrite(path, jobs):
    record = Record.read(path)
    replayed = replay(record)
    if changes := unversioned_changes(record, replayed):
        sys.exit("\n".join(["The record was not rewritten.", *changes.values()]))
    record_of(jobs).write(path)
    for stage in sorted({stage for stage, _ in record.units() - replayed.units()}):
        print(f"{stage} is no longer called with some of its recorded arguments, so those results were not compared.")


if __name__ == "__main__":
    rewrite(RECORD, JOBS)
