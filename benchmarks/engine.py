"""The tuned engine beside other libraries, on XLM-R or with `--bpe` on GPT-2, in MB per CPU-second.

Each contender runs in a fresh process on one thread, with loading left out. It goes from lines in memory,
in the form it prefers, to one flat array of ids. The peer's environment needs `PEER_REQUIREMENTS`, or
`BPE_PEER_REQUIREMENTS`. A file is plain text, a text a line, or JSONL with a `text` key.

    python benchmarks/engine.py [--bpe] PEER_PYTHON FILE...
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

MODEL = "FacebookAI/xlm-roberta-base"
PEER_REQUIREMENTS = ("tokenizers==1.0.0", "numpy")
BPE_MODEL = "openai-community/gpt2"
BPE_PEER_REQUIREMENTS = ("gigatoken==0.10.0", "fastokens==0.3.5", "numpy")

_BATCH_LINES = 1000
_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "RAYON_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def measure(files: list[Path], peer_python: Path) -> dict[str, float]:
    """Rates under `ours_cold`, `ours_warm`, `tokenizers_0.23` and `tokenizers_1.0`."""
    return _compare(MODEL, files, peer_python, ["peer"])


def measure_bpe(files: list[Path], peer_python: Path) -> dict[str, float]:
    """Rates under `tokenizers_0.23`, and under `ours`, `gigatoken` and `fastokens` with `_cold` or `_warm`."""
    return _compare(BPE_MODEL, files, peer_python, ["gigatoken", "fastokens"])


def _compare(model: str, files: list[Path], peer_python: Path, peers: list[str]) -> dict[str, float]:
    from shardmill.text.frozen import freeze

    frozen = freeze(model).url
    rates: dict[str, float] = {}
    for contender in "ours", "installed", *peers:
        python = peer_python if contender in peers else sys.executable
        source = model if contender == "ours" else frozen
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
    from shardmill.text.engines import SMALLEST_TUNED_BYTES, encode
    from shardmill.text.frozen import freeze

    tokenizer, texts = freeze(model), Texts.from_strings(lines)
    # Loads the tables and the compiled code, and leaves only two words in the cache.
    encode(tokenizer, Texts.from_strings(["x " * SMALLEST_TUNED_BYTES]), "auto")

    def work() -> None:
        if warnings := encode(tokenizer, texts, "auto")[1]:
            raise SystemExit(warnings[0])

    return {"ours_cold": _rate(lines, work), "ours_warm": _rate(lines, work)}


def _installed(frozen: str, lines: list[str]) -> dict[str, float]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(frozen)
    return {"tokenizers_0.23": _rate(lines, lambda: _flatten(tokenizer.encode_batch_fast, lines))}


def _peer(frozen: str, lines: list[str]) -> dict[str, float]:
    import tokenizers

    peer: Any = tokenizers
    peer.set_max_threads(1)
    tokenizer = peer.Tokenizer.from_file(frozen).compile()
    return {"tokenizers_1.0": _rate(lines, lambda: _flatten(tokenizer.encode_batch, lines))}


def _gigatoken(frozen: str, lines: list[str]) -> dict[str, float]:
    tokenizer = import_module("gigatoken").Tokenizer.from_json(Path(frozen).read_bytes())
    flatten = import_module("awkward").flatten
    tokenizer.encode_batch(["x"], parallel=False)

    def work() -> object:
        batches = (tokenizer.encode_batch(batch, parallel=False) for batch in _batches(lines))
        return np.concatenate([flatten(batch).to_numpy() for batch in batches])

    return {"gigatoken_cold": _rate(lines, work), "gigatoken_warm": _rate(lines, work)}


def _fastokens(frozen: str, lines: list[str]) -> dict[str, float]:
    tokenizer = import_module("fastokens").Tokenizer.from_file(frozen)
    tokenizer.encode_batch_flat(["x"])

    def work() -> object:
        batches = (tokenizer.encode_batch_flat(batch)[0] for batch in _batches(lines))
        return np.concatenate([np.frombuffer(batch, np.uint32) for batch in batches])

    return {"fastokens_cold": _rate(lines, work), "fastokens_warm": _rate(lines, work)}


def _texts_of(path: Path) -> list[str]:
    lines = [line.decode().strip() for line in path.read_bytes().splitlines()]
    return [json.loads(line)["text"] for line in lines if line] if path.suffix == ".jsonl" else lines


def main(first: str, *rest: str) -> dict[str, float]:
    if first == "--bpe":
        return measure_bpe([Path(name) for name in rest[1:]], Path(rest[0]))
    if first != "--child":
        return measure([Path(name) for name in rest], Path(first))
    contender, source, *names = rest
    lines = [line for name in names for line in _texts_of(Path(name))]
    run = {"ours": _ours, "installed": _installed, "peer": _peer, "gigatoken": _gigatoken, "fastokens": _fastokens}
    return run[contender](source, lines)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
