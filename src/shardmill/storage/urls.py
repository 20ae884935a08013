"""The spelling of paths and URLs, and the stamps that describe one state of a file. Nothing here touches a store."""

import os
from typing import Any

_VERSION_MARK = ":version="
# What S3, HTTP, Azure, Google and Hugging Face change at every write.
_VERSIONS = ("ETag", "etag", "generation", "blob_id")
# These reveal most changes. But many stores count whole seconds, and a tool may set the time back.
_HINTS = ("mtime", "created", "LastModified", "last_modified", "Last-Modified", "CRC")


def is_local(url: str) -> bool:
    return "://" not in url or url.startswith("file://")


def is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def split_archive(url: str) -> tuple[str, str]:
    """`zip://member` and `a.zip` for `zip://member::a.zip`. Any other URL has no archive."""
    if not url.startswith(("zip://", "tar://")):
        return url, ""
    member, _, archive = url.partition("::")
    return member, archive


def absolute(url: str) -> str:
    """The spelling that means the same in a worker with another working folder."""
    member, archive = split_archive(url)
    if archive:
        return f"{member}::{absolute(archive)}"
    if not is_local(url):
        return url
    return os.path.abspath(os.path.expanduser(url.removeprefix("file://")))


def real_path(url: str) -> str:
    """A local path with its links resolved. Any other URL is returned as it is."""
    return os.path.realpath(url) if is_local(url) else url


def child(folder: str, name: str) -> str:
    path, archive = split_archive(folder)
    joined = path + name if path.endswith("/") else f"{path}/{name}"
    return f"{joined}::{archive}" if archive else joined


def local_stamp(status: os.stat_result) -> str:
    # A tool can set the time of modification back, but not that of change. The inode differs by host on FUSE.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def stamp_from(info: dict[str, Any]) -> str:
    """The stamp for what an fsspec file system says of a file."""
    versions = [str(info[field]) for field in _VERSIONS if info.get(field)]
    # A weak ETag may stay the same when the bytes change.
    if versions and not versions[0].startswith("W/"):
        return f"{info.get('size')}{_VERSION_MARK}{':'.join(versions)}"
    return ":".join([str(info.get("size")), *versions, *(str(info[field]) for field in _HINTS if field in info)])


def has_version(stamp: str) -> bool:
    """Only such a stamp can stand in for the file's bytes."""
    return _VERSION_MARK in stamp
