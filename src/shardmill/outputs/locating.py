"""From what a user types to an output, its manifest and its data sets."""

import re
from collections.abc import Iterable

from shardmill.errors import InputError
from shardmill.formats.token_sets import LABELS_SUFFIX
from shardmill.storage import files
from shardmill.storage.publishing import manifest, usage
from shardmill.storage.publishing.output import STATE, Output

_SHARD = re.compile(r"(?P<set>.+)/[^/]+_(?P<number>\d+)\.h5")
_PARQUET = re.compile(r"(?P<set>.+)/(?P<number>\d+)\.parquet")


def find_output(path: str) -> Output | None:
    """The output that shardmill has begun at a prefix or in a folder. A closing slash means the folder."""
    path = path.removesuffix(manifest.NAME)
    for prefix in dict.fromkeys([path, as_folder(path)]):
        output = Output.at(prefix)
        if any(files.exists(output.prefix + name) for name in (manifest.NAME, manifest.JOURNAL, STATE)):
            return output
    return None


def find_user(path: str, cache_dir: str) -> Output | None:
    """An output that may be gone, but that a shared cache still keeps results for."""
    if not cache_dir:
        return None
    outputs = map(Output.at, (as_folder(path), path))
    return next((output for output in outputs if usage.is_recorded(output.cache(cache_dir))), None)


def as_folder(path: str) -> str:
    return path if not path or path.endswith("/") else f"{path}/"


def no_output(path: str) -> InputError:
    return InputError(f"There is no output of shardmill at {path}. Give the folder or prefix that a flow wrote to.")


def interruption(output: Output) -> str | None:
    if not files.exists(journal := output.prefix + manifest.JOURNAL):
        return None
    return f"{journal} shows that publishing was interrupted, or is under way. Running the flow again completes it."


def whole_manifest(output: Output) -> manifest.Manifest | None:
    return manifest.read_whole(output.prefix + manifest.NAME)


def manifest_fault(output: Output) -> str:
    """Why there is no whole manifest."""
    url = output.prefix + manifest.NAME
    return f"{url} is damaged, or is not shardmill's." if files.exists(url) else f"{url} is missing."


def data_sets(names: Iterable[str]) -> dict[str, list[str]]:
    """Each set's files: its .idx, its .jsonl, or its HDF5 or Parquet shards by their numbers. Training is first."""
    listed, found = set(names), []
    labels = {f"{name.removesuffix('.idx')}{LABELS_SUFFIX}.idx" for name in listed if name.endswith(".idx")}
    for name in listed - labels:
        if shard := _SHARD.fullmatch(name) or _PARQUET.fullmatch(name):
            found.append((shard["set"], int(shard["number"]), name))
        elif name.endswith((".idx", ".jsonl")):
            found.append((name.rpartition(".")[0], 0, name))
    sets: dict[str, list[str]] = {}
    for stem, _, name in sorted(found, key=lambda each: (not each[0].startswith(("train", "corpus")), each)):
        sets.setdefault(stem, []).append(name)
    return sets
