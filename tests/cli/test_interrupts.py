import signal
import subprocess
import sys

import pytest

# The command, with a flow in which the signal lands in a finalizer just before the pause of a retry.
PROGRAM = """
import signal, sys, time
from shardmill.cli import commands, main
class Dropper:
    def __del__(self):
        signal.raise_signal(int(sys.argv[1]))
def flow(*_):
    Dropper()
    try:
        raise RuntimeError
    except RuntimeError:
        time.sleep(60)
commands.run_command = flow
main.main("tlm")
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_that_python_drops_still_stops_the_run(number):
    done = subprocess.run([sys.executable, "-c", PROGRAM, str(int(number))], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        128 + number,
        "Stopped. Run the same command again to resume; finished shards are kept.\n",
    )
