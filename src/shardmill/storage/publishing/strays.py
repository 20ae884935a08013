"""Temporary files beside the user's own. Each is noted first, so the next run removes one that a kill left."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.publishing.output import Output
from shardmill.storage.records import read_record, write_record


@contextmanager
def noted_temporary(output: Output, folder: str) -> Iterator[str]:
    """A path in a local folder. There is one at a time, under the output's lock."""
    remove_stray(output)
    path = f"{folder}/{files.temporary_name()}"
    write_record(_note(output), path)
    try:
        yield path
    finally:
        remove_stray(output)


def remove_stray(output: Output) -> None:
    if path := read_record(_note(output)):
        if files.is_temporary(os.path.basename(path)):
            # Its folder may have gone, or be out of reach now.
            with suppress(OSError):
                os.remove(path)
        files.remove(_note(output))


def copy_outside(output: Output, blob: Blob, url: str) -> None:
    """The file appears whole or not at all."""
    if not files.is_local(url):
        blob.copy_to(url)
        return
    folder = os.path.dirname(url)
    os.makedirs(folder, exist_ok=True)
    with noted_temporary(output, folder) as path, files.naming(url):
        with open(path, "wb") as copy:
            copy.writelines(blob.stream())
        files.flush(path)
        os.replace(path, url)


def _note(output: Output) -> str:
    return f"{output.state}/temporary"
