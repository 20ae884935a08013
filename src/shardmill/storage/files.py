"""Small operations on a path or fsspec URL. A URL is always text; a local one is an absolute path."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol, TypeVar, cast

import fsspec
from fsspec.implementations.local import LocalFileSystem

from shardmill.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

STREAM_BLOCK = 4 << 20
TEMPORARY_SUFFIX = ".tmp"
_THREADS = 8
# How many requests go side by side when each carries little data.
SMALL_REQUESTS = 32
# botocore's own limit is 10.
S3_CONNECTIONS = 64


class Spread(Protocol):
    """Maps a function over items side by side, here or on a cluster."""

    def __call__(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]: ...


def is_local(url: str) -> bool:
    return "://" not in url or url.startswith("file://")


def is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def absolute(url: str) -> str:
    """The spelling that means the same in a worker with another working folder."""
    if not is_local(url):
        return url
    return os.path.abspath(os.path.expanduser(url.removeprefix("file://")))


def locate(url: str) -> tuple[Any, str]:
    """The file system and the path within it."""
    if is_local(url):
        return LocalFileSystem(), absolute(url)
    settings = {}
    if is_s3(url):
        chosen = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        settings["config_kwargs"] = {"max_pool_connections": S3_CONNECTIONS, **chosen}
    try:
        # Another machine may have written since the last listing.
        filesystem, path = fsspec.core.url_to_fs(url, use_listings_cache=False, **settings)
    except (ImportError, ValueError) as error:
        raise InputError(f"{url}: {error}. For s3://, install shardmill with its `s3` extra.") from None
    return filesystem, path


def kind_of(url: str) -> str:
    """`file`, `directory`, `other`, or empty for nothing. fsspec's `isfile` takes a failing store for nothing."""
    if is_local(url):
        path = absolute(url)
        if os.path.isfile(path):
            return "file"
        if os.path.isdir(path):
            return "directory"
        return "other" if os.path.exists(path) else ""
    filesystem, path = locate(url)
    try:
        return str(filesystem.info(path)["type"])
    except FileNotFoundError:
        return ""


def exists(url: str) -> bool:
    return bool(kind_of(url))


def stamp_from(info: dict[str, Any]) -> str:
    fields = ("size", "ino", "mtime", "created", "ETag", "etag", "generation")
    return ":".join(str(info[field]) for field in fields if field in info)


def stat(url: str) -> tuple[int, str]:
    """The size, and a stamp that changes whenever the file is written."""
    if is_local(url):
        status = os.stat(absolute(url))
        return status.st_size, f"{status.st_size}:{status.st_ino}:{status.st_mtime_ns}"
    filesystem, path = locate(url)
    info = filesystem.info(path)
    if info.get("size") is None:
        raise InputError(f"{url}: the server does not give its size. Download the file first.")
    return info["size"], stamp_from(info)


def open_stream(url: str) -> IO[bytes]:
    if is_local(url):
        return open(absolute(url), "rb")
    filesystem, path = locate(url)
    return cast(IO[bytes], filesystem.open(path, "rb", block_size=4 * STREAM_BLOCK))


def read_bytes(url: str) -> bytes:
    filesystem, path = locate(url)
    return cast(bytes, filesystem.cat_file(path))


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
        raise OSError(f"{url}: expected {stop - start} bytes at offset {start}, got {len(data)}")
    return data


def read_blocks(url: str, start: int, stop: int) -> Iterator[bytes]:
    # A local block fits the processor's cache; a remote one outweighs its request.
    size = 1 << 20 if is_local(url) else 4 * STREAM_BLOCK
    for offset in range(start, stop, size):
        yield read_range(url, offset, min(offset + size, stop))


def temporary_name() -> str:
    return f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}"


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
    filesystem, path = locate(url)
    root = path.rstrip("/") + "/"
    try:
        # With a depth, `find` and `glob` pass over a listing that fails.
        found = filesystem.find(path, detail=True).values() if recursive else filesystem.ls(path, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    sizes = {info["name"]: info["size"] for info in found if info["type"] != "directory"}
    return {name.removeprefix(root): size for name, size in sizes.items() if name.startswith(root) and name[-1] != "/"}


def threads_for(url: str) -> int:
    return _THREADS if is_local(url) else SMALL_REQUESTS


def in_threads(function: Callable[[Item], Result], items: Iterable[Item], threads: int = _THREADS) -> list[Result]:
    """Map work that waits on a store or releases the GIL. The first failure drops what has not begun."""
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def read_ahead(read: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Many small reads in order, without waiting for each or holding them all."""
    for first in range(0, len(items), SMALL_REQUESTS):
        yield from in_threads(read, items[first : first + SMALL_REQUESTS], SMALL_REQUESTS)
