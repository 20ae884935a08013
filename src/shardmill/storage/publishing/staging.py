"""Where files wait on their way to the output, and whether they could get there."""

import errno
import glob
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ByteSize

from shardmill.errors import InputError
from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.cache import read_record, write_record
from shardmill.storage.publishing.output import STATE, Claim, Output, is_ours, remove_emptied_folders, remove_ours

_STAGING = f"{STATE}/staging"
_OF_ONE_PUBLISH = re.compile(rf"{re.escape(_STAGING)}/publish-[0-9a-f]{{32}}/.+")
# These persist until someone fixes them, so they are reported as bad input and not retried.
_REASONS = {
    errno.EXDEV: "it is on another disk than {state}. Keep the two on one disk; --cache_dir can move the cache",
    errno.EACCES: "there is no permission to write there",
    errno.EPERM: "there is no permission to write there",
    errno.EROFS: "its disk is read-only",
    errno.ENOTDIR: "it is not a folder",
    errno.ENOENT: "it is a broken symbolic link",
    errno.ELOOP: "it is a broken symbolic link",
}


@contextmanager
def staging_folder(output: Output) -> Iterator[str]:
    """A new folder, so all that is in it is ours."""
    name = f"{_STAGING}/publish-{uuid.uuid4().hex}"
    try:
        yield output.prefix + name
    finally:
        # The next run would clear it too.
        with suppress(Exception):
            files.remove_tree(output.prefix + name)
            remove_emptied_folders(f"{output.state}/", [name.removeprefix(f"{STATE}/")])


def clear_staging(output: Output) -> list[int]:
    """Remove what a killed run left, and return the size of each file."""
    found = {f"{_STAGING}/{name}": size for name, size in files.list_files(output.prefix + _STAGING).items()}
    ours = [name for name in found if is_ours(output.prefix, name, unmistakable=bool(_OF_ONE_PUBLISH.fullmatch(name)))]
    remove_ours(output.prefix, ours, unmistakable=True)
    remove_emptied_folders(f"{output.state}/", [name.removeprefix(f"{STATE}/") for name in ours])
    return [found[name] for name in ours]


def folders_in_the_way(output: Output, claim: Claim) -> list[str]:
    """The folders that have the name of a file that the run may write."""
    if not files.is_local(output.prefix):
        return []
    start = glob.escape(output.prefix)
    patterns = [
        f"{start}*/",
        *(f"{start}{glob.escape(folder)}/{below}" for folder in claim.folders for below in ("*/", "*/*/")),
    ]
    found = (path for pattern in patterns for path in glob.glob(pattern))
    return list(filter(claim.is_own, (path.removeprefix(output.prefix).rstrip("/") for path in found)))


def check_targets(output: Output, moved: Iterable[str], others: Iterable[str] = ()) -> None:
    """Refuse unless a staged file can be moved to each name in `moved`, and each URL in `others` can be changed."""
    targets = [output.prefix + name for name in moved if files.is_local(output.prefix)]
    in_place = [url for url in others if files.is_local(url)]
    for path in (*targets, *in_place):
        _check_file(path)
    for folder in sorted(set(map(_nearest_folder, in_place))):
        _try_move(folder, folder, output)
    if targets:
        with staging_folder(output) as staging:
            os.makedirs(staging)
            for folder in sorted(set(map(_nearest_folder, targets))):
                _try_move(staging, folder, output)


def _check_file(path: str) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, where a file must go. Move it away. Nothing was published.")
    if os.path.lexists(path):
        folder = os.stat(os.path.dirname(path))
        if folder.st_mode & stat.S_ISVTX and os.geteuid() not in (0, folder.st_uid, os.lstat(path).st_uid):
            raise InputError(f"{path} belongs to another user, and only they may replace it. Nothing was published.")


def _nearest_folder(path: str) -> str:
    folder = os.path.dirname(path)
    return folder if os.path.lexists(folder) else _nearest_folder(folder)


def _try_move(source: str, folder: str, output: Output) -> None:
    """Only a real move knows of every mount and access list."""
    try:
        with noted_temporary(output, folder) as target:
            probe = f"{source}/{os.path.basename(target)}"
            open(probe, "x").close()
            os.rename(probe, target)
            os.remove(target)
    except OSError as error:
        if error.errno not in _REASONS:
            raise
        reason = _REASONS[error.errno].format(state=output.prefix + _STAGING)
        raise InputError(f"Cannot publish to {folder}: {reason}. Nothing was published.") from None


@contextmanager
def noted_temporary(output: Output, folder: str) -> Iterator[str]:
    """A path among the user's own files. It is noted first, so that the next run removes one that a kill left.

    There is one at a time, under the output's lock.
    """
    remove_noted_temporary(output)
    path = f"{folder}/{files.temporary_name()}"
    write_record(_note(output), path)
    try:
        yield path
    finally:
        remove_noted_temporary(output)


def remove_noted_temporary(output: Output) -> None:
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


def check_room(what: str, bytes_by_prefix: Mapping[str, int]) -> None:
    """Refuse a job that cannot fit. What is there already counts as room, since it may be its earlier result."""
    by_disk: dict[int, list[tuple[Path, str]]] = {}
    for prefix in filter(files.is_local, bytes_by_prefix):
        folder = next(each for each in (Path(prefix), *Path(prefix).parents) if each.is_dir())
        by_disk.setdefault(os.stat(folder).st_dev, []).append((folder, prefix))
    for places in by_disk.values():
        folder = places[0][0]
        needed, free = sum(bytes_by_prefix[prefix] for _, prefix in places), shutil.disk_usage(folder).free
        if needed > free and needed > free + sum(_stored_bytes([prefix for _, prefix in places]).values()):
            needed_size, free_size = (ByteSize(size).human_readable(decimal=True) for size in (needed, free))
            raise InputError(
                f"{what} needs about {needed_size} on the disk of {folder}, which has {free_size} free. "
                "Ask for less, or put --output or --cache_dir on a larger disk."
            )


def _stored_bytes(prefixes: list[str]) -> dict[Path, int]:
    found = (path for prefix in prefixes if Path(prefix).is_dir() for path in Path(prefix).rglob("*"))
    return {path: path.stat().st_size for path in found if path.is_file()}
