"""Small operations on a path or fsspec URL. A URL is always text; a local one is an absolute path."""

import errno
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import IO, Any, Literal, cast

import fsspec
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from shardmill.errors import InputError, how_to_install
from shardmill.storage.archives import damage_as_bad_input, open_archive
from shardmill.storage.threads import SMALL_REQUESTS as SMALL_REQUESTS
from shardmill.storage.threads import in_threads as in_threads
from shardmill.storage.threads import threads_for as threads_for
from shardmill.storage.urls import absolute as absolute
from shardmill.storage.urls import is_local as is_local
from shardmill.storage.urls import is_s3 as is_s3
from shardmill.storage.urls import is_web, local_stamp, split_archive, stamp_from

STREAM_BLOCK = 4 << 20
TEMPORARY_SUFFIX = ".tmp"
TEMPORARY_NAME = rf"\.[0-9a-f]{{32}}{re.escape(TEMPORARY_SUFFIX)}"
# botocore's own limit is 10.
S3_CONNECTIONS = 64
Kind = Literal["file", "folder", "loop"]


def locate(url: str) -> tuple[Any, str]:
    """The file system and the path within it."""
    if is_local(url):
        return LocalFileSystem(), absolute(url)
    if is_web(url):
        # httpx is slow to import, which a run on local files need not wait for.
        from shardmill.storage.web import WebFileSystem

        return WebFileSystem(), url
    member, archive = split_archive(absolute(url))
    if archive:
        protocol, _, path = member.partition("://")
        return open_archive(protocol, archive, open_stream), path.strip("/")
    settings = {}
    if is_s3(url):
        chosen = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        settings["config_kwargs"] = {"max_pool_connections": S3_CONNECTIONS, **chosen}
    try:
        # Another machine may have written since the last listing.
        filesystem, path = fsspec.core.url_to_fs(url, use_listings_cache=False, **settings)
    except (ImportError, ValueError) as error:
        if is_s3(url) and isinstance(error, ImportError):
            raise InputError(f"An s3:// path needs s3fs. {how_to_install('s3')}") from None
        # For any other store, fsspec's message names the package.
        raise InputError(f"{url}: {error}.") from None
    return filesystem, path


def kind_of(url: str) -> str:
    """`file`, `directory`, `other`, or empty for nothing. Unlike `isfile`, this raises if the store fails."""
    try:
        if is_local(url):
            mode = os.stat(absolute(url)).st_mode
            return "file" if S_ISREG(mode) else "directory" if S_ISDIR(mode) else "other"
        filesystem, path = locate(url)
        return str(filesystem.info(path)["type"])
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            return ""
        raise


def refuse_pipe(url: str) -> None:
    """Opening a pipe waits for a writer, and a device may never end."""
    if is_local(url) and kind_of(url) == "other":
        raise InputError(f"{url} is a pipe or a device, which cannot be read twice. Save it as a file.")


def exists(url: str) -> bool:
    return bool(kind_of(url))


def stat(url: str) -> tuple[int, str]:
    """The size, and a stamp. `has_version` says whether that is sure to change at every write."""
    if is_local(url):
        status = os.stat(absolute(url))
        return status.st_size, local_stamp(status)
    filesystem, path = locate(url)
    info = filesystem.info(path)
    if info.get("size") is None:
        raise InputError(f"{url}: the server does not give its size. Download the file first.")
    return info["size"], stamp_from(info)


class _RangedFile(AbstractBufferedFile):  # type: ignore[misc]
    """fsspec's own files take a short answer from the store for the end of the file."""

    def _fetch_range(self, start: int, end: int) -> bytes:
        return read_range(self.path, start, min(end, self.size))


def open_stream(url: str, read_ahead: bool = True) -> IO[bytes]:
    """Without `read_ahead`, a store is asked for no more than each read needs."""
    if is_local(url):
        refuse_pipe(url)
        return open(absolute(url), "rb")
    settings = {"block_size": 4 * STREAM_BLOCK, "cache_type": "readahead" if read_ahead else "none"}
    return cast(IO[bytes], _RangedFile(locate(url)[0], url, size=stat(url)[0], **settings))


def read_bytes(url: str) -> bytes:
    refuse_pipe(url)
    if split_archive(url)[1]:
        return b"".join(read_through(url))
    filesystem, path = locate(url)
    return cast(bytes, filesystem.cat_file(path))


def serves_ranges(url: str) -> bool:
    """Whether a range can be read without reading all that comes before it."""
    if is_web(url):
        return bool(locate(url)[0].info(url)["ranges"])
    return not split_archive(url)[1]


def read_through(url: str) -> Iterator[bytes]:
    """A whole file in one pass, which needs no ranges."""
    if is_web(url):
        yield from locate(url)[0].blocks(url)
    elif split_archive(url)[1]:
        # A tar file closes as soon as nothing refers to its file system.
        filesystem, path = locate(url)
        with damage_as_bad_input(url), filesystem.open(path, "rb") as stream:
            while block := stream.read(STREAM_BLOCK):
                yield block
    else:
        yield from read_blocks(url, 0, stat(url)[0])


def read_range(url: str, start: int, stop: int) -> bytes:
    """Exactly these bytes, or an OSError."""
    if start >= stop:
        return b""
    if is_local(url):
        with open_stream(url) as stream:
            stream.seek(start)
            data = stream.read(stop - start)
    else:
        filesystem, path = locate(url)
        data = filesystem.cat_file(path, start=start, end=stop)
    if len(data) != stop - start:
        raise OSError(errno.EIO, f"expected {stop - start} bytes at offset {start}, got {len(data)}", url)
    return data


def read_blocks(url: str, start: int, stop: int) -> Iterator[bytes]:
    # A local block fits the processor's cache; a remote one outweighs its request.
    size = 1 << 20 if is_local(url) else 4 * STREAM_BLOCK
    for offset in range(start, stop, size):
        yield read_range(url, offset, min(offset + size, stop))


def temporary_name() -> str:
    return f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}"


def is_temporary(name: str) -> bool:
    return bool(re.fullmatch(TEMPORARY_NAME, name))


@contextmanager
def writing(url: str) -> Iterator[Path]:
    """A local path to write, which appears whole at `url` on success and not at all on failure."""
    if not is_local(url):
        with tempfile.TemporaryDirectory(prefix="shardmill-") as folder:
            yield Path(folder, "upload")
            filesystem, path = locate(url)
            filesystem.put_file(str(Path(folder, "upload")), path)
        return
    target = Path(absolute(url))
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(temporary_name())
    try:
        with naming(str(target)):
            yield temporary
            temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def naming(path: str) -> Iterator[None]:
    """The error of a failed write, as on a full disk, names no file by itself."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or path
        raise


def write_bytes(url: str, data: bytes) -> None:
    with writing(url) as path:
        path.write_bytes(data)


def flush(path: str) -> None:
    """Wait until a local file's bytes, or the names in a local folder, would outlast a power cut."""
    if not is_local(path):
        return
    with naming(path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            # Some file systems cannot flush a folder.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EROFS):
                raise
        finally:
            os.close(descriptor)


def remove(url: str) -> None:
    filesystem, path = locate(url)
    with suppress(FileNotFoundError):
        filesystem.rm_file(path)


def remove_tree(url: str) -> None:
    if is_local(url):
        shutil.rmtree(absolute(url), ignore_errors=True)
    else:
        in_threads(remove, [f"{url}/{name}" for name in list_files(url)])


def list_files(url: str, recursive: bool = True) -> dict[str, int]:
    """The size of each file below a folder, by its relative name. A missing folder has none."""
    try:
        filesystem, path = locate(url)
        # Other stores' `find` passes over a folder whose listing fails.
        found = filesystem.find(path, detail=True) if recursive and is_s3(url) else _walk(filesystem, path, recursive)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    root = path.rstrip("/") + "/" if path else ""
    sizes = {name: info["size"] for name, info in found.items() if info["type"] != "directory"}
    return {name.removeprefix(root): size for name, size in sizes.items() if name.startswith(root) and name[-1] != "/"}


def _walk(filesystem: Any, path: str, recursive: bool) -> dict[str, dict[str, Any]]:
    found = {info["name"]: info for info in filesystem.ls(path, detail=True)}
    for name, info in list(found.items()):
        if recursive and info["type"] == "directory" and name.rstrip("/") != path.rstrip("/"):
            # Another run may have removed the folder since it was listed.
            with suppress(FileNotFoundError):
                found |= _walk(filesystem, name, recursive)
    return found


def entries(folder: str) -> list[tuple[str, Kind]]:
    """The name and kind of everything directly in a folder. A link has the kind of its target.

    It is all of it or an error, whereas `glob`, and fsspec's `find` and `walk`, skip what they cannot list.
    """
    try:
        if is_local(folder):
            with os.scandir(folder) as found:
                return sorted((entry.name, _kind(entry)) for entry in found)
        return sorted(_remote_entries(*locate(folder)))
    except PermissionError as error:
        raise InputError(f"{error.filename or folder} cannot be listed: permission denied.") from None


def _kind(entry: os.DirEntry[str]) -> Kind:
    try:
        return "folder" if entry.is_dir() else "file"
    except OSError as error:
        if error.errno == errno.ELOOP:
            return "loop"
        raise


def _remote_entries(filesystem: Any, path: str) -> set[tuple[str, Kind]]:
    found: set[tuple[str, Kind]] = set()
    for info in filesystem.ls(path, detail=True):
        full_name = info["name"].strip("/")
        # An object store may list a marker for the folder itself.
        if full_name == path.strip("/"):
            continue
        found.add((full_name.rpartition("/")[2], "folder" if info["type"] == "directory" else "file"))
    return found


@contextmanager
def local_copy(url: str) -> Iterator[Path]:
    """For libraries that cannot read a URL: the file itself if it is local, and otherwise a temporary copy."""
    if is_local(url):
        yield Path(url)
        return
    handle, name = tempfile.mkstemp(prefix="shardmill-")
    owner = os.getpid()
    try:
        with open(handle, "wb") as stream:
            stream.writelines(read_blocks(url, 0, stat(url)[0]))
        yield Path(name)
    finally:
        # A forked child must not remove its parent's copy.
        if os.getpid() == owner:
            os.remove(name)
