"""What the names in a dataset's folder tell: which files are not data, and which split a file belongs to."""

import os
import re
from collections.abc import Collection, Iterable

from shardmill.storage.inputs.compression import plain_name

_SIDE_NAME = re.compile(
    r"""
    \..* | .*~                                                      # hidden files and backups
    | _[^.=]* | .*_\$folder\$                                       # _SUCCESS, _metadata, _temporary/ and the like
    | cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow                         # what `map` of datasets leaves in a saved set
    | (LICEN[CS]E|COPYING)-[A-Z][\w.-]* | (NOTICE|AUTHORS|CHANGES|VERSION|MANIFEST)(\.(md|txt|rst))?
    | (?i:
        (readme|licen[cs]e|copying|changelog|citation|datasheet)(\.(md|txt|rst|cff|bib|html|pdf))?
        | readme[._-].*\.(md|txt|rst)
        | _?(dataset_infos?|dataset_dict|dataset-metadata|datapackage|croissant|metadata|manifest|state)\.json
        | ((md5|sha\d+)(sums?)?|checksums?)(\.(txt|json))? | .*\.(md5|sha\d+)(sums?)?(\.txt)? | .*\.(crc|sig|lock)
        | .*\.aselmdb-lock | thumbs\.db | desktop\.ini | lost\+found
    )
    """,
    re.VERBOSE | re.DOTALL,
)
# A folder called "license" or "citation" may well hold data.
_SIDE_FOLDER = re.compile(r"\..*|_[^.=]*|lost\+found", re.DOTALL)
_RECORDS = (".parquet", ".jsonl", ".ndjson", ".arrow", ".tmx", ".xyz", ".extxyz")
# Plain text is input too, so these are side files only beside files of records.
_DOCUMENTATION = (
    ".md",
    ".rst",
    ".html",
    ".pdf",
    ".png",
    ".jpg",
    ".svg",
    ".py",
    ".ipynb",
    ".sh",
    ".yaml",
    ".yml",
    ".toml",
)
# As in train-00002-of-00016.parquet. Short numbers, as in best-3-of-5.txt, may mean anything.
_NUMBERED = re.compile(r"(?P<stem>.*[-_./])(?P<number>\d{3,9})[-_]of[-_](?P<total>\d{3,9})(?!\d)[^/]*")
_TRAINING = {"train", "training"}
_HELD_OUT = {"test", "testing", "valid", "validation", "val", "dev", "eval"}


def is_side_name(name: str, is_folder: bool) -> bool:
    return bool((_SIDE_FOLDER if is_folder else _SIDE_NAME).fullmatch(name))


def documentation_beside_records(names: Iterable[str]) -> set[str]:
    """The notes, pictures and scripts among these names, if the rest include files of records."""
    plain = {name: plain_name(name).lower() for name in names}
    if not any(name.endswith(_RECORDS) for name in plain.values()):
        return set()
    return {name for name in plain if plain[name].endswith(_DOCUMENTATION)}


def held_out_beside_training(urls: Collection[str]) -> set[str]:
    """The files that are named as test or validation data, if others are named as training data."""
    # What all paths start with, such as /home/dev/, says nothing about one of them.
    shared = len(os.path.commonprefix(list(urls)).rpartition("/")[0])  # noqa: RUF071
    by_role: dict[bool, set[str]] = {True: set(), False: set()}
    for url in urls:
        for part in url[shared:].partition("?")[0].split("/"):
            words = set(re.findall("[a-z]+", part.lower()))
            is_training, is_held_out = bool(words & _TRAINING), bool(words & _HELD_OUT)
            if is_training != is_held_out:
                by_role[is_training].add(url)
                break
    return by_role[False] if by_role[True] else set()


def missing_parts(names: Iterable[str]) -> list[tuple[str, int, int]]:
    """For each numbered series that is incomplete: its first name, how many parts it has, and how many it should."""
    series: dict[tuple[str, int], dict[int, str]] = {}
    for name in names:
        if found := _NUMBERED.fullmatch(name):
            series.setdefault((found["stem"], int(found["total"])), {})[int(found["number"])] = name
    return [(parts[min(parts)], len(parts), total) for (_, total), parts in series.items() if len(parts) < total]
