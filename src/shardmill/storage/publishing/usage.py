"""Which results of a cache each output uses, so that cleaning one output costs no other its work.

A run announces itself and then looks for a cleaning; a cleaning marks itself and then looks for runs.
So of two that start together, at least one sees the other, even on different machines.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace

from shardmill.errors import redact
from shardmill.storage import files
from shardmill.storage.cache import Cache, key_of
from shardmill.storage.publishing.locks import exclusive
from shardmill.storage.publishing.manifest import Manifest
from shardmill.storage.publishing.output import Output

_RECORDS = ".outputs"
# An empty file in a folder that exists, since a full disk has no room for anything more.
_CLEANING_MARK = f"{_RECORDS}/cleaning"


@dataclass(frozen=True)
class Usage:
    owner: str
    # The `run_key` of the output's last manifest, and the `stage/key` of each result that its run used.
    run: str = ""
    entries: list[str] = field(default_factory=list)
    # A later run has begun and not published, so nobody knows what it needs.
    unfinished: bool = False
    damaged_at: str = ""


def run_key(manifest: Manifest) -> str:
    return key_of(manifest["created"], manifest["options"], manifest["files"])


def announce_run(output: Output, cache_dir: str) -> None:
    """A cache inside its output needs none of this: the output's lock guards it."""
    if not cache_dir:
        return
    folder, recorded = redact(files.absolute(cache_dir).rstrip("/")), cache_dirs(output)
    if folder not in recorded:
        files.write_bytes(f"{output.state}/cache_dirs.json", json.dumps([*recorded, folder]).encode())
    cache = output.cache(cache_dir)
    save(cache, replace(own(cache), unfinished=True))
    if files.exists(f"{cache.url}/{_CLEANING_MARK}"):
        # Refused while the cleaning lives. Otherwise this clears the mark of one that died.
        with cleaning(cache):
            pass


def record_run(cache: Cache, manifest: Manifest, used: Iterable[tuple[str, str]]) -> None:
    save(cache, Usage(cache.owner, run_key(manifest), sorted(f"{stage}/{key}" for stage, key in used)))


@contextmanager
def cleaning(cache: Cache) -> Iterator[None]:
    """Keeps runs from starting on a shared cache."""
    mark = f"{cache.url}/{_CLEANING_MARK}"
    with exclusive(f"{cache.url}/{_RECORDS}", f"the cache {cache.url}, to clean it"):
        files.write_bytes(mark, b"")
        try:
            yield
        finally:
            files.remove(mark)


def cache_dirs(output: Output) -> list[str]:
    """Each `cache_dir` that a run on this output was given."""
    try:
        return [str(folder) for folder in json.loads(files.read_bytes(f"{output.state}/cache_dirs.json"))]
    except (FileNotFoundError, ValueError, TypeError, RecursionError):
        return []


def is_recorded(cache: Cache) -> bool:
    return files.exists(_url(cache))


def own(cache: Cache) -> Usage:
    return replace(_read(_url(cache)) or Usage(""), owner=cache.owner, damaged_at="")


def others(cache: Cache) -> list[Usage]:
    folder = f"{cache.url}/{_RECORDS}"
    urls = {f"{folder}/{name}" for name in files.list_files(folder) if name.endswith(".json")} - {_url(cache)}
    return [found for found in files.in_threads(_read, sorted(urls)) if found]


def save(cache: Cache, usage: Usage) -> None:
    files.write_bytes(_url(cache), json.dumps(asdict(usage)).encode())


def forget(cache: Cache) -> None:
    files.remove(_url(cache))


def _url(cache: Cache) -> str:
    return f"{cache.url}/{_RECORDS}/{key_of(cache.owner)}.json"


def _read(url: str) -> Usage | None:
    """A damaged record counts as an unfinished run, since it may have listed any result."""
    try:
        return Usage(**json.loads(files.read_bytes(url)))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, RecursionError):
        return Usage("", unfinished=True, damaged_at=url)
