"""`shardmill.inspect`: looking into data sets, an output's, or .bin/.idx files that fairseq or Megatron made."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise, zip_longest
from typing import Any, NotRequired, Self, TypedDict, cast, overload

from shardmill.errors import InputError, ShardmillError, redact
from shardmill.formats import fairseq_dictionary
from shardmill.formats.frame_sets import format_of, open_frames
from shardmill.formats.indexed import IndexedFile
from shardmill.formats.tokens.base import IGNORED
from shardmill.options.keywords import Location
from shardmill.outputs.locating import (
    as_folder,
    data_sets,
    find_by_data_set,
    find_output,
    interruption,
    manifest_fault,
    pair_at,
    plain_errors,
    refuse_while_running,
    token_sets,
)
from shardmill.storage import files
from shardmill.storage.publishing.manifest import Manifest
from shardmill.storage.publishing.origins import places_of
from shardmill.storage.publishing.output import Output
from shardmill.storage.threads import with_retries
from shardmill.text.byte_vocabulary import BYTES, decode_utf8
from shardmill.text.frozen import freeze, frozen_content, frozen_path
from shardmill.text.sentencepiece_model import SentencePieceModel

_SHOWN_MANIFEST_KEYS = ("flow", "created", "counts", "warnings", "findings", "stages", "details")


class Document(TypedDict):
    """The part of one document that lies in a packed item. `source` is empty if the record of it is gone."""

    start: int
    tokens: int
    source: str


class Overview(TypedDict):
    """An output's data sets. The keys that are not required come from its manifest."""

    output: str
    sets: list[str]
    details: dict[str, Any]
    warnings: list[str]
    flow: NotRequired[str]
    created: NotRequired[str]
    counts: NotRequired[dict[str, Any]]
    findings: NotRequired[list[str]]
    stages: NotRequired[dict[str, dict[str, int]]]


class Item(TypedDict):
    """One item: `ids` and `text` for token data, or `frame` and `shard` for atomic structures."""

    set: str
    item: int
    source: list[str]
    warnings: list[str]
    ids: NotRequired[list[int]]
    text: NotRequired[str]
    # Only for a packed item.
    position_ids: NotRequired[list[int]]
    documents: NotRequired[list[Document]]
    # Only for a conversation. `learned` has the text of each span of tokens that counts in the loss.
    labels: NotRequired[list[int]]
    learned: NotRequired[list[str]]
    # Only where the output is text.
    record: NotRequired[dict[str, Any]]
    frame: NotRequired[dict[str, Any]]
    shard: NotRequired[str]


@overload
def inspect(path: Location, *, item: None = None, set: str | None = None) -> Overview: ...
@overload
def inspect(path: Location, *, item: int, set: str | None = None, tokenizer: Location = "") -> Item: ...
def inspect(
    path: Location, *, item: int | None = None, set: str | None = None, tokenizer: Location = ""
) -> Overview | Item:
    """An output's overview or, given its number, one item and where it came from."""
    if item is not None and item < 0:
        raise InputError("--item must be at least 0.")
    if item is None and tokenizer:
        raise InputError("--tokenizer needs --item.")
    url = os.fspath(path)

    def look() -> Overview | Item:
        data = DataSets.at(url)
        if item is None:
            return cast(Overview, data.overview(list(data.sets) if set is None else [data.choose(set)]))
        return cast(Item, data.item(data.choose(set), item, os.fspath(tokenizer)))

    with plain_errors(url):
        return look() if files.is_local(url) else with_retries(look)


@dataclass(frozen=True)
class DataSets:
    output: Output
    # None for files that no manifest describes.
    manifest: Manifest | None
    sets: dict[str, list[str]]

    @classmethod
    def at(cls, path: str) -> Self:
        """An output, a folder of .bin/.idx files, or one data set by its file or its stem."""
        if output := find_output(path):
            return cls._within(output, path)
        if parquet := cls._parquet_set(path):
            return parquet
        stem = path.rpartition(".")[0] if path.endswith((".bin", ".idx", ".jsonl", ".doclens")) else path
        named = [stem + suffix for suffix in (".idx", ".bin", ".jsonl") if files.kind_of(stem + suffix) == "file"]
        if not named or path.endswith("/"):
            return cls._within(Output.at(as_folder(path)), path)
        folder, slash, _ = stem.rpartition("/")
        output = find_by_data_set(stem) or Output.at(folder + slash)
        name = Output.at(stem).prefix.removeprefix(output.prefix)
        record = _published(output)
        if record and name in (listed := data_sets(record["files"], record)):
            return cls(output, record, {name: listed[name]})
        return cls(output, None, {name: pair_at(output.prefix, name).names})

    @classmethod
    def _parquet_set(cls, path: str) -> Self | None:
        """By its folder. One of its files will not do, since items are counted through all of them."""
        folder, slash, name = path.removesuffix("/").rpartition("/")
        output = Output.at(folder + slash)
        record = output.manifest() if name in ("train", "valid") else None
        listed = data_sets(file for file in record["files"] if file.endswith(".parquet")) if record else {}
        return cls(output, record, {name: listed[name]}) if name in listed else None

    @classmethod
    def _within(cls, output: Output, path: str) -> Self:
        if record := _published(output):
            return cls(output, record, data_sets(record["files"], record))
        in_folder = files.list_files(output.prefix, recursive=False) if output.prefix.endswith("/") else {}
        if sets := {stem: names for stem, names in data_sets(in_folder).items() if names[0].endswith(".idx")}:
            return cls(output, None, sets)
        if find_output(path):
            raise InputError(f"{manifest_fault(output)} Run the flow again.")
        raise InputError(f"There is neither an output of shardmill nor a .bin/.idx pair at {path}.")

    def choose(self, name: str | None) -> str:
        if not self.sets or (name is not None and name not in self.sets):
            raise InputError(f"{self.output.name} has no data set `{name}`. It has: {', '.join(self.sets)}.")
        return next(iter(self.sets)) if name is None else name

    def overview(self, names: Sequence[str]) -> dict[str, Any]:
        head = {"output": self.output.name, "sets": list(names)}
        if self.manifest:
            return head | {key: self.manifest.get(key) for key in _SHOWN_MANIFEST_KEYS if key in self.manifest}
        warnings = [redact(manifest_fault(self.output))] if files.exists(self.output.state) else []
        return head | {"details": {name: self._index_facts(name) for name in names}, "warnings": warnings}

    def _index_facts(self, name: str) -> dict[str, Any]:
        file = IndexedFile(self.output.prefix + name)
        facts = {"layout": file.flavour, "dtype": file.dtype.name, "items": len(file)}
        if file.flavour == "megatron":
            facts["documents"] = file.document_count
        return facts | {"tokens": file.token_count, "longest": file.longest()}

    def item(self, name: str, number: int, tokenizer: str = "") -> dict[str, Any]:
        urls = [self.output.prefix + file for file in self.sets[name]]
        try:
            content = (
                _frame(self.output.prefix, self.sets[name], number)
                if format_of(urls[0])
                else self._tokens(name, number)
            )
        except IndexError as error:
            raise InputError(f"{name} has no item {number}: it has {error.args[0]:,}, counted from 0.") from None
        except FileNotFoundError as error:
            raise InputError(f"{error.filename or urls[0]} is missing.") from None
        places = places_of(self.output, self.manifest, name, number) if self.manifest else []
        item = {"set": name, "item": number, "source": list(dict.fromkeys(places)), **content, "warnings": []}
        if self.manifest and not places:
            state = redact(self.output.state)
            item["warnings"].append(f"This item's source is not known: {state} is gone, damaged or unreadable.")
        if "position_ids" in item:
            item["documents"] = _documents_in(item["position_ids"], places)
        if "ids" in item and tokenizer:
            item |= _texts(item, partial(_decoded_by_tokenizer, tokenizer))
        elif "ids" in item:
            try:
                item |= _texts(item, partial(self._text, name))
            except (ShardmillError, PermissionError) as error:
                item["warnings"].append(f"{str(error).rstrip('.')}. To decode the ids, pass --tokenizer.")
        return item

    def _tokens(self, name: str, number: int) -> dict[str, Any]:
        tokens = token_sets(self.sets[name], self.manifest)[name].open(self.output.prefix)
        try:
            item = tokens[number]
        except IndexError:
            raise IndexError(len(tokens)) from None
        if "record" in item:
            return item
        columns = {column: values.tolist() for column, values in item.items()}
        return {"ids": columns.pop("input_ids"), **columns}

    def _text(self, name: str, ids: list[int]) -> str:
        recorded = self.manifest["details"].get("tokenizer") if self.manifest else None
        if recorded and self.manifest and self.manifest["options"].get("train_tokenizer"):
            return _decoded_by_tokenizer(self.output.prefix + recorded["name"], ids, recorded["digest"])
        if recorded:
            return _decoded_by_tokenizer(recorded["name"], ids, recorded["digest"])
        dictionary = self.output.prefix + fairseq_dictionary.name_for(name)
        if not files.exists(dictionary):
            raise InputError(f"There is no {dictionary}.")
        return _decoded_by_dictionary(dictionary, ids)


def _published(output: Output) -> Manifest | None:
    record = output.manifest()
    if not record:
        refuse_while_running(output)
    # Without a manifest, the files may be half of one run and half of another.
    if not record and (interrupted := interruption(output)):
        raise InputError(interrupted)
    return record


def _texts(item: dict[str, Any], decode: Callable[[list[int]], str]) -> dict[str, Any]:
    texts: dict[str, Any] = {"text": decode(item["ids"])}
    if "labels" in item:
        runs = groupby(item["labels"], lambda label: label != IGNORED)
        texts["learned"] = [decode(list(run)) for is_learned, run in runs if is_learned]
    return texts


def _frame(prefix: str, names: list[str], number: int) -> dict[str, Any]:
    frames_before = 0
    for name in names:
        shard = open_frames(url := prefix + name, name)
        try:
            if number - frames_before < len(shard):
                return {"shard": url, "frame": shard[number - frames_before]}
            frames_before += len(shard)
        except (OSError, KeyError, RuntimeError, ValueError):
            # This names the file and the damage, unless it was the store that failed.
            shard.check()
            raise
        finally:
            shard.close()
    raise IndexError(frames_before)


def _documents_in(position_ids: Sequence[int], sources: Sequence[str]) -> list[Document]:
    edges = [*(at for at, position in enumerate(position_ids) if position == 0), len(position_ids)]
    return [
        {"start": start, "tokens": stop - start, "source": source or ""}
        for (start, stop), source in zip_longest(pairwise(edges), sources[: len(edges) - 1])
    ]


def _decoded_by_dictionary(url: str, ids: Sequence[int]) -> str:
    symbols = [*fairseq_dictionary.SPECIALS, *(symbol for symbol, _ in fairseq_dictionary.read(url))]
    return " ".join(symbols[index] if 0 <= index < len(symbols) else _unknown(index) for index in ids)


def _decoded_by_tokenizer(name: str, ids: Sequence[int], digest: str = "") -> str:
    """With a `digest`, only that very tokenizer will do, whatever the name stands for by now.

    A tokenizer that is frozen already needs no transformers.
    """
    if name == BYTES:
        return decode_utf8(index if index >= 0 else 0xFF for index in ids)
    from tokenizers import Tokenizer

    content = _tokenizer_file(name, digest)
    load: Any = SentencePieceModel.from_frozen if SentencePieceModel.is_frozen_form(content) else Tokenizer.from_buffer
    tokenizer = load(content)
    # tokenizers would silently skip an id that is not in its vocabulary.
    runs = groupby(ids, lambda index: 0 <= index < 1 << 32 and tokenizer.id_to_token(index) is not None)
    return "".join(
        tokenizer.decode(list(run), skip_special_tokens=False) if in_vocabulary else "".join(map(_unknown, run))
        for in_vocabulary, run in runs
    )


def _tokenizer_file(name: str, digest: str) -> bytes:
    if digest.isalnum() and (content := frozen_content(digest)):
        return content
    current_digest = freeze(name).digest
    if digest and current_digest != digest:
        raise InputError(f"Tokenizer {name} has changed since the run.")
    return frozen_path(current_digest).read_bytes()


def _unknown(index: int) -> str:
    return f"<unknown id {index}>"
