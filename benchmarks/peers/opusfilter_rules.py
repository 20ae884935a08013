"""OpusFilter's usual rules on a TSV file of English and another language. Prints CPU-seconds and each verdict."""

import json
import sys
import time
from pathlib import Path

from opusfilter import filters
from opusfilter.lid import LangidFilter


def kept(pairs: list[list[str]], language: str) -> list[bool]:
    rules = [
        filters.LengthFilter(min_length=1, max_length=100, unit="word"),
        filters.LengthRatioFilter(threshold=3, unit="word"),
        filters.LongWordFilter(threshold=40),
        filters.AlphabetRatioFilter(threshold=0.75),
        filters.NonZeroNumeralsFilter(threshold=0.5),
        filters.HtmlTagFilter(),
        LangidFilter(languages=["en", language]),
    ]
    global seconds
    began, left = time.process_time(), list(range(len(pairs)))
    for rule in rules:
        left = [at for at, keeps in zip(left, rule.decisions([pairs[at] for at in left]), strict=True) if keeps]
    seconds += time.process_time() - began
    return list(map(set(left).__contains__, range(len(pairs))))


if __name__ == "__main__":
    seconds, files = 0.0, map(Path, sys.argv[1:])
    verdicts = {
        file.stem: kept([line.split("\t") for line in file.read_text().split("\n")[:-1]], file.stem) for file in files
    }
    print(json.dumps([seconds, verdicts]))
