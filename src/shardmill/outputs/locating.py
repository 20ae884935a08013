"""From what a user types to an output, its manifest and its data sets."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from shardmill.errors import InputError, OutageError
from shardmill.formats.documents import DOCUMENT_FORMATS
from shardmill.formats.frame_sets import frame_files
from shardmill.formats.pairs import Lines, Seq2Seq
from shardmill.formats.tokens import TOKEN_FORMATS
from shardmill.formats.tokens.base import TokenFormat, TokenSet
from shardmill.formats.tokens.binary import BinaryFormat
from shardmill.storage import files
from shardmill.storage.publishing import locks, manifest, usage
from shardmill.storage.publishing.output import STATE, Output


@contextmanager
def plain_errors(path: str) -> Iterator[None]:
    """For the commands that work on an output, which have no use for the advice that a failed run gets."""
    try:
        yield
    except PermissionError as error:
        raise InputError(f"{error.filename or path}: permission denied. Ask its owner for access.") from None
    except OSError as error:
        raise OutageError(f"{error.filename or path}: {error.strerror or error}.") from None


def refuse_while_running(output: Output) -> None:
    if locks.is_held(output.state):
        raise InputError(f"A run is writing to {output.name}. Try again when it has ended.")


def find_output(path: str) -> Output | None:
    """The output that shardmill has begun at a prefix or in a folder. A closing slash means the folder."""
    path = path.removesuffix(manifest.NAME)
    for prefix in dict.fromkeys([path, as_folder(path)]):
        output = Output.at(prefix)
        if any(files.exists(output.prefix + name) for name in (manifest.NAME, manifest.JOURNAL, STATE)):
            return output
    return None


def find_by_data_set(path: str) -> Output | None:
    """The output under a prefix that a data set belongs to, given its file or its stem, as a trainer is given it."""
    place = Output.at(path)
    for output in _under_prefixes(place.folder):
        if place.prefix.startswith(output.prefix) and (record := output.manifest()):
            name = place.prefix.removeprefix(output.prefix)
            if name in record["files"] or name in data_sets(record["files"], record):
                return output
    return None


def _under_prefixes(folder: str) -> list[Output]:
    names = files.list_files(folder, recursive=False)
    prefixes = sorted(name.removesuffix(manifest.NAME) for name in names if name.endswith(manifest.NAME))
    return [Output(folder + prefix) for prefix in prefixes if prefix]


def find_by_cache(path: str, cache_dir: str) -> Output | None:
    """An output that may be gone, but that a shared cache still keeps results for."""
    if not cache_dir:
        return None
    outputs = map(Output.at, (as_folder(path), path))
    return next((output for output in outputs if usage.is_recorded(output.cache(cache_dir))), None)


def as_folder(path: str) -> str:
    return path if not path or path.endswith("/") else f"{path}/"


def no_output(path: str) -> InputError:
    found = _under_prefixes(Output.at(as_folder(path)).prefix)
    if outputs := [output.name for output in found if manifest.read(output.prefix + manifest.NAME)]:
        return InputError(f"The outputs in {path} have prefixes. Give one of them: {', '.join(outputs[:10])}.")
    return InputError(f"There is no output of shardmill at {path}. Give the folder or prefix that a flow wrote to.")


def interruption(output: Output) -> str | None:
    if not files.exists(journal := output.prefix + manifest.JOURNAL):
        return None
    return f"{journal} shows that publishing was interrupted. Run the flow again to complete it."


def manifest_fault(output: Output) -> str:
    """Why there is no whole manifest."""
    url = output.prefix + manifest.NAME
    if files.exists(url):
        return f"{url} is damaged, or is not shardmill's."
    if files.exists(output.ledger):
        return f"{url} is missing. It was deleted, or the output was moved."
    return f"{url} is missing. No run has finished here."


class StoredSet(NamedTuple):
    format: TokenFormat
    # Its main file comes first.
    names: list[str]

    def open(self, prefix: str) -> TokenSet:
        return self.format.open([prefix + name for name in self.names])


def token_sets(names: Collection[str], record: manifest.Manifest | None = None) -> dict[str, StoredSet]:
    """By stem. Unless the manifest names another package's format, the files' names tell the format."""
    named = record["options"].get("format") if record else None
    if record and record["options"].get("layout") == "translation" and named != "fairseq":
        of_pairs = Lines() if named == "text" else Seq2Seq()
        return {stem: StoredSet(of_pairs, found) for stem, found in of_pairs.sets_in(names).items()}
    if record and "fields" in record["details"]:
        form = DOCUMENT_FORMATS.load("jsonl" if named == "auto" else str(named))()
        return {stem: StoredSet(form, found) for stem, found in form.sets_in(names).items()}
    is_added = bool(record and record["flow"] == "corpus" and named not in ("auto", *TOKEN_FORMATS.built_in))
    if is_added and named not in TOKEN_FORMATS.names:
        raise InputError(f"This output is in the format `{named}`. Install the package that adds it.")
    formats = [TOKEN_FORMATS.load(name)() for name in ([str(named)] if is_added else TOKEN_FORMATS.built_in)]
    return {stem: StoredSet(each, found) for each in formats for stem, found in each.sets_in(names).items()}


def pair_at(prefix: str, stem: str) -> StoredSet:
    """A .bin/.idx pair that may be another tool's, with the files that lie beside it."""
    index, *others = (stem + ending for ending in BinaryFormat().endings())
    return StoredSet(BinaryFormat(), [index, *(name for name in others if files.exists(prefix + name))])


def data_sets(names: Iterable[str], record: manifest.Manifest | None = None) -> dict[str, list[str]]:
    """Each set's files, with the main one first or in the order of their numbers. Training is the first set."""
    listed = set(names)
    sets = {stem: found.names for stem, found in token_sets(listed, record).items()}
    for stem, _, name in sorted(frame_files(listed)):
        sets.setdefault(stem, []).append(name)
    return {stem: sets[stem] for stem in sorted(sets, key=lambda stem: (_rank(stem), stem))}


def _rank(stem: str) -> int:
    """`corpus --name` can give the training set any name but the validation set's."""
    stem = re.sub(r"^heads/[^/]+/", "", stem)
    return 0 if stem.startswith(("train", "corpus")) else 2 if stem.startswith("valid") else 1
