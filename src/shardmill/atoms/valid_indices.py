"""The one file that a run may write outside its output: the list of held-out frames, in a --work_dir."""

import os
import tempfile

from shardmill.errors import InputError
from shardmill.options.atoms import AtomsOptions
from shardmill.storage import files
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.output import holds_one_of
from shardmill.storage.workspace import Workspace


def outside_url(space: Workspace[AtomsOptions], name: str) -> str:
    """Raises now if the run could not write there in the end, or would replace a file of someone else's."""
    options, folder = space.options, files.absolute(space.options.work_dir).rstrip("/")
    url = f"{folder}/{name}"
    if options.valid_file:
        return url
    if files.is_local(url):
        try:
            os.makedirs(os.path.dirname(url), exist_ok=True)
            tempfile.TemporaryFile(dir=os.path.dirname(url)).close()
        except OSError as error:
            raise InputError(f"--work_dir {options.work_dir}: {error.strerror}. Choose another folder.") from None
    if files.exists(url) and not options.overwrite and not _is_ours(space, url, name):
        raise InputError(
            f"{url} already exists, and was not written for this output. Leave out --work_dir, choose another "
            "folder, or pass --overwrite to replace the file."
        )
    return url


def _is_ours(space: Workspace[AtomsOptions], url: str, name: str) -> bool:
    output = space.output
    earlier = manifest.read_whole(output.prefix + manifest.NAME) or manifest.read_whole(output.ledger)
    records = [manifest.outside_files_in_journal(output.prefix + manifest.JOURNAL)]
    records += [earlier.get("outside_files", {}), earlier["files"]] if earlier else []
    return holds_one_of(url, [record[name] for record in records if name in record])
