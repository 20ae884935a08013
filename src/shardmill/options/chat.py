"""The options of `corpus` for conversations."""

from typing import Self

from pydantic import model_validator

from shardmill.options.common import CommonOptions
from shardmill.options.declare import Location, option, options_class

_GROUP = "Conversations"


@options_class
class ChatOptions(CommonOptions):
    chat_key: str = option(
        "",
        "The field or column that holds a conversation, such as `messages`. Only the assistant's tokens get labels.",
        group=_GROUP,
    )
    chat_template: Location = option("", "A Jinja file, in place of the tokenizer's chat template.", group=_GROUP)

    @model_validator(mode="after")
    def _has_conversations(self) -> Self:
        if self.chat_template and not self.chat_key:
            raise ValueError("--chat_template needs --chat_key, which names the field that holds the messages")
        return self
