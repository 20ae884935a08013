"""Text that spells a special token, such as <|endoftext|>: what the run does about it, and what it reports."""

from shardmill.errors import InputError
from shardmill.options.mixture import MixtureOptions
from shardmill.steps.findings import NOTABLE_SHARE, Found


def check_special_text(options: MixtureOptions, found: Found, records: int) -> None:
    """A few such records quote a token. Many were probably written with a template, and then it is the user's call."""
    if options.special_tokens == "auto" and not options.copies_a_script and found.count > NOTABLE_SHARE * records:
        raise InputError(
            f"{found.count:,} of {records:,} records spell a special token of the tokenizer, such as <|endoftext|> or "
            f"</s>. The first is at {found.first}. Pass --special_tokens text to keep such text as ordinary text, or "
            "--special_tokens parse if it is meant to become that token."
        )


def parsed_finding(found: Found, records: int) -> list[str]:
    what = "Records whose text spells a special token, and was turned into that token"
    return found.finding(records, what, "A trainer takes it for a boundary or a mask.", least_share=0)
