"""Telling the special tokens that a template writes from those that a record only quotes.

The conversation is rendered once more, with the first character of each quoted token swapped for a surrogate, which no
valid text has. That text has the same length, and every special token in it is the template's.
"""

import json
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from shardmill.corpus.chat.messages import Conversation

_FIRST_SURROGATE = 0xD800


class Quoting:
    def __init__(self, special_tokens: Collection[str]) -> None:
        longest_first = sorted(special_tokens, key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._starts = re.compile(f"(?={self.pattern.pattern}).", re.DOTALL)
        in_json = (json.dumps(token, ensure_ascii=False)[1:-1] for token in longest_first)
        self._in_json = re.compile("|".join(map(re.escape, in_json)) or "(?!)")
        firsts = sorted({token[0] for token in special_tokens})
        self._surrogates = {first: chr(_FIRST_SURROGATE + number) for number, first in enumerate(firsts)}
        self._originals = {ord(surrogate): first for first, surrogate in self._surrogates.items()}

    def is_in(self, conversation: Conversation) -> bool:
        if any(self.pattern.search(message["content"] or "") for message in conversation.messages):
            return True
        others = [message for message in conversation.messages if len(message) > 2]
        if not (others or conversation.tools or conversation.variables):
            return False
        return bool(
            self._in_json.search(json.dumps([others, conversation.tools, conversation.variables], ensure_ascii=False))
        )

    def hidden(self, conversation: Conversation) -> Conversation:
        fields = {name: self._hidden(getattr(conversation, name)) for name in ("messages", "tools", "variables")}
        return replace(conversation, **fields)

    def revealed(self, text: str) -> str:
        return text.translate(self._originals)

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._starts.sub(lambda found: self._surrogates[found[0]], value)
        if isinstance(value, dict):
            return {self._hidden(name): self._hidden(inner) for name, inner in value.items()}
        return list(map(self._hidden, value)) if isinstance(value, list) else value
