"""Compiles every numba kernel into the installation, so that no run has to. It needs no network.

The flows run on made-up input, which gives each kernel the argument types that it gets in earnest.

usage: python docker/compile_kernels.py
"""

import importlib
import json
import os
import random
import string
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers.implementations import BertWordPieceTokenizer, ByteLevelBPETokenizer, SentencePieceUnigramTokenizer
from tokenizers.pre_tokenizers import ByteLevel, Digits, Metaspace, Sequence, WhitespaceSplit

import shardmill
from shardmill.atoms.shuffle_kernel import shuffle_like_python
from shardmill.flows.asm import asm
from shardmill.flows.atoms import atoms
from shardmill.flows.corpus import corpus
from shardmill.frames.neighbour_kernels import MOST_ATOMS_UNBINNED


def made_up_lines(rng: random.Random) -> list[str]:
    """Enough that no stage takes its short cut for small input."""
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(2000)]
    return [" ".join(rng.choices(words, k=50)) for _ in range(12_000)]


def compile_text(folder: Path, lines: list[str]) -> None:
    (folder / "documents.jsonl").write_text("".join(f"{json.dumps({'text': line})}\n" for line in lines[:1000]))
    unigram = SentencePieceUnigramTokenizer()
    unigram.normalizer, unigram.pre_tokenizer = None, Sequence([WhitespaceSplit(), Metaspace()])
    # Splitting digits, as SmolLM2 does, takes a tokenizer from gigatoken to our kernel.
    byte_level = ByteLevelBPETokenizer()
    byte_level.pre_tokenizer = Sequence([Digits(individual_digits=True), ByteLevel(add_prefix_space=False)])
    trainings: list[tuple[Any, dict[str, Any]]] = [
        (BertWordPieceTokenizer(), {}),
        (byte_level, {}),
        (unigram, {"special_tokens": ["<unk>"], "unk_token": "<unk>"}),
    ]
    for tokenizer, settings in trainings:
        tokenizer.train_from_iterator(lines[:100], vocab_size=400, show_progress=False, **settings)
        saved = str(folder / f"{type(tokenizer).__name__}.json")
        tokenizer.save(saved)
        corpus(
            input=str(folder / "documents.jsonl"),
            output=str(folder / "corpus"),
            tokenizer=saved,
            append_eod=False,
            runner="inline",
        )


def compile_filters(folder: Path, lines: list[str]) -> None:
    (folder / "evaluation.txt").write_text(f"{lines[0]}\n")
    corpus(
        input=str(folder / "documents.jsonl"),
        output=str(folder / "filtered"),
        tokenizer="bytes",
        exclude=str(folder / "evaluation.txt"),
        steps=["gopher_repetition"],
        near_dedup=True,
        runner="inline",
    )


def compile_assembly(folder: Path, lines: list[str]) -> None:
    for name in ("train.asm", "train.eqn"):
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    asm(input=str(folder), output=str(folder / "asm"), vocab_size=400, runner="inline")


def compile_atoms(folder: Path, rng: random.Random) -> None:
    with open(folder / "train.xyz", "w") as file:
        for count in [MOST_ATOMS_UNBINNED + 1, *[50] * 1500]:
            print(count, file=file)
            columns = "species:S:1:pos:R:3:REF_forces:R:3"
            print(f'Lattice="20 0 0 0 20 0 0 0 20" Properties={columns} REF_energy=-1.5 config_type=a', file=file)
            for _ in range(count):
                print("H", *(f"{rng.uniform(0, 20):.8f}" for _ in range(6)), file=file)
    atoms(
        train_file=str(folder / "train.xyz"),
        h5_prefix=f"{folder}/atoms/",
        E0s="{1: -1.0}",
        compute_statistics=True,
        select=100,
        runner="inline",
    )
    # A run gets here only with very many frames.
    shuffle_like_python(np.arange(10), rng)


def kernels_left_out() -> Iterator[str]:
    root = Path(shardmill.__file__).parent
    for source in root.rglob("*.py"):
        if "\n@kernel\n" not in source.read_text("utf-8"):
            continue
        module = importlib.import_module(".".join(source.relative_to(root.parent).with_suffix("").parts))
        for name, value in vars(module).items():
            is_kernel = getattr(value, "targetoptions", {}).get("nogil") and value.__module__ == module.__name__
            if is_kernel and not any(source.parent.glob(f"__pycache__/{source.stem}.{name}-*.nbc")):
                yield f"{module.__name__}.{name}"


def main() -> None:
    rng = random.Random(0)
    lines = made_up_lines(rng)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SHARDMILL_USER_CACHE"] = f"{scratch}/cache"
        compile_text(Path(scratch), lines)
        compile_filters(Path(scratch), lines)
        compile_assembly(Path(scratch), lines)
        compile_atoms(Path(scratch), rng)
    if missing := sorted(kernels_left_out()):
        sys.exit(f"These kernels were not compiled into the installation: {', '.join(missing)}")


if __name__ == "__main__":
    main()
