"""Looking into data sets: an output's, or .bin/.idx files that fairseq or Megatron made."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from shardmill.errors import InputError, ShardmillError, redact
from shardmill.formats import fairseq_dictionary
from shardmill.formats.frame_sets import format_of, open_frames
from shardmill.formats.indexed import IndexedFile
from shardmill.formats.tokens.opening import pair_at, token_sets
from shardmill.outputs import decoding
from shardmill.outputs.items import documents_in, learned_runs
from shardmill.outputs.locating import (
    as_folder,
    data_sets,
    find_output,
    find_owner,
    interruption,
    manifest_fault,
    refuse_while_running,
    whole_manifest,
)
from shardmill.storage import files
from shardmill.storage.publishing.manifest import Manifest
from shardmill.storage.publishing.origins import places_of
from shardmill.storage.publishing.output import Output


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
        output = find_owner(stem) or Output.at(folder + slash)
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
        record = whole_manifest(output) if name in ("train", "valid") else None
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

    def index_facts(self, name: str) -> dict[str, Any]:
        file = IndexedFile(self.output.prefix + name)
        facts = {"layout": file.flavour, "dtype": file.dtype.name, "items": len(file)}
        if file.flavour == "megatron":
            facts["documents"] = file.document_count
        return facts | {"tokens": file.token_count, "longest": file.longest()}

    def item(self, name: str, number: int, tokenizer: str = "") -> dict[str, Any]:
        urls = [self.output.prefix + file for file in self.sets[name]]
        try:
            content = _frame(urls, number) if format_of(urls[0]) else self._tokens(name, number)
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
            item["documents"] = documents_in(item["position_ids"], places)
        if "ids" in item and tokenizer:
            item |= _texts(item, partial(decoding.by_tokenizer, tokenizer))
        elif "ids" in item:
            try:
                item |= _texts(item, partial(self._text, name))
            except (ShardmillError, PermissionError) as error:
                item["warnings"].append(f"{str(error).rstrip('.')}. To decode the ids, pass --tokenizer.")
        return item

    def _tokens(self, name: str, number: int) -> dict[str, Any]:
        tokens = token_sets(self.sets[name], self.manifest)[name].open(self.output.prefix)
        try:
            columns = {column: values.tolist() for column, values in tokens[number].items()}
        except IndexError:
            raise IndexError(len(tokens)) from None
        return {"ids": columns.pop("input_ids"), **columns}

    def _text(self, name: str, ids: list[int]) -> str:
        recorded = self.manifest["details"].get("tokenizer") if self.manifest else None
        if recorded:
            return decoding.by_tokenizer(recorded["name"], ids, recorded["digest"])
        dictionary = self.output.prefix + fairseq_dictionary.name_for(name)
        if not files.exists(dictionary):
            raise InputError(f"There is no {dictionary}.")
        return decoding.by_dictionary(dictionary, ids)


def _published(output: Output) -> Manifest | None:
    record = whole_manifest(output)
    if not record:
        refuse_while_running(output)
    # Without a manifest, the files may be half of one run and half of another.
    if not record and (interrupted := interruption(output)):
        raise InputError(interrupted)
    return record


def _texts(item: dict[str, Any], decode: Callable[[list[int]], str]) -> dict[str, Any]:
    learned = {"learned": list(map(decode, learned_runs(item["labels"])))} if "labels" in item else {}
    return {"text": decode(item["ids"]), **learned}


def _frame(urls: list[str], number: int) -> dict[str, Any]:
    frames_before = 0
    for url in urls:
        shard = open_frames(url)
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
