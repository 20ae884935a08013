"""The asm flow beside the callback recipe and fairseq-preprocess, on the disassembly of this system's programs.

Up to the usual 100 MB, each function is disassembled once, and no file gives more than a twentieth. So only what
real programs share repeats, such as stubs and inlined code: `main` prints that share. A larger input holds the same
functions again, each time in a new order, and so no new words. The equations are random, and unrelated to them.
"""

import random
import shutil
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from itertools import count
from pathlib import Path
from sys import executable

from benchmarks.harness import ROOT, TOOLS, megabytes, report, scratch, timed
from benchmarks.scaling import Job, Workload, measure
from examples.asm.make_functions import equation, instructions

USUAL_BYTES = 100_000_000
TIMED_PREPROCESS = """
import time
from fairseq_cli.preprocess import cli_main
began = time.perf_counter()
cli_main()
print(time.perf_counter() - began)
"""


def binaries() -> Iterator[Path]:
    paths = sorted({path.resolve() for pattern in ("bin/*", "lib/*/*.so*") for path in Path("/usr").glob(pattern)})
    for path in random.Random(0).sample(paths, len(paths)):
        try:
            with path.open("rb") as stream:
                is_elf = stream.read(4) == b"\x7fELF"
        except OSError:
            continue
        if is_elf:
            yield path


def functions_of(binary: Path) -> Iterator[str]:
    """A stripped file has few symbols, so the padding after a return also ends a function."""
    body: list[str] = []
    current = ""
    for symbol, instruction in instructions(binary):
        if body and (symbol != current or (body[-1].startswith("ret") and "nop" in instruction)):
            yield " ; ".join(body)
            body = []
        current = symbol
        body.append(instruction)
    if body:
        yield " ; ".join(body)


@cache
def functions() -> list[str]:
    lines, size = [], 0
    for binary in binaries():
        limit = min(USUAL_BYTES, size + USUAL_BYTES // 20)
        with closing(functions_of(binary)) as found:
            while size < limit and (line := next(found, "")):
                lines.append(line)
                size += len(line) + 1
        if size >= USUAL_BYTES:
            return lines
    raise RuntimeError(f"The programs under /usr give only {size / 1e6:.0f} MB of assembly.")


def job(scale: float) -> Job:
    folder, rng = scratch(f"asm-{scale:g}"), random.Random(0)
    lines = (line for _ in count() for line in rng.sample(functions(), len(functions())))
    for split, share in (("train", 0.9), ("valid", 0.05), ("test", 0.05)):
        with (folder / f"{split}.asm").open("wb") as code, (folder / f"{split}.eqn").open("wb") as equations:
            while code.tell() < share * scale * USUAL_BYTES:
                code.write(f"{next(lines)}\n".encode())
                equations.write(f"{equation(rng)}\n".encode())
    return Job(folder, ["--input", folder], megabytes(folder))


WORKLOAD = Workload("asm", "MB", job, None)


def peer_rate() -> float:
    """MB/s of the recipe and then fairseq-preprocess with two workers, on a tenth, without start-up."""
    tenth, text = job(0.1).folder, scratch("asm-peer")
    recipe = timed(executable, ROOT / "benchmarks/peers/asm_recipe.py", tenth, text)
    for path in tenth.glob("*.eqn"):
        shutil.copy(path, text)
    prefixes = [word for split in ("train", "valid", "test") for word in (f"--{split}pref", text / split)]
    flags = ["-s", "asm", "-t", "eqn", *prefixes, "--destdir", text / "data", "--workers", 2]
    preprocess = timed(TOOLS / "fairseq/bin/python", "-c", TIMED_PREPROCESS, *flags)
    return megabytes(tenth) / sum(float(step.output.splitlines()[-1]) for step in (recipe, preprocess))


def main() -> None:
    WORKLOAD.run(job(0.01))  # compiles the kernel
    repeated = 1 - sum(map(len, set(functions()))) / sum(map(len, functions()))
    report("assembly in lines that repeat an earlier one", 100 * repeated, "%")
    baseline = peer_rate()
    report("the peer: the recipe and fairseq-preprocess, on a tenth, without start-up", baseline, "MB/s")
    measure(WORKLOAD, baseline, floor=6, aim=12)
