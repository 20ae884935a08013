"""The corpus flow beside a bare gigatoken script, and our kernels beside tokenizers 1.0, on distinct text."""

import sys
from pathlib import Path

from benchmarks import engine
from benchmarks.distinct_text import write_documents
from benchmarks.harness import ROOT, TOOLS, Timing, flow, megabytes, report, scratch, timed
from helpers.makers import PYTHIA, makers_name
from shardmill.text.frozen import freeze

# Each kernel's tokenizer, and the least ratio to tokenizers 1.0.
KERNELS = {"XLM-R": ("FacebookAI/xlm-roberta-base", 3), "BERT": ("google-bert/bert-base-cased", 1)}


def _flow(tokenizer: str, folder: Path, *flags: object) -> Timing:
    return flow("corpus", "--input", folder, "--tokenizer", tokenizer, "--append_eod", *flags, runs=1)


def _script_seconds(tokenizer: str, folder: Path) -> float:
    frozen = freeze(tokenizer)
    script = [sys.executable, "-P", ROOT / "benchmarks/peers/gigatoken_tokens.py"]
    return timed(*script, tokenizer if frozen.is_sentencepiece else frozen.url, folder, scratch("peer")).cpu_seconds


def main() -> None:
    usual, little = write_documents(1), write_documents(0.002)
    size = megabytes(usual) - megabytes(little)
    tokenizers = {
        "Llama 3": makers_name("llama3"),
        "Qwen": makers_name("qwen"),
        "Mistral": makers_name("mistral"),
        "GPT-NeoX": PYTHIA,
        "GPT-2": "openai-community/gpt2",
    }
    # Start-up is a run on a little text, in shards small enough that both workers load the tokenizer.
    start_up = [little, "--shard_size", "300kB"]
    for label, tokenizer in tokenizers.items():
        _flow(tokenizer, little, "--runner", "inline")  # freezes it
        whole = _flow(tokenizer, usual)
        ours = size / (whole.cpu_seconds - _flow(tokenizer, *start_up).cpu_seconds)
        theirs = size / (_script_seconds(tokenizer, usual) - _script_seconds(tokenizer, little))
        report(f"{label}: shardmill corpus, without start-up", ours, "MB/CPU-s")
        report("  the gigatoken script, without start-up", theirs, "MB/CPU-s")
        report("  ratio", ours / theirs, "×", at_least=1)
        report("  our largest process", whole.peak_mb, "MB", at_most=450)

    tenth = sorted(write_documents(0.1).iterdir())
    for label, (model, least) in KERNELS.items():
        flow("corpus", "--input", *tenth, "--tokenizer", model, "--runner", "inline", runs=1)  # compiles the kernels
        rates = engine.measure(model, tenth, TOOLS / "tokenizers1/bin/python")
        report(f"{label}: our kernel, on a tenth", rates["ours_cold"], "MB/CPU-s")
        report("  tokenizers 1.0", rates["tokenizers_1.0"], "MB/CPU-s")
        report("  ratio", rates["ours_cold"] / rates["tokenizers_1.0"], "×", at_least=least)
