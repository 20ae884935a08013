"""Finding the files of an output, and noticing when a later run has replaced them."""

import os

from shardmill.errors import InputError
from shardmill.outputs.locating import as_folder, find_output, interruption, whole_manifest
from shardmill.storage import files
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.output import Output

Location = str | os.PathLike[str]


def published(output: Location) -> tuple[str, manifest.Manifest | None]:
    """The prefix of the output's files, and its manifest. A folder written by another tool has no manifest."""
    path = os.fspath(output)
    found = find_output(path) or Output.at(as_folder(path))
    if fault := interruption(found):
        raise InputError(fault)
    return found.prefix, whole_manifest(found)


class Stamped:
    """A file's state when the dataset was made, so that a worker that opens it later notices a replacement."""

    def __init__(self, url: str) -> None:
        self.url = url
        try:
            self._stamp = files.stat(url)[1]
        except FileNotFoundError:
            raise InputError(f"{url} is missing.") from None

    def check(self) -> None:
        if Stamped(self.url)._stamp != self._stamp:
            raise InputError(f"{self.url} was replaced after the dataset was made. Make the dataset again.")
