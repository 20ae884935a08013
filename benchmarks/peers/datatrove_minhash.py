"""datatrove's four MinHash steps with their default settings, on a folder of JSONL, with two workers."""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup.minhash import (
    MinhashConfig,
    MinhashDedupBuckets,
    MinhashDedupCluster,
    MinhashDedupFilter,
    MinhashDedupSignature,
)
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter


def main(source: str, output: str) -> None:
    signatures, buckets, clusters = (f"{output}/{name}" for name in ("signatures", "buckets", "clusters"))
    removed = JsonlWriter(f"{output}/removed", compression=None)
    steps = [
        ([JsonlReader(source), MinhashDedupSignature(signatures)], 2),
        ([MinhashDedupBuckets(signatures, buckets)], MinhashConfig().num_buckets),
        ([MinhashDedupCluster(buckets, clusters)], 1),
        ([JsonlReader(source), MinhashDedupFilter(clusters, exclusion_writer=removed)], 2),
    ]
    for number, (pipeline, tasks) in enumerate(steps):
        LocalPipelineExecutor(pipeline, tasks=tasks, workers=min(2, tasks), logging_dir=f"{output}/logs{number}").run()


if __name__ == "__main__":
    main(*sys.argv[1:])
