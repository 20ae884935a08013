"""Web pages to clean text, beside datatrove. SHARDMILL_ARTICLES is a checkout of the article extraction benchmark."""

import gzip
import json
import lzma
import os
import re
import time
from collections import Counter
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.harness import ROOT, SCRATCH, TOOLS, flow, report, scratch, shared_data, timed
from helpers.crawls import response, write_warc
from shardmill.ragged import Texts
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Rewrite
from shardmill.steps.choosing import chosen_steps
from shardmill.steps.text import TEXT_STEPS
from shardmill.text.languages import identify

PEER = [TOOLS / "datatrove/bin/python", ROOT / "benchmarks/peers/datatrove_cleaning.py"]
FILTERS = ["gopher_repetition", "gopher_quality", "c4", "fineweb_quality"]
# The language of each 1,997 lines of ntrex/many.*.xz, model-labelled from their text. `-` is one that was not clear.
NTREX = """
    af az be bo bg ku da dz en ee fa fi ff gu he hr hy is ja kk rw ko lv ml - mt mi nd nl nso om pt ps - sk sn so sr ss
    ty tt th to tr uk ve wo zh am ba bem bs ca cy de el et fo fj fr ga ha hi hu ig it kn km ky lo lt mr mk mn ms ne nn
    ny pa fa ro si sl sd es sr sw ta te ti tn ug ur vi xh zh
"""


def _f1(found: dict[str, str], truths: dict[str, str]) -> float:
    """As the benchmark computes it, over runs of four words."""

    def runs(text: str) -> Counter:
        words = re.findall(r"\w+", text)
        return Counter(tuple(words[at : at + 4]) for at in range(max(1, len(words) - 3))) if words else Counter()

    pairs = [(runs(found.get(name, "")), runs(truth)) for name, truth in truths.items()]
    precision = mean((ours & true).total() / ours.total() for ours, true in pairs if ours)
    recall = mean((ours & true).total() / true.total() for ours, true in pairs if true)
    return 2 * precision * recall / (precision + recall)


def _verdicts(texts: list[str]) -> np.ndarray:
    batch, verdicts = TextBatch((Texts.from_strings(texts),), np.arange(len(texts))), np.full(len(texts), len(FILTERS))
    for step in chosen_steps(TEXT_STEPS, [name + ",terminal_punctuation=no" * (name == "c4") for name in FILTERS]):
        if isinstance(step, Rewrite):
            failing = np.setdiff1d(batch.rows, (batch := step.rewrite(batch)).rows)
        else:
            failing = batch.rows[step.failing(step.measure(batch))]
        verdicts[failing] = np.minimum(verdicts[failing], FILTERS.index(step.name))
    return verdicts


def _filters(texts: list[str]) -> None:
    (source := scratch("texts") / "texts.json").write_text(json.dumps(texts))
    seconds, theirs = json.loads(timed(*PEER, source).output.splitlines()[-1])
    _verdicts(texts[:9])  # loads the kernels
    began, ours = time.process_time(), _verdicts(texts)
    own_seconds, size = time.process_time() - began, sum(len(text.encode()) for text in texts) / 1e6
    report(
        f"the four filters on {len(texts)} texts, of which datatrove keeps {theirs.count(4)}",
        size / own_seconds,
        "MB/CPU-s",
    )
    report("  relative to datatrove", seconds / own_seconds, "×", at_least=50)
    report("  the same verdict, from the same filter", 100 * np.mean(ours == theirs), "%", at_least=98)


def _languages() -> None:
    import py3langid
    from resiliparse.parse.lang import detect_fast

    sides = (lzma.decompress((shared_data() / f"ntrex/many.{side}.xz").read_bytes()) for side in ("src", "trg"))
    lines = [line for side in sides for line in side.decode().split("\n")[:-1]]
    blocks = [(language, lines[1997 * number :]) for number, language in enumerate(NTREX.split()) if language != "-"]
    documents = [(language, "\n".join(block[at : at + 10])) for language, block in blocks for at in range(0, 300, 10)]
    size = sum(len(text.encode()) for _, text in documents) / 1e6
    for name, find in {
        "CLD2": lambda text: identify(text.encode()),
        "py3langid": py3langid.classify,
        "Resiliparse": detect_fast,
    }.items():
        find("This loads its model.")
        began, right = time.process_time(), mean(find(text)[0] == language for language, text in documents)
        report(
            f"{name} on {len(blocks)} languages ({size / (time.process_time() - began):.0f} MB/CPU-s)",
            100 * right,
            "% right",
        )


def main() -> None:
    _languages()
    if not (folder := os.environ.get("SHARDMILL_ARTICLES")):
        print("Set SHARDMILL_ARTICLES to a checkout of scrapinghub/article-extraction-benchmark for the rest.")
        return
    truths = {
        name: each["articleBody"] for name, each in json.loads(Path(folder, "ground-truth.json").read_text()).items()
    }
    pages = {name: gzip.decompress(Path(folder, f"html/{name}.html.gz").read_bytes()) for name in truths}
    crawls = {copies: scratch(f"crawl-{copies}") for copies in (1, 10)}
    for copies, crawl in crawls.items():
        for copy in range(copies):
            served = (
                response(f"https://{copy}.example/{name}", page, "text/html; charset=utf-8")
                for name, page in pages.items()
            )
            write_warc(crawl / f"{copy}.warc.gz", served)
    peer_seconds, _ = json.loads(timed(*PEER, crawls[1]).output.splitlines()[-1])
    report("datatrove, from WARC", len(pages) / peer_seconds, "pages/CPU-s")
    texts = list(truths.values())
    flow("corpus", "--input", crawls[1], "--extractor", "fast", "--steps", "fineweb", runs=1)  # compiles the kernels
    for extractor, least_f1, least in ("accurate", 0.95, 2.5), ("fast", None, 10):
        flow("corpus", "--input", crawls[1], "--extractor", extractor, "--runner", "inline", runs=1)
        records = map(json.loads, (SCRATCH / "out/corpus.jsonl").read_bytes().splitlines())
        found = {record["url"].rpartition("/")[2]: record["text"] for record in records}
        texts += found.values()
        report(f"--extractor {extractor}: F1", 100 * _f1(found, truths), "%", at_least=least_f1 and 100 * least_f1)
        flags = ["--extractor", extractor, "--steps", "fineweb", "--shard_size", "12MB"]
        small, large = (flow("corpus", "--input", crawls[copies], *flags, runs=1) for copies in (1, 10))
        rate = 9 * len(pages) / (large.cpu_seconds - small.cpu_seconds)
        report(
            f"  the recipe ({rate:.0f} pages/CPU-s), relative to datatrove",
            rate * peer_seconds / len(pages),
            "×",
            at_least=least,
        )
        report(
            f"  largest process ({large.peak_mb:.0f} MB), relative to a tenth",
            large.peak_mb / small.peak_mb,
            "×",
            at_most=1.25,
        )
    _filters([text for text in texts if text])
