"""`make drills`. It prints a line for each moment, and fails if any of them does."""

import argparse
import os
import shutil
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

from drills.jobs import EVERY_RUN
from drills.moments import moments_in_every_stage, moments_of_publishing, seeded_moment
from shardmill.children import ONE_THREAD
from shardmill.runtime.prefect.server import EmbeddedServer

_PUBLISHING = "publishing"


@cache
def _drills_in(folder):
    # Prefect reads its settings as it is imported, so this waits until the server has an address.
    from drills.drill import Drills

    return Drills(folder / str(os.getpid()))


def _passes(folder, moment):
    drills, aimed = _drills_in(folder), "before the kill"
    try:
        place, change = drills.aim(moment)
        aimed = f"at change {change} in {moment.stage or place}"
        drills.carry_out(moment, place, change)
    except Exception as error:
        cause = error if isinstance(error, AssertionError) else traceback.format_exc()
        print(f"FAILED seed {moment.seed}, {aimed}: {moment}\n    {cause}", flush=True)
        if os.path.exists("run"):
            shutil.copytree("run", tempfile.mkdtemp(prefix=f"failed-{moment.seed}-", dir=folder), dirs_exist_ok=True)
        return False
    print(f"ok seed {moment.seed}, {aimed}: {moment}", flush=True)
    return True


def _sweep(folder, name):
    drills = _drills_in(folder)
    if name == _PUBLISHING:
        moments = moments_of_publishing(drills.changes_in_place)
    else:
        moments = moments_in_every_stage(name, lambda variant: drills.fresh(variant).stages)
    return [_passes(folder, moment) for moment in moments]


def main():
    parser = argparse.ArgumentParser(prog="drills", description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=2, help="drills that run side by side")
    parser.add_argument("--sweep", nargs="+", choices=[*EVERY_RUN, _PUBLISHING], help="in place of seeded moments")
    options = parser.parse_args()

    folder, server = Path(tempfile.mkdtemp(prefix="shardmill-drills-")).resolve(), EmbeddedServer(records=True)
    try:
        assert server.wait_until_ready()
        os.environ.update(ONE_THREAD, PREFECT_API_URL=server.url, PREFECT_API_AUTH_STRING=server.auth, DO_NOT_TRACK="1")
        with ProcessPoolExecutor(options.at_once, get_context("fork")) as pool:
            if options.sweep:
                passed = [each for sweep in pool.map(partial(_sweep, folder), options.sweep) for each in sweep]
            else:
                seeds = range(options.first_seed, options.first_seed + options.count)
                passed = list(pool.map(partial(_passes, folder), map(seeded_moment, seeds)))
    finally:
        server.stop()
    print(f"{sum(passed)} of {len(passed)} drills passed.")
    if not all(passed):
        sys.exit(f"The outputs of the failed ones are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
