"""The spelling of paths and URLs. Nothing here touches a store."""

import os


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
