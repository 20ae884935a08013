"""A file on this machine's disk, for libraries that cannot read a URL."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardmill.storage import files


@contextmanager
def local_copy(url: str) -> Iterator[Path]:
    """The file itself if it is local, and otherwise a temporary copy."""
    if files.is_local(url):
        yield Path(url)
        return
    handle, name = tempfile.mkstemp(prefix="shardmill-")
    owner = os.getpid()
    try:
        with open(handle, "wb") as stream:
            stream.writelines(files.read_blocks(url, 0, files.stat(url)[0]))
        yield Path(name)
    finally:
        # A forked child must not remove its parent's copy.
        if os.getpid() == owner:
            os.remove(name)
