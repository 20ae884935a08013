"""Running the command, and killing one of its processes just before a chosen change to a file.

The command is forked from a process that has loaded shardmill already, which saves most of a small run's time.
"""

import multiprocessing
import os
import re
import signal
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress

import psutil

from drills.moments import OUTPUT
from helpers.support import wait_for
from shardmill.cli.main import main

FORK = multiprocessing.get_context("fork")
_SECONDS_FOR_A_RUN = 300
_watchers = []


def _audit(event, arguments):
    if not _watchers:
        return
    if event in ("os.rename", "os.link"):
        path = arguments[1]
    elif event in ("os.remove", "os.rmdir") or (event == "open" and arguments[2] & os.O_CREAT):
        path = arguments[0]
    else:
        return
    folder, on_change = _watchers[0]
    if str(path).startswith(folder):
        in_cache = re.search(r"/\.shardmill/cache/(\w+)/", str(path))
        on_change(in_cache[1] if in_cache else OUTPUT)


# A hook cannot be removed, so there is one, and it calls whoever is watching.
sys.addaudithook(_audit)


@contextmanager
def _watching(folder, on_change):
    _watchers.append((f"{folder}/", on_change))
    try:
        yield
    finally:
        _watchers.clear()


@contextmanager
def counting_changes(folder):
    """How often this process creates, renames or removes a file in each place."""
    places, counts = [], Counter()
    with _watching(folder, places.append):
        yield counts
    counts.update(places)


def run_and_kill(arguments, *, folder, log, victim, place, change):
    """The command's exit status. Forked workers inherit the watcher, and all count their changes together."""
    # Not a lock or a shared number, which a killed process could leave locked: each change takes one byte.
    turns, filled = os.pipe()
    os.write(filled, b"." * (change - 1) + b"!")
    os.close(filled)

    def command():
        os.setsid()
        parent = os.getpid()
        descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        for stream in 1, 2:
            os.dup2(descriptor, stream)

        def on_change(changed):
            if changed == place and os.read(turns, 1) == b"!":
                os.kill(parent if victim == "parent" else _a_worker(parent), signal.SIGKILL)

        sys.argv[1:] = map(str, arguments)
        with _watching(folder, on_change):
            main()

    wait_for(lambda: threading.active_count() == 1, 20, pause=0.005)
    process = FORK.Process(target=command)
    process.start()
    try:
        wait_for(lambda: process.exitcode is not None, _SECONDS_FOR_A_RUN, pause=0.02)
        wait_for(lambda: not _session_of(process), 20, pause=0.02)
        assert not os.read(turns, 1), f"the run ended with status {process.exitcode} before the moment came"
    finally:
        os.close(turns)
        for member in _session_of(process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
    return process.exitcode


def _a_worker(parent):
    return os.getpid() if os.getpid() != parent else multiprocessing.active_children()[0].pid


def _session_of(leader):
    members = []
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(process.pid) == leader.pid and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members
