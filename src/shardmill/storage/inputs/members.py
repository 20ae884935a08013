"""A zip or tar file as the folder of its members.

It is unpacked once, into the cache. A member's file there is named by its number, so no name can lead elsewhere.
"""

import re
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO, TypedDict

from shardmill.errors import InputError
from shardmill.storage import files
from shardmill.storage.archives import check_tar_end, damage_as_bad_input
from shardmill.storage.cache import Cache, Sink, key_of
from shardmill.storage.inputs.finding import Expansion, InputFile, documentation_beside_records, is_side_name
from shardmill.storage.inputs.sources import content_key, in_place
from shardmill.storage.inputs.trees import is_tree
from shardmill.storage.inputs.unpacking import zstd
from shardmill.storage.urls import split_archive

_VERSION = 1
_NAME = re.compile(r"\.(zip|tgz|tar(\.(gz|bz2|xz|zst))?)$", re.IGNORECASE)
MOST_MEMBERS = 1_000_000
# An archive may expand to the larger of these. Text shrinks to about a fifth.
MOST_RATIO, ALWAYS_ALLOWED = 200, 1 << 30


class _Names(TypedDict):
    files: list[str]
    links: list[str]


def is_archive(file: InputFile) -> bool:
    # Of zip://MEMBER::ARCHIVE, only the member is meant.
    name, _ = split_archive(file.name)
    return bool(_NAME.search(name.partition("?")[0])) and not file.is_in_tree


def members_of(takes_trees: bool, cache: Cache, archive: InputFile) -> Expansion:
    source = in_place(archive, cache)

    def unpack(sink: Sink) -> _Names:
        names: _Names = {"files": [], "links": []}
        with damage_as_bad_input(archive.name), files.open_stream(source.url) as stream:
            for name, member in (_zipped if archive.name.lower().endswith(".zip") else _tarred)(archive, stream):
                if member:
                    with sink.part_path(str(len(names["files"]))) as path, path.open("wb") as copy:
                        shutil.copyfileobj(member, copy)
                names["files" if member else "links"].append(name.removeprefix("./"))
        archive.check_unchanged()
        return names

    stored = cache.fetch("members", key_of(_VERSION, content_key(source.url)), unpack)
    names = stored.facts["files"]
    is_of_documents = takes_trees and is_tree([name for name in names if not _is_side(name, False)])
    side = {name for name in names if _is_side(name, is_of_documents)}
    side |= set() if is_of_documents else documentation_beside_records(names)
    members = [
        InputFile(url, *files.stat(url), named=False, is_in_tree=is_of_documents, member=f"{archive.name}/{name}")
        for url, name in ((stored.blobs[str(number)].url, name) for number, name in enumerate(names))
        if name not in side
    ]
    if not members:
        raise InputError(f"{archive.name}: the archive has no files, except hidden or non-data ones.")
    left_out = [f"{archive.name}/{name}" for name in (*side, *stored.facts["links"])]
    return Expansion(sorted(members, key=lambda file: file.member), left_out)


def _is_side(name: str, is_in_tree: bool) -> bool:
    *folders, file = name.split("/")
    hidden = (each for each in folders if each != ".." and is_side_name(each, is_folder=True))
    are_code = (is_in_tree and each[0] == "_" and each not in ("__pycache__", "__MACOSX") for each in hidden)
    return is_side_name(file, is_folder=False) or not all(are_code)


def _zipped(archive: InputFile, stream: IO[bytes]) -> Iterator[tuple[str, IO[bytes] | None]]:
    with zipfile.ZipFile(stream) as opened:
        entries = [entry for entry in opened.infolist() if not entry.is_dir()]
        # zipfile gives no more of a member than its stated size.
        _check_limits(archive, len(entries), sum(entry.file_size for entry in entries))
        for entry in entries:
            with opened.open(entry) as member:
                yield entry.filename, None if stat.S_ISLNK(entry.external_attr >> 16) else member


def _tarred(archive: InputFile, stream: IO[bytes]) -> Iterator[tuple[str, IO[bytes] | None]]:
    size = 0
    with tarfile.open(fileobj=zstd.open(stream) if archive.name.lower().endswith(".zst") else stream) as opened:
        for count, entry in enumerate(opened, 1):
            _check_limits(archive, count, size := size + entry.size)
            if not entry.isdir():
                yield entry.name, opened.extractfile(entry) if entry.isfile() else None
        check_tar_end(opened)


def _check_limits(archive: InputFile, members: int, size: int) -> None:
    if members > MOST_MEMBERS:
        raise InputError(f"{archive.name} has more than {MOST_MEMBERS:,} members. Unpack it.")
    if size > max(ALWAYS_ALLOWED, MOST_RATIO * archive.size):
        raise InputError(
            f"{archive.name} expands to over {ALWAYS_ALLOWED >> 30} GB, and over {MOST_RATIO} times its size. "
            "If that is as it should be, unpack it."
        )
