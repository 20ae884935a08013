"""The options of `corpus` for conversations."""

from datetime import date
from typing import Literal, Self

from pydantic import field_validator, model_validator

from shardmill.options.common import CommonOptions
from shardmill.options.declare import Location, NamedValues, declared, option, options_class

_GROUP = "Conversations"
_OMISSIBLE = ("tools", "reasoning", "system", "documents", "text")


@options_class
class ChatOptions(CommonOptions):
    chat_key: str = option(
        "",
        "The field or column that holds a conversation, such as `messages`. Only the assistant's tokens get labels.",
        group=_GROUP,
    )
    chat_template: Location = option("", "A Jinja file, in place of the tokenizer's chat template.", group=_GROUP)
    chat_date: str = option(
        "2024-07-26", "The date that a chat template gets if it asks for today's, as YYYY-MM-DD.", group=_GROUP
    )
    preference: Literal["refuse", "chosen"] = option(
        "refuse",
        "What to do with DPO's or KTO's records: `refuse` calls them broken, and `chosen` learns the good answers.",
        group=_GROUP,
    )
    allow_unwritten: NamedValues = option(
        [],
        f"What the chat template may leave out of a conversation: any of {', '.join(_OMISSIBLE)}. "
        "Otherwise such a record is broken.",
        group=_GROUP,
    )

    @field_validator("chat_date", mode="before")
    @classmethod
    def _is_a_date(cls, given: object) -> str:
        try:
            return date.fromisoformat(str(given)).isoformat()
        except ValueError:
            raise ValueError("expected a date, such as 2025-01-31") from None

    @model_validator(mode="after")
    def _has_conversations(self) -> Self:
        for name in "chat_template", "chat_date", "preference", "allow_unwritten":
            if not self.chat_key and getattr(self, name) != declared(type(self))[name].default:
                raise ValueError(f"--{name} needs --chat_key, which names the field that holds the messages")
        if not set(self.allow_unwritten) <= set(_OMISSIBLE):
            raise ValueError(f"--allow_unwritten takes any of {', '.join(_OMISSIBLE)}")
        return self
