import errno

import pytest

from helpers.support import write_lines
from shardmill.errors import OutageError, as_failure

# The limit is set once the libraries are loaded, whose size differs from machine to machine.
RUN = """
import resource, psutil, shardmill
from shardmill.storage import threads

threads.RETRY_DELAYS = ()
job = {"tokenizer": "bytes", "runner": "inline", "shard_size": "1GB"}
shardmill.run("corpus", input="small.txt", output="first", **job)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (100 << 20), resource.RLIM_INFINITY))
try:
    shardmill.run("corpus", input="large.txt", output="second", **job)
except shardmill.OutageError as error:
    print(error)
"""


def test_too_little_memory_names_the_stage_the_input_and_the_remedy(python, tmp_path):
    write_lines(tmp_path / "small.txt", ["a"])
    write_lines(tmp_path / "large.txt", ["word " * 200] * 100_000)
    assert python("-c", RUN, MALLOC_ARENA_MAX="1") == (
        f"Memory ran out in the task `tokenize 1 of 1`, on {tmp_path}/large.txt. "
        "To go on, lower --workers or --shard_size, or raise the memory limit. Finished shards are kept."
    )


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory"), RuntimeError("can't start new thread")]
)
def test_no_lack_of_memory_is_called_a_bug(error):
    failure = as_failure(error)
    assert isinstance(failure, OutageError)
    assert str(failure).startswith("Memory ran out.")
