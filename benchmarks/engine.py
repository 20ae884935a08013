"""Our kernels beside the tokenizers library, in MB per CPU-second.

Each contender runs in a fresh process on one thread, with loading left out. It goes from texts in memory,
in the form it prefers, to one flat array of ids. The peer's environment needs `PEER_REQUIREMENTS`.
A file is plain text with one text per line, or JSONL with a `text` key.

    python benchmarks/engine.py MODEL PEER_PYTHON FILE...
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

PEER_REQUIREMENTS = ("tokenizers==1.0.0", "numpy")

_BATCH_LINES = 1000
_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "RAYON_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def measure(model: str, files: list[Path], peer_python: Path) -> dict[str, float]:
    """Rates under `ours_cold`, `ours_warm` and `tokenizers_1.0`."""
    from shardmill.text.frozen import freeze

    rates: dict[str, float] = {}
    for python, contender, source in (sys.executable, "ours", model), (peer_python, "peer", freeze(model).url):
        command = [str(python), "-P", __file__, "--child", contender, source, *map(str, files)]
        child = subprocess.run(command, env=os.environ | _ONE_THREAD, stdout=subprocess.PIPE, check=True)
        rates |= json.loads(child.stdout)
    return rates


def _rate(lines: list[str], work: Callable[[], object]) -> float:
    size = sum(len(line.encode()) for line in lines)
    start = time.process_time()
    work()
    return size / 1e6 / (time.process_time() - start)


def _batches(lines: list[str]) -> Iterator[list[str]]:
    return (lines[start : start + _BATCH_LINES] for start in range(0, len(lines), _BATCH_LINES))


def _flatten(encode_batch: Callable[..., Any], lines: list[str]) -> object:
    encodings = chain.from_iterable(encode_batch(batch, add_special_tokens=False) for batch in _batches(lines))
    return np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)


def _ours(model: str, lines: list[str]) -> dict[str, float]:
    from shardmill.ragged import Texts
    from shardmill.text.engines import SMALLEST_TUNED_BYTES, encode_ids
    from shardmill.text.frozen import freeze

    tokenizer, texts = freeze(model), Texts.from_strings(lines)
    # Loads the tables and the compiled code, and leaves only two words in the cache.
    encode_ids(tokenizer, Texts.from_strings(["x " * SMALLEST_TUNED_BYTES]), "auto")

    def work() -> None:
        if warnings := encode_ids(tokenizer, texts, "auto").warnings:
            raise SystemExit(warnings[0])

    return {"ours_cold": _rate(lines, work), "ours_warm": _rate(lines, work)}


def _peer(frozen: str, lines: list[str]) -> dict[str, float]:
    import tokenizers

    peer: Any = tokenizers
    peer.set_max_threads(1)
    tokenizer = peer.Tokenizer.from_file(frozen).compile()
    return {"tokenizers_1.0": _rate(lines, lambda: _flatten(tokenizer.encode_batch, lines))}


def _texts_of(path: Path) -> list[str]:
    lines = [line.decode().strip() for line in path.read_bytes().splitlines()]
    return [json.loads(line)["text"] for line in lines if line] if path.suffix == ".jsonl" else lines


def main(first: str, *rest: str) -> dict[str, float]:
    if first != "--child":
        return measure(first, [Path(name) for name in rest[1:]], Path(rest[0]))
    contender, source, *names = rest
    lines = [line for name in names for line in _texts_of(Path(name))]
    return {"ours": _ours, "peer": _peer}[contender](source, lines)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
