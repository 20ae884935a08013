"""`verify`, `inspect` and `clean` name the real cause, and never give the advice of a failed run."""

import os
import subprocess
import sys

import pytest

from helpers.docker import UNPRIVILEGED
from shardmill.errors import InputError
from shardmill.storage.publishing import locks

COMMANDS = ["verify", "inspect", "clean"]


def unprivileged(*arguments):
    return subprocess.run([*UNPRIVILEGED, sys.executable, "-m", "flows", *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("name", COMMANDS)
def test_during_a_first_run_the_advice_is_to_wait(name, tmp_path, call):
    with locks.exclusive(f"{tmp_path}/.shardmill", "out"), pytest.raises(InputError) as refusal:
        call(name, tmp_path)
    assert str(refusal.value) == f"A run is writing to {tmp_path}. Try again when it has ended."


def test_a_first_run_that_failed_is_told_from_a_lost_manifest(copy_of, call):
    output = copy_of("corpus")
    for path in output.glob("*.*"):
        if path.is_file():
            path.unlink()
    with pytest.raises(InputError, match="deleted, or the output was moved"):
        call("inspect", output)
    (output / ".shardmill/manifest.json").unlink()
    with pytest.raises(InputError, match="No run has finished here"):
        call("inspect", output)


@pytest.mark.parametrize("name", COMMANDS)
def test_an_unreadable_folder_is_named(name, copy_of):
    os.chmod(output := copy_of("corpus"), 0)
    done = unprivileged(name, output)
    os.chmod(output, 0o700)
    assert done.returncode == 2
    assert done.stderr == f"Error: {output}/manifest.json: permission denied. Ask its owner for access.\n"


def test_an_item_is_shown_without_its_source_if_that_cannot_be_read(copy_of, call):
    output = copy_of("corpus")
    ids = call("inspect", output, "--item", 3, "--json")["ids"]
    os.chmod(output / ".shardmill", 0)
    done, verified = unprivileged("inspect", output, "--item", "3"), unprivileged("verify", output)
    os.chmod(output / ".shardmill", 0o700)
    assert (done.returncode, verified.returncode) == (0, 0)
    assert " ".join(map(str, ids)) in done.stdout
    assert "source is not known" in done.stdout
