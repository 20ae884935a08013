"""Conversations as the function of --filter sees them: lists of messages, which are stored as JSON."""

import json
from dataclasses import replace

from shardmill.corpus.chat.messages import BrokenConversationError, Conversation, conversation_of
from shardmill.datasets.edits import DROPPED, RecordForm
from shardmill.storage.cache import Receipt


def messages_as_json(conversation: Conversation) -> bytes:
    return json.dumps(conversation.messages).encode()


def _replacement(answer: object) -> list[bytes] | None:
    if not isinstance(answer, list):
        return None
    try:
        return [messages_as_json(conversation_of({"messages": answer}, "messages"))]
    except (BrokenConversationError, TypeError, ValueError):
        return None


MESSAGES = RecordForm(json.loads, _replacement, "a list of {role, content} messages with an assistant turn")


class ConversationEdits:
    """What the function did to a shard. Without a receipt, it did nothing."""

    def __init__(self, edits: Receipt | None) -> None:
        self.dropped: set[int] = set(edits[DROPPED].tolist()) if edits else set()
        self._replaced: dict[int, bytes] = {}
        if edits:
            new = edits.ragged("side0")
            self._replaced = {row: new[number].tobytes() for number, row in enumerate(edits["replaced"].tolist())}

    def applied(self, row: int, conversation: Conversation) -> Conversation:
        return (
            replace(conversation, messages=json.loads(self._replaced[row])) if row in self._replaced else conversation
        )
