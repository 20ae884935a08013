"""The options of `corpus` for fine-tuning records."""

from datetime import date
from typing import Literal, Self

from pydantic import field_validator, model_validator

from shardmill.options.common import CommonOptions
from shardmill.options.declare import Location, NamedValues, option, options_class

OF_TEMPLATES = ("chat_template", "chat_date", "allow_unwritten")
_CONVERSATIONS = "Conversations"
_OMISSIBLE = ("tools", "reasoning", "system", "documents", "text")


@options_class
class ChatOptions(CommonOptions):
    chat_key: str = option(
        "",
        "The field or column that holds a conversation. Only the assistant's tokens get labels. "
        "Records in the usual shapes, such as `messages`, ShareGPT or Alpaca, need no key.",
        group=_CONVERSATIONS,
    )
    columns: NamedValues = option(
        [],
        "The fields that hold a prompt and its completion, as in `question answer`. "
        "With more than two, all but the last are joined into the prompt, with a line break between them.",
        group=_CONVERSATIONS,
    )
    train_on: Literal["all", "last"] = option(
        "all", "Which answers of a conversation are learned.", group=_CONVERSATIONS
    )
    chat_template: Location = option(
        "", "A Jinja file, in place of the tokenizer's chat template.", group=_CONVERSATIONS
    )
    chat_date: str = option(
        "2024-07-26", "The date that a chat template gets if it asks for today's, as YYYY-MM-DD.", group=_CONVERSATIONS
    )
    preference: Literal["refuse", "chosen"] = option(
        "refuse",
        "What to do with DPO's or KTO's records: `chosen` keeps only the good answers, for supervised training. "
        "`refuse` calls them broken with a tokenizer, and without one writes them whole.",
        group=_CONVERSATIONS,
    )
    allow_unwritten: NamedValues = option(
        [],
        f"What the chat template may leave out of a conversation: any of {', '.join(_OMISSIBLE)}. "
        "Otherwise such a record is broken.",
        group=_CONVERSATIONS,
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
        if self.columns and not (len(self.columns) == len(set(self.columns)) > 1 and all(self.columns)):
            raise ValueError("--columns takes the prompt's field and the completion's, as in --columns question answer")
        if self.columns and self.chat_key:
            raise ValueError("give --chat_key or --columns, not both")
        if not set(self.allow_unwritten) <= set(_OMISSIBLE):
            raise ValueError(f"--allow_unwritten takes any of {', '.join(_OMISSIBLE)}")
        return self

    @property
    def chat_settings(self) -> list[str]:
        """The options that are given and mean nothing for plain documents."""
        names = (*OF_TEMPLATES, "preference", "train_on")
        return [name for name in names if name in self.changed_options]
