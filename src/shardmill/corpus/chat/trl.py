"""TRL's standard shapes of records, and the settings with which its trainers read what the flow writes."""

import json
from collections.abc import Collection

from shardmill.corpus.chat.messages import ASSISTANT, WEIGHT_KEYS, Conversation, Message, is_learned
from shardmill.options.corpus import CorpusOptions
from shardmill.readers.text.base import Fields

MIXED_SHAPES = "The records have several of TRL's shapes, and no trainer reads those together. Prepare each by itself."
_NOT_WRITTEN = (*WEIGHT_KEYS, "masked")


def standard_record(conversation: Conversation, rejected: Conversation | None) -> Fields:
    """A conversation that still has its verdict is written as preference data."""

    def written(messages: list[Message]) -> str | list[Message]:
        return "".join(each["content"] for each in messages) if is_plain else list(map(_bare, messages))

    is_plain = conversation.is_plain and len(conversation.messages) == 2 and (not rejected or rejected.is_plain)
    prompt, answer = conversation.prompt_and_completion()
    record: Fields
    if rejected:
        record = {"prompt": written(prompt), "chosen": written(answer)}
        record["rejected"] = written(rejected.prompt_and_completion()[1])
    elif conversation.verdict or conversation.completion_length:
        record = {"prompt": written(prompt), "completion": written(answer)}
        if conversation.verdict:
            record["label"] = conversation.verdict == "good"
    else:
        record = {"messages": list(map(_weighted, conversation.messages))}
    if conversation.tools:
        # TRL parses a string. As objects, the datasets library would give each tool every other's parameters.
        record["tools"] = json.dumps(conversation.tools, ensure_ascii=False)
    return record | {"chat_template_kwargs": conversation.variables} if conversation.variables else record


def _bare(message: Message) -> Message:
    others = {name: value for name, value in message.items() if name not in _NOT_WRITTEN}
    return {"role": message["role"], "content": message["content"]} | others


def _weighted(message: Message) -> Message:
    return _bare(message) | ({"weight": 0} if message["role"] == ASSISTANT and not is_learned(message) else {})


def settings_for_tokens(options: CorpusOptions) -> str:
    """Without `max_length=None`, TRL would cut each sequence after 1,024 tokens."""
    return "trl.SFTTrainer with SFTConfig(max_length=None)" if options.format_name == "parquet" else ""


def settings_for_records(fields: Collection[str]) -> str:
    """Nothing if the records, which have these fields among them, are of several shapes."""
    return {
        ("messages",): "trl.SFTTrainer with SFTConfig(assistant_only_loss=True, max_length=None)",
        ("completion",): "trl.SFTTrainer with SFTConfig(completion_only_loss=True, max_length=None)",
        ("completion", "label"): "trl.KTOTrainer with KTOConfig(max_length=None)",
        ("chosen",): "trl.DPOTrainer with DPOConfig(max_length=None)",
    }.get(tuple(name for name in ("messages", "completion", "label", "chosen") if name in fields), "")
