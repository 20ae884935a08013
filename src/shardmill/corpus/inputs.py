"""The corpus flow's input, and the evaluation sets of --exclude, as shards of documents or of conversations."""

from typing import Any

from shardmill.corpus.chat.messages import conversation_keys
from shardmill.corpus.chat.reading import ChatReader, SpokenTexts
from shardmill.corpus.chat.template import ChatTemplate
from shardmill.errors import InputError
from shardmill.options.corpus import CorpusOptions
from shardmill.readers.text.base import Keys, TextShard
from shardmill.readers.text.jsonl import Jsonl, field_at
from shardmill.readers.text.opening import first_record, text_shards
from shardmill.storage.workspace import Workspace

_USUAL_CHAT_KEYS = ("messages", "conversations")


def source_shards(space: Workspace[CorpusOptions], source: str, template: ChatTemplate | None) -> list[TextShard]:
    options = space.options
    patterns, key = options.inputs_by_source[source], options.key_of(source)
    if not template:
        return text_shards(space, patterns, Keys((key,), "--text_key", "document"), options.input_format)
    keys = conversation_keys(key, "--chat_key")
    shards = text_shards(space, patterns, keys, options.input_format)
    return [shard._replace(reader=ChatReader(keys, _whole_records(shard), template)) for shard in shards]


def _whole_records(shard: TextShard) -> Jsonl:
    if not isinstance(shard.reader, Jsonl):
        raise InputError(f"{shard.inputs[0].pieces[0].source.name} is in a format that cannot hold conversations.")
    return shard.reader


def evaluation_shards(space: Workspace[CorpusOptions]) -> list[TextShard]:
    """They have formats of their own, so --input_format does not apply. Each message of a conversation is a text."""
    options, own_space = space.options, space.for_evaluation_sets()
    shards: list[TextShard] = []
    for key, patterns in options.excluded_by_key.items():
        of_key = [shard for pattern in patterns for shard in _evaluation_set(own_space, pattern, key)]
        is_named = any(word.rpartition("=")[2] == key for word in options.exclude_key)
        if is_named and not any(shard.reader.has_fields for shard in of_key):
            raise InputError(
                f"--exclude_key {key}: {of_key[0].inputs[0].pieces[0].source.name} is read as plain text, which has no "
                "fields. If it is a table, name it .csv or .tsv. Otherwise leave the key out."
            )
        shards += of_key
    return shards


def _evaluation_set(space: Workspace[CorpusOptions], pattern: str, key: str) -> list[TextShard]:
    options, as_documents = space.options, Keys((key,), "--exclude_key", "document")
    record = first_record(space, pattern, as_documents)
    candidates = [key] if options.exclude_key or field_at(record, key) else [options.chat_key, *_USUAL_CHAT_KEYS]
    if not (chat_key := next((each for each in candidates if _is_conversation(record, each)), "")):
        return text_shards(space, [pattern], as_documents)
    keys = conversation_keys(chat_key, "--exclude_key")
    shards = text_shards(space, [pattern], keys)
    return [shard._replace(reader=SpokenTexts(keys, _whole_records(shard))) for shard in shards]


def _is_conversation(record: dict[str, Any], key: str) -> bool:
    holder, name = field_at(record, key) or ({}, key)
    return isinstance(turns := holder.get(name), list) and any(isinstance(turn, dict) for turn in turns)
