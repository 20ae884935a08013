"""The options that `corpus` and `tlm` share: order, mixture, and special tokens in the text."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal, Self

from pydantic import field_validator, model_validator

from shardmill.options.common import CommonOptions
from shardmill.options.declare import Location, NamedValues, Switch, option, options_class

# What the summary calls the input where --sources is not used.
UNNAMED_SOURCE = "input"

_GROUP = "Order and mixture"
_NAMED = re.compile(r"([\w.+-]+)=(.+)", re.DOTALL)
_COUNT = re.compile(r"(\d+(?:\.\d+)?(?:e\+?\d\d?)?) ?([kmbgt]?)")
_EXPONENTS = {"": 0, "k": 3, "m": 6, "b": 9, "g": 9, "t": 12}
_MOST_TOKENS = 10**15


@options_class
class MixtureOptions(CommonOptions):
    special_tokens: Literal["auto", "text", "parse"] = option(
        "auto",
        "What becomes of text that spells a special token, such as <|endoftext|>: it stays `text`, or `parse` turns it "
        "into that token. `auto` keeps it as text, but stops the run if over 1% of the records have some.",
    )
    sample: int = option(
        0,
        "Try the job on about this many records from across the input. The result goes in OUTPUT/sample.",
        ge=0,
    )
    shuffle: Switch = option(
        "auto",
        "Shuffle the training items globally, across all files and sources. "
        "`auto` shuffles a mixture, and all data for InfoXLM except with --legacy.",
        group=_GROUP,
    )
    seed: int = option(123, "Random seed for shuffling and sampling.", ge=0, group=_GROUP)
    sources: NamedValues = option(
        [],
        "Named inputs to mix, as NAME=PATH, instead of the usual input options. "
        "Repeat a name to give it several paths. For `tlm`, PATH is SRC,TRG or one file of pairs.",
        group=_GROUP,
    )
    weights: NamedValues = option(
        [], "Each source's share of the output tokens, as NAME=WEIGHT. The weights need not add up to 1.", group=_GROUP
    )
    alpha: float = option(
        1.0,
        "Instead of --weights, sample each source in proportion to its token count raised to this power. "
        "Values below 1 upsample the smaller sources.",
        ge=0,
        le=10,
        group=_GROUP,
    )
    total_tokens: str = option(
        "",
        "Number of tokens in the training set, such as 500M or 10B. Sources are subsampled or repeated to reach it. "
        "The default is the total of all sources.",
        group=_GROUP,
    )
    match: Location = option(
        "",
        "Another of InfoXLM's data folders. The sources are repeated until this folder has as many training examples, "
        "because the trainer reads no further than the end of its smallest folder.",
        group=_GROUP,
    )
    max_passes: int = option(1000, "Refuse a mixture that repeats a source more often than this.", ge=1, group=_GROUP)

    @field_validator("sources")
    @classmethod
    def _are_named_paths(cls, words: list[str]) -> list[str]:
        if not all(map(_NAMED.fullmatch, words)):
            raise ValueError("expected NAME=PATH, with a name of letters, digits, _, ., + or -")
        return words

    @field_validator("weights")
    @classmethod
    def _are_named_weights(cls, words: list[str]) -> list[str]:
        weights = _weights(words)
        if len(weights) < len(words):
            raise ValueError("expected one weight per source")
        if weights and not 0 < sum(weights.values()) < math.inf:
            raise ValueError("expected weights whose sum is a number above 0")
        return words

    @field_validator("total_tokens")
    @classmethod
    def _is_a_count(cls, text: str) -> str:
        if text and not 0 < _count(text) <= _MOST_TOKENS:
            raise ValueError("expected a number of tokens from 1 to 1000T, such as 500M or 10B")
        return text

    @model_validator(mode="after")
    def _weights_fit_the_sources(self) -> Self:
        names, weights = self.paths_by_source, self.weight_by_source
        if self.alpha != 1 and weights:
            raise ValueError("give --weights or --alpha, not both")
        if (self.alpha != 1 or weights) and not names:
            raise ValueError(f"--{'weights' if weights else 'alpha'} needs --sources")
        self.check_are_sources("weights", weights)
        if weights and (missing := [name for name in names if name not in weights]):
            raise ValueError(f"--weights has no weight for the source `{missing[0]}`. To leave it out, give it 0")
        return self

    def check_are_sources(self, flag: str, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.paths_by_source:
                known = ", ".join(self.paths_by_source)
                raise ValueError(f"--{flag} names `{name}`, which is not a source. The sources are: {known}")

    @property
    def paths_by_source(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for name, _, path in (word.partition("=") for word in self.sources):
            paths.setdefault(name, []).append(path)
        return paths

    @property
    def weighted_paths(self) -> dict[str, list[str]]:
        """A source with a weight of 0 is not even read."""
        return {name: paths for name, paths in self.paths_by_source.items() if self.weight_by_source.get(name, 1)}

    @property
    def weight_by_source(self) -> dict[str, float]:
        return _weights(self.weights)

    @property
    def token_budget(self) -> int:
        return _count(self.total_tokens)

    @property
    def mixes(self) -> bool:
        return bool(self.sources or self.total_tokens or self.match)

    @property
    def shuffles(self) -> bool:
        return self.needs_shuffling if self.shuffle == "auto" else self.shuffle

    @property
    def needs_shuffling(self) -> bool:
        return self.mixes

    @property
    def copies_a_script(self) -> bool:
        """Whether the output must equal that of another tool, with its faults."""
        raise NotImplementedError

    @property
    def parses_special_tokens(self) -> bool:
        return self.copies_a_script if self.special_tokens == "auto" else self.special_tokens == "parse"


def _weights(words: list[str]) -> dict[str, float]:
    try:
        weights = {name: float(weight) for name, _, weight in (word.partition("=") for word in words)}
    except ValueError:
        raise ValueError("expected NAME=WEIGHT, such as web=0.7") from None
    if not all(weight >= 0 for weight in weights.values()):
        raise ValueError("expected weights of 0 or more")
    return weights


def _count(text: str) -> int:
    """The number that text such as 500M stands for, or 0 if it is not a count."""
    match = _COUNT.fullmatch(text.lower().replace("_", ""))
    return int(Decimal(match[1]).scaleb(_EXPONENTS[match[2]])) if match else 0
