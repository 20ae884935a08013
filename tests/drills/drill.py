"""One drill: the earlier output, the killed run and the final run, with what must hold after each."""

import io
import os
import random
import shutil
import signal
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager, redirect_stderr
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import shardmill
from drills.inputs import write_inputs
from drills.jobs import JOBS
from drills.killing import counting_changes, run_and_kill
from helpers.stage_record import name_of
from helpers.support import computed, flags, snapshot
from shardmill.runtime.stage import Work
from shardmill.storage.cache import read_record

_DESCRIBE_THE_RUN = ("out/manifest.json", "out/report.html")


class Fresh(NamedTuple):
    folder: Path
    summary: dict
    # By module and name, in the order in which they ran.
    stages: list


class Drills:
    """Drills in one working folder. All runs write to its `run/`, since some output files hold their own paths."""

    def __init__(self, folder):
        self._folder, self._run = folder, folder / "run"
        self._output, self._log = self._run / "out", folder / "log.txt"
        self._fresh, self._rehearsals = {}, {}
        (folder / "in").mkdir(parents=True)
        os.chdir(folder)
        sys.path.append(str(folder / "in"))

    def fresh(self, variant):
        """An undisturbed run in an empty folder, made once."""
        if variant not in self._fresh:
            shutil.rmtree(self._run, ignore_errors=True)
            with patch.object(Work, "execute", autospec=True, side_effect=Work.execute) as execute:
                summary = self._run_inline(variant)
            stages = list(dict.fromkeys(name_of(call.args[0].stage) for call in execute.call_args_list))
            self._fresh[variant] = Fresh(self._run.rename(self._folder / f"fresh-{len(self._fresh)}"), summary, stages)
        return self._fresh[variant]

    def aim(self, moment):
        """The place of the kill, and which of the changes there it comes before."""
        changes, stages = self._rehearsal(moment)
        rng = random.Random(f"aim {moment.seed}")
        place = moment.place or rng.choice(sorted(stages if moment.victim == "worker" and stages else changes))
        # Publishing makes the last changes to a stage's folder. Each unit makes three to its receipt before that.
        most = 3 * stages[place] if moment.victim == "worker" and place in stages else changes[place]
        return place, moment.change or rng.randint(1, most)

    def changes_in_place(self, moment):
        return self._rehearsal(moment)[0][moment.place]

    def carry_out(self, moment, place, change):
        killed, final = self.fresh(moment.killed), self.fresh(moment.final)
        _, stages = self._rehearsal(moment)
        self._restore(moment)
        receipts = self._receipts()
        arguments = [moment.killed.flow, *flags(moment.killed.options), "--runner", moment.runner, "--workers", 2]
        with self._set_up_for(moment.killed):
            status = run_and_kill(
                arguments, folder=self._run, log=self._log, victim=moment.victim, place=place, change=change
            )
        printed = self._log.read_text()
        assert status == (0 if moment.victim == "worker" else -signal.SIGKILL), f"status {status}: {printed}"
        assert "Traceback" not in printed, printed
        if moment.victim == "worker":
            self._check_equals(killed)
        else:
            self._check_is_whole_or_marked(moment)

        finished = Counter(path.parent.name for path in self._receipts() - receipts)
        withdrawn = Counter(path.parent.name for path in receipts if self._was_in_a_withdrawn_file(path))
        summary = self._run_inline(moment.final)
        self._check_equals(final)
        for name in "counts", "findings", "details":
            assert summary[name] == final.summary[name], f"the {name} differ from a fresh run's"
        if moment.final == moment.killed:
            again = Counter(computed(summary)) - (stages - finished) - withdrawn
            assert not again, f"finished work was done again: {dict(again)}"

    def _rehearsal(self, moment):
        """What the killed run does if it is left alone: its changes in each place, and its units of each stage."""
        key = moment.earlier, moment.has_cache, moment.killed
        if key not in self._rehearsals:
            expected = self.fresh(moment.killed)
            self._restore(moment)
            with counting_changes(self._run) as changes:
                summary = self._run_inline(moment.killed)
            self._check_equals(expected)
            self._rehearsals[key] = changes, Counter(computed(summary))
        return self._rehearsals[key]

    def _restore(self, moment):
        earlier = moment.earlier and self.fresh(moment.earlier)
        shutil.rmtree(self._run, ignore_errors=True)
        if earlier:
            shutil.copytree(earlier.folder, self._run, ignore=None if moment.has_cache else lambda *_: ["cache"])

    @contextmanager
    def _set_up_for(self, variant):
        write_inputs(variant.flow, self._folder / "in", variant.edition)
        with ExitStack() as patches:
            for name, value in JOBS[variant.job].constants.items():
                patches.enter_context(patch(name, value))
            yield

    def _run_inline(self, variant):
        flow = getattr(import_module(f"shardmill.flows.{variant.flow}"), variant.flow)
        with self._set_up_for(variant), redirect_stderr(io.StringIO()):
            return flow(**variant.options, runner="inline")

    def _receipts(self):
        return set(self._output.glob(".shardmill/cache/*/*.receipt"))

    def _was_in_a_withdrawn_file(self, receipt):
        """A published result has no copy in the cache, so it is gone once publishing has removed its file."""
        stored = read_record(str(receipt), key=receipt.stem) or {"blobs": {}}
        return any(blob["published"] and not (self._output / blob["url"]).exists() for blob in stored["blobs"].values())

    def _check_equals(self, fresh):
        differing = _differences(_data_in(self._run), _data_in(fresh.folder))
        assert not differing, f"these differ from a fresh run's: {differing}"
        shardmill.verify(self._output)

    def _check_is_whole_or_marked(self, moment):
        """Unless publishing is marked as under way, a trainer finds the earlier output or the new one."""
        if (self._output / "publishing.json").exists():
            return
        found = {name: data for name, data in _data_in(self._run).items() if "/." not in name}
        earlier = _data_in(self.fresh(moment.earlier).folder) if moment.earlier else {}
        differing = [_differences(found, whole) for whole in (earlier, _data_in(self.fresh(moment.killed).folder))]
        assert not all(differing), f"the kill left a mixture of two outputs: {min(differing, key=len)}"
        if found:
            shardmill.verify(self._output)


def _data_in(folder):
    return {name: data for name, data in snapshot(folder).items() if name not in _DESCRIBE_THE_RUN}


def _differences(found, expected):
    return sorted(name for name in {*found, *expected} if found.get(name) != expected.get(name))
