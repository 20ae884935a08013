"""The table of requests and bytes in docs/scaling.md. These are counts, so the machine need not be idle."""

import shutil

from benchmarks.harness import scratch
from helpers.growth import JOBS, costs

SHARD_COUNTS = (64, 256)
RECORDS_PER_SHARD = 200


def main() -> None:
    folder = scratch("growth")
    for flow in JOBS:
        few, many = (costs(flow, folder / f"{flow}-{shards}", shards, RECORDS_PER_SHARD) for shards in SHARD_COUNTS)
        for step in few:
            cells = [
                f"{few[step][name] / unit:,.{digits}f} | {many[step][name] / unit:,.{digits}f} | "
                f"{many[step][name] / few[step][name]:.1f}"
                for name, unit, digits in (("requests", 1, 0), ("bytes", 1e6, 1))
            ]
            print(f"| `{flow}` | {step} | {' | '.join(cells)} |", flush=True)
    shutil.rmtree(folder)
