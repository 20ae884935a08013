"""What a run does before its server answers, and the first time that it needs a kernel."""

import subprocess
import sys

from helpers.support import computed, sentences, summary_of, write_lines

KERNEL = """
from shardmill.jit import kernel

@kernel
def double(number):
    return 2 * number

print(double(21))
"""


def test_work_done_while_the_server_starts_counts_as_computed(tmp_path, call):
    source = write_lines(tmp_path / "in.txt", sentences(200, 0))
    job = ["corpus", "--input", source, "--tokenizer", "bytes", "--shard_size", "4kB"]
    pool = summary_of(*job, "--output", tmp_path / "pool")
    inline = call(*job, "--output", tmp_path / "inline", "--runner", "inline", "--json")
    assert pool["stages"] == inline["stages"]
    assert computed(pool)["tokenize"] > 1
    assert computed(summary_of(*job, "--output", tmp_path / "pool")) == {}


def test_of_several_processes_one_compiles_a_kernel_and_says_so(tmp_path):
    (script := tmp_path / "doubling.py").write_text(KERNEL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, script], **pipes) for _ in range(3)]
    results = [process.communicate(timeout=200) for process in processes]
    assert [output for output, _ in results] == ["42\n"] * 3
    assert sum("First use: compiling" in errors for _, errors in results) == 1


def test_compiled_code_that_was_cut_short_is_compiled_again(python, tmp_path):
    (tmp_path / "double.py").write_text("from shardmill.jit import kernel\n@kernel\ndef double(x): return 2 * x\n")
    for suffix in "", "nbc", "nbi":
        for path in tmp_path.glob(f"__pycache__/*.{suffix}"):
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        assert python("-c", "from double import double; print(double(21))") == "42"
        assert list(tmp_path.glob("__pycache__/*.nbc"))
