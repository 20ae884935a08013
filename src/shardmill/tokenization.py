"""What the text flows share about their tokenizer: settling it in the plan, and reporting on it in the summary."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from shardmill.errors import InputError, printable, redact
from shardmill.first_use import announce
from shardmill.options.mixture import MixtureOptions
from shardmill.ragged import Array, Texts
from shardmill.report.plots import Bins, Histogram, StoredBins
from shardmill.report.summary import CountFacts
from shardmill.steps.findings import NOTABLE_SHARE, Found, Tally
from shardmill.storage import files
from shardmill.storage.cache import NoFacts, Receipt, Sink, key_of
from shardmill.storage.inputs.shards import Span, where
from shardmill.storage.workspace import Workspace
from shardmill.text.frozen import FrozenTokenizer, freeze

# The reference engine gets through this much in about ten seconds.
NOTABLE_SLOW_BYTES = 10_000_000


class DensityFacts(TypedDict):
    # Tokens per byte of text, which shows how well a tokenizer suits the data.
    density: StoredBins


class TokenFacts(CountFacts, DensityFacts):
    # Without any that were added around the texts.
    tokens: int
    # The row of the first record that was skipped, or nothing.
    first_broken: list[int]
    # The records whose text spells a special token.
    spells_special: Tally
    engine: str
    warnings: list[str]
    # By reason, how much text the reference engine had to take.
    slow_bytes: dict[str, int]
    # Where the records are written as text, the names of their fields.
    fields: list[str]


# The `tokens` of a shard's records, the `hashes` of their texts, and the rows that are `dropped_<reason>`.
# Documents, even empty ones, also have their `rows`, the `starts` and `lengths` of their tokens, their `last_ids`, and
# their counts of `unknown` tokens. Around each that is not empty lie the ids of `wrapping`, in which -1 stands for it.
# A side of pairs has an entry for every row. `is_record` tells which rows are records, `bytes` has their lengths, and
# `spells_special` has the rows whose text spells a special token.
Tokens = Receipt[TokenFacts]


def resolved_tokenizer(space: Workspace[Any], name: str) -> FrozenTokenizer:
    tokenizer = freeze(
        name,
        before_loading=lambda: announce(f"loading the tokenizer {printable(redact(name))}"),
        parses_special=space.options.parses_special_tokens,
    )
    space.warnings += tokenizer.warnings
    return tokenizer


def readable_by_workers(space: Workspace[Any], tokenizer: FrozenTokenizer) -> FrozenTokenizer:
    """Workers on other machines cannot read this user's cache, so they get a copy in the stage cache."""
    if space.options.runner in ("inline", "process"):
        return tokenizer

    def copy(sink: Sink) -> NoFacts:
        sink.part("json", files.read_bytes(tokenizer.url))
        return {}

    return replace(tokenizer, url=space.cache.fetch("tokenizer", key_of(tokenizer.digest), copy).blobs["json"].url)


def special_id(tokenizer: FrozenTokenizer, flag: str, token: str, own_id: int | None, role: str) -> int:
    """The id of the token that a flag names, or else the tokenizer's own for that role."""
    found = tokenizer.token_id(token) if token else own_id
    if found is not None:
        return found
    if token:
        raise InputError(f"--{flag}: {token!r} is not in the vocabulary of {tokenizer.name}.")
    raise InputError(f"{tokenizer.name} has no {role} token. Name one of its tokens with --{flag}.")


def unknown_id(tokenizer: FrozenTokenizer) -> int | None:
    """None where it is also the end of text, as in GPT-2, which has a token for every byte."""
    return None if tokenizer.unk_id == tokenizer.eos_id else tokenizer.unk_id


def tokenizer_details(tokenizer: FrozenTokenizer) -> dict[str, Any]:
    return {"name": tokenizer.name, "vocabulary": tokenizer.vocab_size, "digest": tokenizer.digest}


def skip_warnings(shards: Iterable[Iterable[tuple[Tokens, list[Span]]]]) -> list[str]:
    """Each shard is given as the tokens and the lines of each of its sides."""
    for sides in shards:
        if places := [(row, lines) for side, lines in sides for row in side.facts["first_broken"]]:
            row, lines = min(places, key=lambda place: place[0])
            return [f"Broken records were skipped. The first is at {where(lines, row)}."]
    return []


def engines_used(shards: Sequence[Tokens]) -> str:
    """The one that took the most shards comes first."""
    return ", ".join(name for name, _ in Counter(shard.facts["engine"] for shard in shards).most_common())


def slow_path_warnings(shards: Sequence[Tokens]) -> list[str]:
    by_reason = sum((Counter(shard.facts["slow_bytes"]) for shard in shards), Counter[str]())
    return [
        f"{size / 1e6:,.0f} MB of text was tokenized by the slower reference engine, because {reason}."
        for reason, size in by_reason.items()
        if size >= NOTABLE_SLOW_BYTES
    ]


def density(texts: Texts, tokens: Array) -> StoredBins:
    filled = (tokens > 0) & (texts.lengths > 0)
    return Bins.of(tokens[filled] / texts.lengths[filled]).stored()


def density_plot(title: str, unit: str, shards: Sequence[Receipt[DensityFacts]]) -> Histogram:
    return Histogram(title, "tokens per byte", unit, Bins.total(shard.facts["density"] for shard in shards))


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


def in_bytes(details: dict[str, Any]) -> dict[str, Any]:
    """Where text is written, a token was a byte of a record."""
    return {
        "bytes" if name == "tokens" else name: in_bytes(value) if isinstance(value, dict) else value
        for name, value in details.items()
        if name not in ("unknown_tokens", "records_with_special_text", "tokenizer", "engine", "dtype")
    }
