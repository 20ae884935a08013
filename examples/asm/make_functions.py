"""Compiles small equations, and writes each beside its disassembly as {train,valid,test}.{asm,eqn}.

usage: python examples/asm/make_functions.py FOLDER
"""

import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = {"train": 400, "valid": 40, "test": 40}


def equation(rng, depth=3):
    if not depth or rng.random() < 0.15:
        return rng.choice(["x", "x", "y", "y", str(rng.randint(2, 300))])
    if rng.random() < 0.25:
        return f"{rng.choice(['sin', 'cos', 'exp', 'tanh'])} ( {equation(rng, depth - 1)} )"
    return f"( {equation(rng, depth - 1)} {rng.choice('+-*')} {equation(rng, depth - 1)} )"


def instructions(binary):
    """Each instruction that objdump shows, with the symbol that it lies under."""
    command = ["objdump", "-d", "--no-show-raw-insn", binary]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as objdump:
        symbol = ""
        for line in objdump.stdout:
            if found := re.match(r" *[0-9a-f]+:\s+(\S.*)", line):
                yield symbol, " ".join(found[1].split())
            elif found := re.fullmatch(r"[0-9a-f]+ <(.*)>:\n", line):
                symbol = found[1]
    if objdump.returncode:
        sys.exit(f"objdump could not disassemble {binary}.")


def compiled(equations):
    """The instructions of each equation, on one line."""
    source = "".join(f"double f{n}(double x, double y) {{ return {text}; }}\n" for n, text in enumerate(equations))
    functions = {}
    with tempfile.TemporaryDirectory() as scratch:
        # Linked, so that each call shows the name of the function that it calls.
        command = ["cc", "-O1", "-w", "-shared", "-fPIC", "-o", f"{scratch}/f.so", "-x", "c", "-", "-lm"]
        subprocess.run(command, input=f"#include <math.h>\n{source}", text=True, check=True)
        for symbol, instruction in instructions(f"{scratch}/f.so"):
            functions.setdefault(symbol.lstrip("_"), []).append(instruction)
    return [" ; ".join(functions[f"f{n}"]) for n in range(len(equations))]


def main(folder):
    if missing := [program for program in ("cc", "objdump") if not shutil.which(program)]:
        sys.exit(f"This example needs {' and '.join(missing)} on the PATH. On Debian: apt-get install build-essential")
    rng = random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    # No function may be in two splits, and different equations can compile to the same instructions.
    candidates = [equation(rng) for _ in range(2 * sum(SIZES.values()))]
    examples = list(dict(zip(compiled(candidates), candidates, strict=True)).items())
    rng.shuffle(examples)
    for split, size in SIZES.items():
        chosen, examples = examples[:size], examples[size:]
        (folder / f"{split}.asm").write_text("".join(f"{function}\n" for function, _ in chosen))
        (folder / f"{split}.eqn").write_text("".join(f"{text}\n" for _, text in chosen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
