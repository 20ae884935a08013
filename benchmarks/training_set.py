"""What mixing, shuffling and packing add to a corpus run, with GPT-NeoX's tokenizer on 1 GB in two sources."""

import shutil
from pathlib import Path

from benchmarks.distinct_text import write_documents
from benchmarks.harness import SCRATCH, Timing, flow, megabytes, report
from helpers.makers import PYTHIA

TOKENIZER = ["--tokenizer", PYTHIA, "--append_eod"]


def _training_set(folder: Path, weights: tuple[int, int], fresh: bool = True) -> Timing:
    sources = [f"{name}={path}" for name, path in zip("ab", sorted(folder.iterdir()), strict=True)]
    mixture = ["--sources", *sources, "--weights", f"a={weights[0]}", f"b={weights[1]}", "--shuffle"]
    return flow("corpus", *TOKENIZER, *mixture, "--pack", "whole", "--seq_len", 2048, fresh=fresh, runs=1)


def main() -> None:
    _training_set(write_documents(0.002), (2, 1))  # freezes the tokenizer
    usual = write_documents(2)
    plain = flow("corpus", "--input", usual, *TOKENIZER, runs=1)
    report(f"a plain run on {megabytes(usual):,.0f} MB", plain.seconds, "s")
    first = _training_set(usual, (2, 1))
    report("mixed, shuffled and packed, relative to that", first.seconds / plain.seconds, "×", at_most=1.5)
    report("  largest process", first.peak_mb, "MB", at_most=1000)
    report("  cache, relative to the input", megabytes(SCRATCH / "out/.shardmill") / megabytes(usual), "×")
    again = _training_set(usual, (1, 3), fresh=False)
    report("a new mixture from cached tokens, relative to the first", again.seconds / first.seconds, "×", at_most=0.33)
    shutil.rmtree(usual)

    tenfold = write_documents(20)
    large = _training_set(tenfold, (2, 1))
    report("ten times the input", large.seconds, "s")
    report("  largest process, relative to the usual input's", large.peak_mb / first.peak_mb, "×", at_most=1.25)
    shutil.rmtree(tenfold)
    shutil.rmtree(SCRATCH / "out")
