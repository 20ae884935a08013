"""What a flow settles before its first task, and what it has to settle it with."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from shardmill.options.common import CommonOptions
from shardmill.storage.cache import Cache
from shardmill.storage.inputs import InputFile, expand
from shardmill.storage.output import Claim, Output
from shardmill.storage.sources import Source, check_not_empty, open_texts

Options = TypeVar("Options", bound=CommonOptions)


@dataclass(frozen=True)
class Plan:
    """Each flow's plan adds its own shards and settings to this."""

    claim: Claim
    # How many workers the first stage can keep busy.
    width: int


@dataclass
class Workspace(Generic[Options]):
    """Where a run reads and writes. Making one finds the input files, and writes nothing."""

    options: Options
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.output = Output.at(self.options.output_prefix)
        self.cache: Cache = self.output.cache(self.options.cache_dir)
        self.inputs: dict[str, list[InputFile]] = {}
        self._ours = {self.output.prefix + name for name in self.output.recorded()}
        self.files(self.options.input_patterns)

    def files(self, patterns: list[str]) -> list[InputFile]:
        """Each file once, sorted by code point, so that a glob gives one order whether or not a shell expands it."""
        for pattern in patterns:
            if pattern not in self.inputs:
                self.inputs[pattern] = expand(pattern, lambda url: url in self._ours or self.cache.holds(url))
        found = {file.url: file for pattern in patterns for file in self.inputs[pattern]}
        return [found[url] for url in sorted(found)]

    def texts(self, inputs: list[InputFile]) -> list[Source]:
        sources = open_texts(inputs, self.options.encoding, self.cache)
        self.warnings += check_not_empty(sources)
        return sources
