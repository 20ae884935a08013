"""`corpus --near_dedup` beside datatrove's MinHash, on the same documents with near copies planted among them."""

import csv
import random
from dataclasses import dataclass
from pathlib import Path

import orjson

from benchmarks.harness import ROOT, SCRATCH, TOOLS, flow, megabytes, report, scratch, shared_data, timed

DOCUMENTS = 20_000
SIMILARITIES = (0.9, 0.5)
_WORDS = 400
_SHINGLE = 5


@dataclass(frozen=True)
class Planted:
    folder: Path
    # By Jaccard similarity, the ids of each original and its copy. An id is a file's name and a line.
    pairs: dict[float, list[set[str]]]


def plant(documents: int) -> Planted:
    """Words drawn from English news, so no documents are alike by chance. For each similarity, a tenth are copies."""
    rng, folder = random.Random(0), scratch(f"near-{documents}")
    vocabulary = [word for word in (shared_data() / "ntrex/eng.txt").read_text("utf-8").split() if word.isalpha()]
    texts = [rng.choices(vocabulary, k=_WORDS) for _ in range(documents * 8 // 10)]
    originals = iter(range(len(texts)))
    numbers: dict[float, list[tuple[int, int]]] = {similarity: [] for similarity in SIMILARITIES}
    for similarity in SIMILARITIES * (documents // 10):
        # A new ending of n words takes n shingles away, and adds as many.
        changed = round((_WORDS - _SHINGLE + 1) * (1 - similarity) / (1 + similarity))
        original = next(originals)
        numbers[similarity].append((original, len(texts)))
        texts.append(texts[original][:-changed] + rng.choices(vocabulary, k=changed))
    ids, order = {}, rng.sample(range(len(texts)), len(texts))
    # Two files, since datatrove gives a task whole files.
    for name, of_file in ("a.jsonl", order[::2]), ("b.jsonl", order[1::2]):
        ids |= {number: f"{name}\t{line}" for line, number in enumerate(of_file, 1)}
        records = (orjson.dumps({"id": ids[number], "text": " ".join(texts[number])}) + b"\n" for number in of_file)
        (folder / name).write_bytes(b"".join(records))
    return Planted(folder, {each: [{ids[a], ids[b]} for a, b in numbers[each]] for each in SIMILARITIES})


def _ours(folder: Path) -> tuple[float, set[str]]:
    """The whole flow, which also tokenizes and writes the documents."""
    seconds = flow("corpus", "--input", folder, "--tokenizer", "bytes", "--near_dedup", "--shard_size", "8MB").seconds
    listed = (SCRATCH / "out/dropped_near_duplicate.tsv").read_text().splitlines()
    return seconds, {f"{Path(row['file']).name}\t{row['line']}" for row in csv.DictReader(listed, delimiter="\t")}


def _peer(folder: Path) -> tuple[float, set[str]]:
    output = scratch("peer")
    seconds = timed(
        TOOLS / "datatrove/bin/python", ROOT / "benchmarks/peers/datatrove_minhash.py", folder, output
    ).seconds
    removed = (line for file in output.glob("removed/*.jsonl") for line in file.read_bytes().splitlines())
    return seconds, {orjson.loads(line)["id"] for line in removed}


def main(documents: int = DOCUMENTS) -> None:
    planted, tiny = plant(documents), plant(10)
    size, whole, net = megabytes(planted.folder), [], []
    report("documents", size, "MB")
    for name, tool in ("shardmill", _ours), ("datatrove", _peer):
        start_up, _ = tool(tiny.folder)
        seconds, dropped = tool(planted.folder)
        whole.append(seconds)
        # Less than this cannot be told from the noise of starting.
        net.append(max(seconds - start_up, 0.1 * start_up))
        report(f"{name}: the whole command", seconds, "s")
        report(f"{name}: without start-up", size / net[-1], "MB/s")
        near, far = (100 * sum(bool(pair & dropped) for pair in each) / len(each) for each in planted.pairs.values())
        report(f"{name}: pairs found at a similarity of 0.9", near, "%", at_least=95 if tool is _ours else None)
        report(f"{name}: pairs found at a similarity of 0.5", far, "%", at_most=1 if tool is _ours else None)
    report("speed beside datatrove, for the whole command", whole[1] / whole[0], "times")
    report("speed beside datatrove, without start-up", net[1] / net[0], "times", at_least=10)
