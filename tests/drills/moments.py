"""Which runs a drill makes, and which process it kills."""

import random
from collections import Counter
from typing import NamedTuple

from drills.jobs import EVERY_RUN, JOBS

# Every change outside the cache. Any other place is a stage's folder in the cache.
OUTPUT = "the output"


class Variant(NamedTuple):
    """A job, with one of its changes or none, on one edition of the input."""

    job: str
    change: int | None = None
    edition: int = 0

    @property
    def flow(self):
        return JOBS[self.job].flow

    @property
    def changed(self):
        return {} if self.change is None else JOBS[self.job].changes[self.change]

    @property
    def options(self):
        return EVERY_RUN[self.flow] | JOBS[self.job].options | self.changed

    def __str__(self):
        return f"`{self.job}`{f' with {self.changed}' * bool(self.changed)}{' on the edited input' * self.edition}"


class Moment(NamedTuple):
    seed: int
    # The run whose output is there at the start, if any, and whether its cache is too.
    earlier: Variant | None
    has_cache: bool
    killed: Variant
    final: Variant
    victim: str
    runner: str = "process"
    # The kill comes just before this change in this place. The seed picks what is not given.
    place: str = ""
    change: int = 0
    # The stage that `place` stands for, with its module, since stages of two modules may share a name.
    stage: str = ""

    def __str__(self):
        start = f"{self.earlier}{' without its cache' * (not self.has_cache)}" if self.earlier else "nothing"
        final = "the same" if self.final == self.killed else self.final
        return f"after {start}, kill the {self.victim} of {self.killed}, then run {final}"


def seeded_moment(seed):
    """Consecutive seeds go through the table of jobs in turn."""
    rng = random.Random(seed)
    name = list(JOBS)[seed % len(JOBS)]
    of_flow = [other for other, job in JOBS.items() if job.flow == JOBS[name].flow]

    def variant_of(job):
        return Variant(job, rng.choice([None, *range(len(JOBS[job].changes))]), edition=int(rng.random() < 0.25))

    def neighbour():
        return variant_of(name if rng.random() < 0.6 else rng.choice(of_flow))

    killed = variant_of(name)
    earlier = neighbour() if rng.random() < 0.85 else None
    final = rng.choice([killed, killed, earlier or killed, neighbour(), neighbour()])
    victim = "worker" if rng.random() < 0.3 else "parent"
    # A rerun with nothing changed has no work for a worker.
    has_cache = rng.random() < 0.75 and earlier != killed
    place = OUTPUT if victim == "parent" and rng.random() < 0.4 else ""
    return Moment(seed, earlier, has_cache, killed, final, victim, place=place)


def moments_in_every_stage(flow, stages_of):
    """The parent is killed once in each stage of the flow, and once as each job publishes. Then a worker is killed."""
    variants = [Variant(name) for name, job in JOBS.items() if job.flow == flow]
    reached = set()
    for earlier, killed in zip([variants[-1], *variants], variants, strict=False):
        places = {stage: stage.rpartition(".")[2] for stage in stages_of(killed)}
        # Namesakes in one job share a folder, so a kill there is not sure to hit either.
        uses = Counter(places.values())
        new = {stage: place for stage, place in places.items() if stage not in reached and uses[place] == 1}
        for stage, place in (new | {"": OUTPUT}).items():
            reached.add(stage)
            yield Moment(len(reached), earlier, False, killed, killed, "parent", "inline", place, stage=stage)
    yield Moment(0, None, False, variants[-1], variants[0], "worker")


def moments_of_publishing(changes_in_place):
    """Every change outside the cache. Each seed gives `atoms` another file outside its output, which must not stay."""
    first, other_seed = Variant("atoms in other units"), Variant("atoms in other units", change=0)
    moment = Moment(0, first, True, other_seed, first, "parent", runner="inline", place=OUTPUT)
    return [moment._replace(change=change) for change in range(1, changes_in_place(moment) + 1)]
