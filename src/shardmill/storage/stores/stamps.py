"""A stamp describes one state of a file. Only a stamp that holds a version can stand in for the file's bytes."""

import os
from typing import Any

_VERSION_MARK = ":version="
# What S3, HTTP, Azure, Google and Hugging Face change at every write.
_VERSIONS = ("ETag", "etag", "generation", "blob_id")
# These reveal most changes. But many stores count whole seconds, and a tool may set the time back.
_HINTS = ("mtime", "created", "LastModified", "last_modified", "Last-Modified", "CRC")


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
    return _VERSION_MARK in stamp
