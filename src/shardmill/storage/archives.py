"""Zip and tar files as file systems. One that could be listed only in part is refused."""

import gzip
import lzma
import os
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any

import fsspec
from fsspec.utils import infer_compression

from shardmill.errors import InputError, ShardmillError
from shardmill.storage.urls import is_local

Opener = Callable[[str], IO[bytes]]


@contextmanager
def damage_as_bad_input(url: str) -> Iterator[None]:
    try:
        yield
    except (ShardmillError, FileNotFoundError):
        raise
    # zipfile raises a RuntimeError for an encrypted member, or for a method that it lacks.
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        gzip.BadGzipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        RuntimeError,
    ) as error:
        raise InputError(f"{url}: the archive cannot be read ({error}). Download it again, or unpack it.") from None


def open_archive(protocol: str, url: str, open_stream: Opener) -> Any:
    with damage_as_bad_input(url):
        if protocol == "tar":
            return _open_tar(url, open_stream)
        if not is_local(url):
            return _open_zip(url, open_stream)
        status = os.stat(url)
        return _shared_zip(url, open_stream, (os.getpid(), status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=4)
def _shared_zip(url: str, open_stream: Opener, _state: tuple[int, ...]) -> Any:
    """Saves reading the list of members again for each member. Threads can share a zip file, but not a tar file."""
    return _open_zip(url, open_stream)


def _open_zip(url: str, open_stream: Opener) -> Any:
    filesystem = fsspec.filesystem("zip", fo=open_stream(url))
    for name, count in Counter(filesystem.zip.namelist()).items():
        if count > 1 and not name.endswith("/"):
            raise InputError(f"{url} holds {count} files named {name}, and only one could be read. Unpack it.")
    # fsspec builds its listing at first use, and another thread would see it half built.
    filesystem.ls("")
    return filesystem


def _open_tar(url: str, open_stream: Opener) -> Any:
    filesystem = fsspec.filesystem("tar", fo=open_stream(url), compression=infer_compression(url))
    check_tar_end(filesystem.tar)
    return filesystem


def check_tar_end(tar: Any) -> None:
    """Once all members are listed. tarfile takes a damaged or missing header for the end of the archive."""
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it is truncated or damaged")
    # A compressed stream has its checksum at the very end.
    while tar.fileobj.read(1 << 20):
        pass
