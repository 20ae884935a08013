"""A small job of each flow, with a dozen shards or more. Its content depends on the seed."""

import importlib
import json
import random
from pathlib import Path

from helpers.support import BERT, GPT2, sentences, write_lines

FLOWS = ["tlm", "atoms", "corpus", "asm"]


def make_job(flow, folder, seed=0):
    """Write the input into a folder, and return the options without an output."""
    return {"tlm": _tlm, "atoms": _atoms, "corpus": _corpus, "asm": _asm}[flow](folder, seed) | {"shard_size": "4kB"}


def to(flow, output):
    return {"h5_prefix": f"{output}/", "work_dir": f"{output}-work"} if flow == "atoms" else {"output": str(output)}


def run_inline(flow, job, output, **options):
    # Two outputs cannot share a work folder.
    output = options.get("h5_prefix", str(output)).removesuffix("/")
    return getattr(importlib.import_module(f"flows.{flow}"), flow)(**job | to(flow, output) | options, runner="inline")


def moved(job, folder, url):
    """The job, reading from a copy of its folder."""
    return {name: url + str(at).removeprefix(str(folder)) if isinstance(at, Path) else at for name, at in job.items()}


def _tlm(folder, seed):
    return {
        "input_src": write_lines(folder / "a.txt", sentences(400, 2 * seed)),
        "input_trg": write_lines(folder / "b.txt", sentences(400, 2 * seed + 1)),
        "model_name": BERT,
    }


def _corpus(folder, seed):
    lines = [json.dumps({"text": text}) for text in sentences(500, seed)]
    return {"input": write_lines(folder / "documents.jsonl", lines), "tokenizer": GPT2}


def _atoms(folder, seed):
    rng, lines = random.Random(seed), []
    for _ in range(150):
        elements = rng.choices("HCO", k=rng.randint(2, 8))
        lines += [
            len(elements),
            f"Properties=species:S:1:pos:R:3:REF_forces:R:3 REF_energy={-len(elements) - rng.random()}",
        ]
        lines += [
            " ".join([element, *(f"{value + rng.random() / 4:.6f}" for value in (1.5 * at, 0, 0, 0, 0, 0))])
            for at, element in enumerate(elements)
        ]
    return {"train_file": write_lines(folder / "train.xyz", lines), "E0s": "average", "compute_statistics": True}


def _asm(folder, seed):
    rng = random.Random(seed)
    for split, count in ("train", 400), ("valid", 40):
        moves = [
            f"mov eax , {rng.randrange(4096):#x} ; imul eax , {rng.choice(['ebx', 'ecx'])} ; ret" * 2
            for _ in range(count)
        ]
        write_lines(folder / f"{split}.asm", moves)
        write_lines(folder / f"{split}.eqn", [f"x * {rng.randrange(50)}" for _ in range(count)])
    return {"input": folder, "vocab_size": 300}
