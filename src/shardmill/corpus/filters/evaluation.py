"""The evaluation sets of --exclude: files of documents or of conversations, read as the input is."""

from dataclasses import replace
from typing import Any, NamedTuple

from shardmill.corpus.chat.inputs import conversation_shards
from shardmill.corpus.chat.messages import spoken_texts
from shardmill.corpus.documents import Kind, read_documents
from shardmill.corpus.inputs import document_shards
from shardmill.errors import InputError
from shardmill.options.corpus import CorpusOptions
from shardmill.ragged import Texts
from shardmill.runtime.flow.record_inputs import texts_and_parquet
from shardmill.storage.inputs.broken import BrokenRecord
from shardmill.storage.inputs.fields import faults_in
from shardmill.storage.inputs.json_fields import field_at, json_record
from shardmill.storage.inputs.lines import split_lines
from shardmill.storage.inputs.parquet import opened
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.workspace import Workspace

_USUAL_CHAT_KEYS = ("messages", "conversations")


class EvaluationShard(NamedTuple):
    shard: Shard
    kind: Kind
    key: str
    holds_conversations: bool
    skip: bool

    def read(self) -> tuple[Texts, int]:
        """Its texts, and the number of broken records. Each message of a conversation is a text."""
        try:
            if self.holds_conversations:
                return self._messages()
            documents = read_documents(self.shard, self.kind, self.key, self.skip)
        except InputError as error:
            raise _with_own_advice(error) from None
        return documents.texts, len(documents.broken)

    def _messages(self) -> tuple[Texts, int]:
        lines, texts = split_lines(self.shard), []
        faults = faults_in(lines, self.skip)
        for row, line in enumerate(lines.texts.as_bytes()):
            try:
                if (record := json_record(line)) is not None:
                    texts += spoken_texts(record, self.key)
            except BrokenRecord as fault:
                faults.add(row, fault)
        return Texts.from_bytes(texts), len(faults.broken)


def evaluation_shards(space: Workspace[CorpusOptions]) -> list[EvaluationShard]:
    options, own_space = space.options, space.for_evaluation_sets()
    # They have formats of their own.
    own_space.options = replace(options, input_format="auto")
    shards: list[EvaluationShard] = []
    try:
        for key, patterns in options.excluded_by_key.items():
            of_key = [shard for pattern in patterns for shard in _shards_of(own_space, pattern, key)]
            is_named = any(word.rpartition("=")[2] == key for word in options.exclude_key)
            if is_named and all(shard.kind == "text" for shard in of_key):
                raise InputError(
                    f"--exclude_key {key}: {of_key[0].shard.pieces[0].source.name} is read as plain text, which has no "
                    "fields. If it is a table, name it .csv or .tsv. Otherwise leave the key out."
                )
            shards += of_key
    except InputError as error:
        raise _with_own_advice(error) from None
    return shards


def _shards_of(space: Workspace[CorpusOptions], pattern: str, key: str) -> list[EvaluationShard]:
    options, record = space.options, _first_record(space, pattern)
    keys = [key] if options.exclude_key or field_at(record, key) else [options.chat_key, *_USUAL_CHAT_KEYS]
    chat_key = next((each for each in keys if _is_conversation(record, each)), "")
    found = conversation_shards(space, [pattern], chat_key) if chat_key else document_shards(space, [pattern], key)
    skip = options.on_error == "skip"
    return [EvaluationShard(shard, kind, chat_key or key, bool(chat_key), skip) for shard, kind in found]


def _first_record(space: Workspace[CorpusOptions], pattern: str) -> dict[str, Any]:
    """Empty unless the first file is JSONL, Parquet or Arrow."""
    is_text, source = texts_and_parquet(space, space.files([pattern]))[0]
    if not is_text:
        with opened(source) as file:
            return next((dict(row) for batch in file.iter_batches(1) for row in batch.to_pylist()), {})
    start = source.start + len(head := source.head()) - len(head.lstrip())
    try:
        return json_record(source.read(start, source.line_end(start))) or {}
    except BrokenRecord:
        return {}


def _is_conversation(record: dict[str, Any], key: str) -> bool:
    holder, name = field_at(record, key) or ({}, key)
    return isinstance(turns := holder.get(name), list) and any(isinstance(turn, dict) for turn in turns)


def _with_own_advice(error: InputError) -> InputError:
    """The readers name the options of the training input."""
    return InputError(str(error).replace("--text_key", "--exclude_key").replace("--chat_key", "--exclude_key"))
